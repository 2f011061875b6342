import gc
import os
from functools import cache
from pathlib import Path

import pytest

import pipeline  # noqa: F401  (switches telemetry off before anything imports MLflow)

# A test is slow if it uses one of these fixtures, or lies under one of these paths. `make test-quick` runs the rest.
SLOW_FIXTURES = {"cli", "warm_server", "digits", "tiny", "store", "written", "installed"}
SLOW_PATHS = """cli export machine models/test_models report runtimes search serving/test_server study tracking
quality/test_tasks tasks models/test_hugging_face models/test_hub
test_conformance test_packaging test_plugins test_safety"""
# The slow tests under these paths try the whole product from outside. `make test-acceptance` runs them.
ACCEPTANCE_PATHS = """cli/test_deciding report/test_page tracking/test_stores
test_conformance test_docs test_plugins test_released test_safety"""


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """No test may reach the developer's own store, or queue behind another test for the device."""
    for name in ("MLFLOW_TRACKING_URI", "FORCE_COLOR"):
        os.environ.pop(name, None)
    os.environ["PIPELINE_LOCK_FOLDER"] = str(tmp_path_factory.mktemp("locks"))
    os.environ["COLUMNS"] = "80"
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    import torch

    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _one_table_of_onnx_operators():
    """torch builds this table anew for each export, which for a tiny model is half of the time."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    ONNXRegistry.from_torchlib = classmethod(cache(ONNXRegistry.from_torchlib.__func__))


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """Each full collection would visit the million objects of the libraries that are imported by now."""
    gc.set_threshold(50_000)
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """A real, new SQLite store to copy, since making one takes seconds."""
    from pipeline.driver.tracking.location import locate
    from pipeline.driver.tracking.store import open_store

    file = tmp_path_factory.mktemp("empty") / "mlflow.db"
    open_store(locate(str(file)), "Default", create=True)
    return file


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def store(folder, empty_store):
    from pipeline.driver.tracking.location import locate
    from pipeline.driver.tracking.store import open_store

    (folder / "mlflow.db").write_bytes(empty_store.read_bytes())
    return open_store(locate(None), "inference", create=True)


@pytest.fixture(scope="session")
def warm_server():
    """One fork server for the tests that drive real workers from this process."""
    from pipeline.driver.processes.workers import fork_server

    with fork_server(with_transformers=True, with_onnx=True):
        yield


@pytest.fixture
def cli(folder, warm_server, capsys):
    """The command line, in this process. Its jobs are real processes."""
    from tests.support.commands import in_process

    return lambda *arguments: in_process(arguments, capsys)


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    from tests.support.digits import Digits

    return Digits(tmp_path_factory.mktemp("digits"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """From a name in support/tiny_hf.py to the folder of such a model."""
    from tests.support.tiny_hf import save

    root = tmp_path_factory.mktemp("hf")
    return cache(lambda name: save(name, root / name))


@pytest.fixture
def cuda(monkeypatch):
    from tests.support.simulated_cuda import SimulatedCuda

    return SimulatedCuda(monkeypatch)


def lies_under(item, paths):
    return item.path.relative_to(Path(__file__).parent).as_posix().startswith(tuple(paths.split()))


def is_slow(item):
    return bool(SLOW_FIXTURES & set(item.fixturenames)) or lies_under(item, SLOW_PATHS)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in filter(is_slow, items):
        item.add_marker(pytest.mark.slow)
        if lies_under(item, ACCEPTANCE_PATHS):
            item.add_marker(pytest.mark.acceptance)
    on_gpu = [item for item in items if item.get_closest_marker("gpu")]
    if on_gpu:
        import torch

        for item in on_gpu if not torch.cuda.is_available() else ():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))
