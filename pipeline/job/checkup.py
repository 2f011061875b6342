"""What this machine can run, and how finely it can measure."""

import copy
import math
import os
import shutil
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from pipeline.errors import UserError, import_extra, one_line
from pipeline.job.chain import run_stages
from pipeline.job.process import prepare_process
from pipeline.measure.together import Rounds
from pipeline.settings import MeasureSettings, Settings

# No early stop: the point is to see what this much time buys.
MEASURE = MeasureSettings(max_seconds=4, threshold=1e-9)


def check_machine(device: str) -> dict[str, Any]:
    asked = Settings(device=device, input_shape=(3, 112, 112), stages=("setup", "gpu_move"))
    settings, surroundings = prepare_process(asked)
    return {
        "device": settings.device,
        "allocator": settings.allocator,
        "hardware": surroundings.hardware,
        "versions": surroundings.versions,
        "noise": _noise(settings),
        "engines": {name: _status(probe) for name, probe in _PROBES.items()},
    }


def _noise(settings: Settings) -> dict[str, float | None]:
    """Time a model against its own copy."""
    model = dict(run_stages(settings))["gpu_move"]
    twin = model.replace(model=copy.deepcopy(model.model))
    rounds = Rounds([model, twin], MEASURE)
    rounds.run((model, twin))
    ratio, times = rounds.speedup(model, twin), rounds.contender(twin).rounds_ms
    low, middle, high = np.quantile(times, [0.1, 0.5, 0.9])
    return {
        "seconds": MEASURE.max_seconds,
        "latency_ms": float(middle),
        "spread": float((high - low) / middle),
        "others_cpu_share": rounds.others_cpu_share,
        "twin_ratio": ratio.estimate,
        # A difference of the interval's full width is found about 19 times in 20.
        "resolution": math.log(ratio.high / ratio.low),
    }


def _status(probe: Callable[[], str]) -> dict[str, Any]:
    try:
        return {"usable": True, "detail": probe()}
    except Exception as error:  # a broken install is what a check-up is for
        return {"usable": False, "detail": one_line(error)}


def _cuda() -> str:
    if not torch.cuda.is_available():
        raise UserError("needs a CUDA device")
    return f"CUDA {torch.version.cuda}"


def _compiler() -> str:
    if not (path := shutil.which(os.environ.get("CXX", "g++")) or shutil.which("clang++") or shutil.which("cl")):
        raise UserError("needs a C++ compiler, such as g++")
    return f"with {path}"


def _onnxruntime() -> str:
    engine = import_extra("onnxruntime", "onnxruntime")
    import_extra("onnxscript", "onnxruntime")
    providers = [name.removesuffix("ExecutionProvider") for name in engine.get_available_providers()]
    return f"{engine.__version__} on {', '.join(name for name in providers if name != 'Azure')}"


def _tensorrt() -> str:
    _cuda()
    if "TensorrtExecutionProvider" not in import_extra("onnxruntime", "onnxruntime-gpu").get_available_providers():
        raise UserError("needs onnxruntime-gpu, and TensorRT's libraries")
    return "ONNX Runtime lists the provider; a job shows whether its libraries load"


def _openvino() -> str:
    engine = import_extra("openvino", "openvino")
    types = engine.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    native = ", ".join(name.lower() for name in types if name in ("FP32", "FP16", "BF16", "INT8"))
    return f"{engine.__version__.partition('-')[0]} in {native}" + ("" if find_spec("nncf") else "; int8 needs nncf")


_PROBES: dict[str, Callable[[], str]] = {
    "eager": lambda: f"torch {torch.__version__}",
    "compile": _compiler,
    "cuda_graph": _cuda,
    "sparse": lambda: "CSR, and 2:4" if torch.cuda.is_available() else "CSR; 2:4 needs a CUDA device",
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "tensorrt": _tensorrt,
}
