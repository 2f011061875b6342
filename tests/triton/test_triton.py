"""A repository that `export --target triton` wrote, in a real tritonserver on loopback."""

import os
import runpy
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.support.commands import SMALL, post, results_in, wait_for
from tests.support.tiny_hf import sentences, write_lines

pytestmark = pytest.mark.triton


@pytest.fixture
def repository(cli, folder, store, tiny):
    write_lines("texts.jsonl", [{"text": text} for text in sentences(12)])
    keys = ("data.eval=texts.jsonl", "batch_size=4", "streams=2", "runtime=onnxruntime")
    cli(f"model=hf/{tiny('embedder')}", *keys, *SMALL)
    done = cli("export", results_in(folder)[0].name, "--output", "repository", "--target", "triton")
    assert done.returncode == 0, done.stderr
    return folder / "repository"


@contextmanager
def triton_serving(repository, environment, log=None):
    """Yield the server and its port, once it listens or has ended. Its back end takes the Python of `environment`."""
    (packages,) = Path(os.environ["TRITON_VENV"]).glob("lib/python*/site-packages")
    home = packages / "pytriton/tritonserver"
    stub = home / "python_backend_stubs" / packages.parent.name.removeprefix("python") / "triton_python_backend_stub"
    # The wheel has a stub for each version of Python, and the back end needs one of them beside it.
    backends = shutil.copytree(home / "backends", repository.with_name("backends"))
    shutil.copy(stub, backends / "python")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = {
        "PATH": f"{environment}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{sysconfig.get_config_var('LIBDIR')}:{packages / 'nvidia_pytriton.libs'}",
    }
    server = psutil.Popen(
        [
            *(home / "bin/tritonserver", "--model-repository", repository, "--backend-directory", backends),
            *("--http-address", "127.0.0.1", "--http-port", str(port)),
            *("--allow-grpc", "false", "--allow-metrics", "false"),
        ],
        env=os.environ | variables,
        stderr=log,
    )
    try:
        wait_for(lambda: server.poll() is not None or socket.socket().connect_ex(("127.0.0.1", port)) == 0)
        yield server, port
    finally:
        if server.poll() is None:
            for process in (*server.children(recursive=True), server):
                process.kill()


def test_texts_over_http_give_the_exports_own_vectors(repository):
    pip = Path(os.environ["TRITON_VENV"], "bin/pip")
    subprocess.run([pip, "install", "--quiet", "-r", repository / "model/1/requirements.txt"], check=True)
    texts = sentences(12)
    wanted = runpy.run_path(str(repository / "model/1/load.py"))["load"](raw=True)(texts)

    def vector_of(text):
        body = {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": [text]}]}
        return post(port, "v2/models/model/infer", body)["outputs"][0]["data"]

    with triton_serving(repository, os.environ["TRITON_VENV"]) as (_, port), ThreadPoolExecutor(6) as clients:
        np.testing.assert_allclose(list(clients.map(vector_of, texts)), wanted, atol=1e-5)


def test_a_back_end_that_would_garble_its_inputs_does_not_start(repository):
    """The wheel's back end was built for NumPy 1, and this environment has NumPy 2."""
    with tempfile.TemporaryFile("w+") as log, triton_serving(repository, sys.prefix, log) as (server, _):
        assert server.poll() == 1
        log.seek(0)
        assert 'pip install "numpy<2"' in log.read()
