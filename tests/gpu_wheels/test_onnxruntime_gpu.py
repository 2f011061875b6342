"""The real onnxruntime-gpu wheel, without a GPU. Each test has a process in which it stands in for the CPU's."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pipeline.export.loader import write_loader
from pipeline.runtimes.onnx.onnxruntime import OnnxRuntime
from pipeline.runtimes.onnx.tensorrt import providers_for
from pipeline.runtimes.runtime import LOADERS
from pipeline.stages.runtime import runtime, target_of
from pipeline.workload.engine import Loader
from tests.support.jobs import settings_with, workload_of

pytestmark = pytest.mark.gpu_wheels
GPU = torch.device("cuda:0")


@pytest.fixture
def wheel(tmp_path):
    """Laid out as in an environment, where NVIDIA's wheels lie beside it."""
    (site := tmp_path / "site").mkdir()
    (site / "nvidia").symlink_to(Path(torch.__file__).parents[1] / "nvidia")
    for installed in Path(os.environ["GPU_WHEELS"]).resolve().glob("onnxruntime*"):
        (site / installed.name).symlink_to(installed)
    return site


def said_by(script, wheel, **environment):
    environment = os.environ | {"PYTHONPATH": str(wheel)} | environment
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_the_loader_finds_cublas_without_torch(wheel, tmp_path):
    asked = settings_with(runtime="onnxruntime", cache_folder=str(tmp_path))
    converted = runtime(workload_of(torch.nn.Linear(4, 2), (4,)), asked)
    loader = Loader("onnxruntime", LOADERS / "onnxruntime.py.jinja", ())
    write_loader(loader, converted, target_of(asked, GPU), "", tmp_path, False)
    script = f"import runpy; runpy.run_path({str(tmp_path / 'load.py')!r}); print(open('/proc/self/maps').read())"
    loaded = said_by(script, wheel)
    assert "libcublasLt.so" in loaded and "libtorch" not in loaded


def test_tensorrt_is_skipped_without_its_libraries_and_pips_copy_is_found(wheel):
    script = "from pipeline.runtimes.onnx.tensorrt import load_libraries; print('loaded', load_libraries())"
    assert re.search(r"Unsupported: TensorRT's libnvinfer.so.10 is not installed.*\[tensorrt\]", said_by(script, wheel))

    (package := wheel / "tensorrt_libs").mkdir()
    for name in ("libnvinfer.so.10", "libnvonnxparser.so.10"):
        subprocess.run(["gcc", "-shared", "-xc", os.devnull, f"-Wl,-soname,{name}", "-o", package / name], check=True)
    (package / "__init__.py").write_text(
        "import ctypes, pathlib\nfor file in pathlib.Path(__file__).parent.glob('*.so.*'): ctypes.CDLL(str(file))"
    )
    assert "loaded ['libnvinfer.so.10', 'libnvonnxparser.so.10']" in said_by(script, wheel)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
def test_the_providers_know_every_option_that_they_are_given(wheel, precision):
    target = target_of(settings_with(precision=precision, prune=0.5, prune_method="2of4", cuda_graph=True), GPU)
    for name, options in [*providers_for(target, wheel), *OnnxRuntime().providers(target)]:
        library = f"onnxruntime/capi/libonnxruntime_providers_{name.removesuffix('ExecutionProvider').lower()}.so"
        binary = (wheel / library).read_bytes()
        assert [option for option in options if option.encode() + b"\0" not in binary] == []
