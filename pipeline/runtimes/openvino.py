"""OpenVINO on the CPU, tuned for latency, reading and writing tensors where they lie."""

from collections.abc import Callable
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil
import torch

from pipeline.cache import cached
from pipeline.diagnostics.memory import footprint_bytes
from pipeline.errors import Unsupported, import_extra
from pipeline.runtimes import eager
from pipeline.runtimes.conversion import converting, refuse_layout, through_buffers
from pipeline.runtimes.onnx_export import Exported, calibration_feeds, calibration_key, export_onnx, files_of
from pipeline.settings import Settings
from pipeline.workload import Engine, Workload

FILE = "model.xml"
_HEAVY_LAYERS = ("Convolution", "Deconvolution", "FullyConnected", "MatMul")


def describe() -> str:
    version = _library().__version__.partition("-")[0]
    return f"{version} in {', '.join(_native_precisions())}" + ("" if find_spec("nncf") else "; int8 needs nncf")


def check(settings: Settings, device: torch.device) -> None:
    refuse_layout(settings)
    if device.type != "cpu":
        raise Unsupported(f"runtime=openvino runs on the CPU, and this job on {device}. Add device=cpu.")
    eager.check_hardware(settings.precision, device)
    if settings.precision not in ("default", *_native_precisions()):
        raise Unsupported(f"OpenVINO has no {settings.precision} on this CPU.")
    if settings.precision == "int8" and find_spec("nncf") is None:
        import_extra("nncf", "openvino")


def properties(precision: str, threads: int) -> dict[str, Any]:
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": "1",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": threads > (psutil.cpu_count(logical=False) or 0),
        # Left alone, it runs an fp32 model in bf16 on a CPU that has that.
        "INFERENCE_PRECISION_HINT": {"fp16": "f16", "bf16": "bf16"}.get(precision, "f32"),
    }


def prepare(workload: Workload, settings: Settings) -> Workload:
    workload = eager.in_precision(workload, "fp32")
    exported = export_onnx(workload, settings)
    file, config = _converted(exported, workload, settings), properties(settings.precision, torch.get_num_threads())

    def compile_model() -> Any:
        core = _library().Core()
        model = core.read_model(file)
        model.reshape({port: list(exported.inputs[_name(port, exported)].shape) for port in model.inputs})
        return core.compile_model(model, "CPU", config)

    with converting("loading into OpenVINO"):
        compiled = compile_model()
        call = _bound(compiled, exported)
        call()
    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    if precision != config["INFERENCE_PRECISION_HINT"]:
        raise Unsupported(f"OpenVINO runs {settings.precision} as {precision} on this CPU.")
    is_int8 = settings.precision == "int8"
    facts = {
        "runtime.provider": ",".join(compiled.get_property("EXECUTION_DEVICES")),
        "runtime.precision": "int8" if is_int8 else {"f32": "fp32", "f16": "fp16"}.get(precision, precision),
        "runtime.threads": str(compiled.get_property("INFERENCE_NUM_THREADS")),
    }
    engine = Engine(
        bind=through_buffers(list(exported.inputs.values()), call),
        identity=f"openvino {precision} {file.parent.name}",
        files=files_of(file),
        options=config,
        peak_bytes=lambda: footprint_bytes(lambda: _bound(compile_model(), exported), workload.device),
    )
    figures = {"runtime.int8_share": _int8_share(compiled)} if is_int8 else {}
    return workload.replace(engine=engine).noting(facts=facts, figures=figures)


def _library() -> Any:
    engine = import_extra("openvino", "openvino")
    import_extra("onnxscript", "openvino")
    return engine


def _native_precisions() -> list[str]:
    types = _library().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return [name.lower() for name in ("FP32", "FP16", "BF16", "INT8") if name in types]


def _converted(exported: Exported, workload: Workload, settings: Settings) -> Path:
    is_int8 = settings.precision == "int8"

    def fill(entry: Path) -> None:
        with converting("converting for OpenVINO"):
            model = _library().Core().read_model(exported.file)
            if is_int8:
                model = _quantised(model, list(calibration_feeds(exported, workload, settings)))
            _library().save_model(model, entry / FILE, compress_to_fp16=False)

    int8 = is_int8 and (calibration_key(workload, settings), metadata.version("nncf"))
    return cached(settings, "openvino", (exported.file.parent.name, _library().__version__, int8), fill) / FILE


def _quantised(model: Any, feeds: list[dict[str, Any]]) -> Any:
    import nncf

    has_attention = any(op.get_type_name() in ("Softmax", "ScaledDotProductAttention") for op in model.get_ops())
    kind = nncf.ModelType.TRANSFORMER if has_attention else None
    with converting("quantising"):
        return nncf.quantize(model, nncf.Dataset(feeds), subset_size=len(feeds), model_type=kind)


def _name(port: Any, exported: Exported) -> str:
    return next(name for name in exported.inputs if name in port.get_names())


def _bound(compiled: Any, exported: Exported) -> Callable[[], Any]:
    def shared(tensor: torch.Tensor) -> Any:
        return _library().Tensor(tensor.numpy(), shared_memory=True)

    request = compiled.create_infer_request()
    for port in compiled.inputs:
        request.set_tensor(port, shared(exported.inputs[_name(port, exported)]))
    for index, tensor in enumerate(exported.outputs):
        request.set_output_tensor(index, shared(tensor))

    def call() -> Any:
        request.infer(share_outputs=True)
        return exported.nested_outputs

    return call


def _int8_share(compiled: Any) -> float:
    layers = [op.get_rt_info() for op in compiled.get_runtime_model().get_ops()]
    heavy = [
        layer["runtimePrecision"].astype(str) for layer in layers if layer["layerType"].astype(str) in _HEAVY_LAYERS
    ]
    return sum(precision in ("u8", "i8") for precision in heavy) / max(len(heavy), 1)
