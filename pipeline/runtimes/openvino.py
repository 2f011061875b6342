"""OpenVINO on the CPU, tuned for latency, reading and writing tensors where they lie."""

import shutil
from collections.abc import Callable
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil
import torch

from pipeline.cache import Cache
from pipeline.data.calibration import Calibration
from pipeline.diagnostics.memory import footprint_bytes
from pipeline.engine import Engine, Loader, Session
from pipeline.errors import Unsupported, import_extra
from pipeline.runtimes.buffers import Buffers, through_buffers
from pipeline.runtimes.conversion import converting
from pipeline.runtimes.onnx_export import OnnxModel, calibration_feeds, export_onnx, files_of
from pipeline.runtimes.precision import check_hardware, in_precision
from pipeline.runtimes.runtime import LOADERS, Runtime, Target, refuse_layout
from pipeline.tensors import tensors_in
from pipeline.workload import CPU, Workload

FILE = "model.xml"
_HEAVY_LAYERS = ("Convolution", "Deconvolution", "FullyConnected", "MatMul")


class OpenVino(Runtime):
    """From the ONNX export, with NNCF for int8."""

    packages = ("onnxscript", "openvino", "nncf")

    def describe(self) -> str:
        version = _library().__version__.partition("-")[0]
        return f"{version} in {', '.join(_native_precisions())}" + ("" if find_spec("nncf") else "; int8 needs nncf")

    def check(self, target: Target) -> None:
        device = target.device
        refuse_layout(target)
        if device.type != "cpu":
            raise Unsupported(f"runtime=openvino runs on the CPU, and this job on {device}. Add device=cpu.")
        check_hardware(target.precision, device)
        if target.precision not in ("default", *_native_precisions()):
            raise Unsupported(f"OpenVINO has no {target.precision} on this CPU.")
        if target.precision == "int8" and find_spec("nncf") is None:
            import_extra("nncf", "openvino")

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        workload, is_int8 = in_precision(workload, "fp32"), target.precision == "int8"
        exported = export_onnx(workload, cache)
        file = _converted(exported, workload.batch_size, calibration if is_int8 else None, cache)
        with converting("loading into OpenVINO"):
            engine = OpenVinoEngine(file, exported.buffers, properties(target.precision, target.threads))
            engine.session()(workload.inputs)()
        compiled, precision = engine.compiled, engine.precision
        if precision != engine.properties["INFERENCE_PRECISION_HINT"]:
            raise Unsupported(f"OpenVINO runs {target.precision} as {precision} on this CPU.")
        facts = {
            "runtime.provider": ",".join(compiled.get_property("EXECUTION_DEVICES")),
            "runtime.precision": "int8" if is_int8 else {"f32": "fp32", "f16": "fp16"}.get(precision, precision),
            "runtime.threads": str(compiled.get_property("INFERENCE_NUM_THREADS")),
        }
        figures = {"runtime.int8_share": _int8_share(compiled)} if is_int8 else {}
        return workload.replace(engine=engine).noting(facts=facts, figures=figures)


class OpenVinoEngine(Engine):
    """One compiled model. Each of its sessions is an inference request."""

    has_own_threads = True

    def __init__(self, file: Path, buffers: Buffers, properties: dict[str, Any]) -> None:
        self.files, self._buffers, self.properties = files_of(file), buffers, properties
        self.compiled = self._compile()
        self.precision = self.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.identity = f"openvino {self.precision} {file.parent.name}"

    def session(self) -> Session:
        buffers = self._buffers.copy()
        return through_buffers(list(buffers.inputs.values()), _bound(self.compiled, buffers))

    def export(self, workload: Workload, folder: Path) -> Loader:
        for file in self.files:
            shutil.copy(file, folder)
        return Loader("openvino", LOADERS / "openvino.py.jinja", ("openvino",))

    def peak_bytes(self) -> int | None:
        return footprint_bytes(lambda: _bound(self._compile(), self._buffers), CPU)

    def _compile(self) -> Any:
        core = _library().Core()
        model = core.read_model(self.files[0])
        model.reshape({port: list(self._buffers.inputs[_name(port, self._buffers)].shape) for port in model.inputs})
        return core.compile_model(model, "CPU", self.properties)


def properties(precision: str, threads: int) -> dict[str, Any]:
    """OpenVINO's settings for one stream at the lowest latency, in exactly this precision."""
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": "1",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": threads > (psutil.cpu_count(logical=False) or 0),
        # Left alone, it runs an fp32 model in bf16 on a CPU that has that.
        "INFERENCE_PRECISION_HINT": {"fp16": "f16", "bf16": "bf16"}.get(precision, "f32"),
    }


def _library() -> Any:
    engine = import_extra("openvino", "openvino")
    import_extra("onnxscript", "openvino")
    return engine


def _native_precisions() -> list[str]:
    types = _library().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return [name.lower() for name in ("FP32", "FP16", "BF16", "INT8") if name in types]


def _converted(exported: OnnxModel, batch_size: int, calibration: Calibration | None, cache: Cache) -> Path:
    """In int8, if there is something to calibrate it on."""

    def fill(entry: Path) -> None:
        with converting("converting for OpenVINO"):
            model = _library().Core().read_model(exported.file)
            if calibration is not None:
                model = _quantised(model, list(calibration_feeds(exported, batch_size, calibration)))
            _library().save_model(model, entry / FILE, compress_to_fp16=False)

    int8 = calibration is not None and (calibration.key, metadata.version("nncf"))
    return cache.entry("openvino", (exported.file.parent.name, _library().__version__, int8), fill) / FILE


def _quantised(model: Any, feeds: list[dict[str, Any]]) -> Any:
    import nncf
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    has_attention = any(op.get_type_name() in ("Softmax", "ScaledDotProductAttention") for op in model.get_ops())
    kind = nncf.ModelType.TRANSFORMER if has_attention else None
    # By default a range is the mean of the samples' extremes, which clips the answers that lie furthest out.
    ranges = nncf.AdvancedQuantizationParameters(activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX)
    with converting("quantising"):
        return nncf.quantize(
            model, nncf.Dataset(feeds), subset_size=len(feeds), model_type=kind, advanced_parameters=ranges
        )


def _name(port: Any, buffers: Buffers) -> str:
    return next(name for name in buffers.inputs if name in port.get_names())


def _bound(compiled: Any, buffers: Buffers) -> Callable[[], Any]:
    def shared(tensor: torch.Tensor) -> Any:
        return _library().Tensor(tensor.numpy(), shared_memory=True)

    request = compiled.create_infer_request()
    for port in compiled.inputs:
        request.set_tensor(port, shared(buffers.inputs[_name(port, buffers)]))
    for index, tensor in enumerate(tensors_in(buffers.outputs)):
        request.set_output_tensor(index, shared(tensor))

    def call() -> Any:
        request.infer(share_outputs=True)
        return buffers.outputs

    return call


def _int8_share(compiled: Any) -> float:
    layers = [op.get_rt_info() for op in compiled.get_runtime_model().get_ops()]
    heavy = [
        layer["runtimePrecision"].astype(str) for layer in layers if layer["layerType"].astype(str) in _HEAVY_LAYERS
    ]
    return sum(precision in ("u8", "i8") for precision in heavy) / max(len(heavy), 1)
