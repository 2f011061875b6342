"""OpenVINO on the CPU, reading and writing tensors where they lie."""

import shutil
from collections.abc import Callable
from functools import cache, cached_property
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil
import torch

from pipeline.core.cache import Cache
from pipeline.core.errors import Unsupported, import_extra
from pipeline.data.calibration import Calibration
from pipeline.measure.memory import footprint_bytes
from pipeline.runtimes.buffers import Buffers, by_shape, through_buffers
from pipeline.runtimes.conversion import converting, with_first_call
from pipeline.runtimes.onnx.export import OnnxModel, calibration_feeds, export_onnx, files_of
from pipeline.runtimes.onnx.int8_sensitivity import sensitive_nodes
from pipeline.runtimes.openvino.int8 import int8_share, with_int8_weights, with_static_int8
from pipeline.runtimes.precision import check_hardware, in_precision, needs_seven_bit_weights
from pipeline.runtimes.runtime import LOADERS, Runtime, Target, refuse_layout
from pipeline.workload import CPU, Workload
from pipeline.workload.engine import Engine, Loader
from pipeline.workload.runner import BATCH, LENGTH, Session
from pipeline.workload.tensors import Inputs, nesting_of, tensors_in

FILE = "model.xml"


class OpenVino(Runtime):
    """The runtime that converts the ONNX export for OpenVINO, and quantises it with NNCF for int8."""

    packages = ("onnxscript", "openvino", "nncf")
    starts_from_onnx = True

    def describe(self) -> str:
        version = _library().__version__.partition("-")[0]
        description = f"{version} in {', '.join(_native_precisions())}"
        if not find_spec("nncf"):
            description += "; int8 needs nncf"
        return description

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
        workload = in_precision(workload, "fp32")
        is_int8 = target.precision == "int8"
        exported = export_onnx(workload, cache)
        file = _converted_file(exported, target, calibration, cache)
        with converting("loading into OpenVINO"):
            engine = OpenVinoEngine(file, exported, target)
            converted = with_first_call(workload.replace(engine=engine))
        compiled = engine.compiled
        precision = engine.precision
        if precision != engine.properties["INFERENCE_PRECISION_HINT"]:
            raise Unsupported(f"OpenVINO runs {target.precision} as {precision} on this CPU.")
        streams = int(str(compiled.get_property("NUM_STREAMS")))
        if streams != target.streams:
            raise Unsupported(f"OpenVINO makes only {streams} streams on this CPU. Lower streams.")
        facts = {
            "runtime.provider": ",".join(compiled.get_property("EXECUTION_DEVICES")),
            "runtime.precision": "int8" if is_int8 else {"f32": "fp32", "f16": "fp16"}.get(precision, precision),
            "runtime.threads": str(compiled.get_property("INFERENCE_NUM_THREADS")),
        }
        figures = {"runtime.int8_share": int8_share(compiled)} if is_int8 else {}
        return converted.noting(facts=facts, figures=figures)


class OpenVinoEngine(Engine):
    """A model that is compiled for the timed shape, and once more for any other if one comes."""

    has_own_threads = True

    def __init__(self, file: Path, exported: OnnxModel, target: Target) -> None:
        self.files = files_of(file)
        self.free_axes = exported.free_axes
        self.properties = properties(target.precision, target.threads, target.streams)
        self._source = exported.source
        self._buffers = exported.buffers
        self._streams = target.streams
        self._takes_other_batches = target.batches_vary and BATCH in self.free_axes
        varying = self._source.named_axes((LENGTH,) if self._source.lengths_vary else ())
        self.timed_shapes = {
            name: [-1 if at in axes else size for at, size in enumerate(tensor.shape)]
            for (name, tensor), axes in zip(self._buffers.inputs.items(), varying, strict=True)
        }
        self.compiled = self._compile_for_timed_shape()
        self.precision = self.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.identity = f"openvino {self.precision} {file.parent.name}"

    def session(self) -> Session:
        buffers = self._buffers.copy()
        nest = nesting_of(self._buffers.outputs)
        tensor_of = _library().Tensor

        @cache
        def request_for(is_timed_shape: bool) -> tuple[Any, dict[str, Any]]:
            request = (self.compiled if is_timed_shape else self._for_any_shape).create_infer_request()
            return request, {_input_name(port, buffers): port for port in request.model_inputs}

        def at_own_shape(inputs: Inputs) -> Callable[[], Any]:
            request, ports = request_for(self._source.is_timed_shape(inputs))
            given = buffers.named(inputs)
            for name, port in ports.items():
                request.set_tensor(port, tensor_of(given[name].numpy()))

            def call() -> Any:
                self._infer(request)
                return nest(torch.from_numpy(output.data.copy()) for output in request.output_tensors)

            return call

        fixed = through_buffers(list(buffers.inputs.values()), _bind_to_buffers(self.compiled, buffers, self._infer))
        return by_shape(self._source, fixed, at_own_shape)

    def export(self, workload: Workload, folder: Path) -> Loader:
        for file in self.files:
            shutil.copy(file, folder)
        return Loader("openvino", LOADERS / "openvino.py.jinja", ("openvino",), self.free_axes)

    def peak_bytes(self) -> int | None:
        def load() -> list[Callable[[], Any]]:
            models = [self._compile_for_timed_shape()]
            if self._takes_other_batches:
                models.append(self._compile_for_any_shape())
            return [
                _bind_to_buffers(compiled, self._buffers, self._infer)
                for compiled in models
                for _ in range(self._streams)
            ]

        return footprint_bytes(load, CPU)

    def _infer(self, request: Any) -> None:
        if self._streams == 1:
            request.infer(share_outputs=True)
        else:  # Only an asynchronous request goes to whichever of OpenVINO's streams is free.
            request.start_async()
            request.wait()

    @cached_property
    def _for_any_shape(self) -> Any:
        return self._compile_for_any_shape()

    def _compile_for_any_shape(self) -> Any:
        return _core().compile_model(self.files[0], "CPU", self.properties)

    def _compile_for_timed_shape(self) -> Any:
        core = _core()
        model = core.read_model(self.files[0])
        model.reshape({port: self.timed_shapes[_input_name(port, self._buffers)] for port in model.inputs})
        return core.compile_model(model, "CPU", self.properties)


def properties(precision: str, threads: int, streams: int = 1) -> dict[str, Any]:
    """Return OpenVINO's settings for these streams with `threads` each, in exactly this precision."""
    settings: dict[str, Any] = {
        "PERFORMANCE_HINT": "LATENCY" if streams == 1 else "THROUGHPUT",
        "NUM_STREAMS": str(streams),
        "INFERENCE_NUM_THREADS": threads * streams,
        "ENABLE_HYPER_THREADING": threads * streams > (psutil.cpu_count(logical=False) or 0),
        # Left alone, it runs an fp32 model in bf16 on a CPU that has that.
        "INFERENCE_PRECISION_HINT": {"fp16": "f16", "bf16": "bf16"}.get(precision, "f32"),
    }
    # On one thread, the fused attention of OpenVINO 2026.5 gives garbage in an int8 model.
    if precision == "int8" and threads == 1:
        settings["SNIPPETS_MODE"] = "DISABLE"
    return settings


def _library() -> Any:
    engine = import_extra("openvino", "openvino")
    import_extra("onnxscript", "openvino")
    return engine


@cache
def _core() -> Any:
    """Return the one Core of the process. `keeping_the_signal_stack` explains why more are a risk."""
    core = _library().Core()
    core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")  # This loads the plug-in before any that NNCF loads.
    return core


def _native_precisions() -> list[str]:
    types = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return [name.lower() for name in ("FP32", "FP16", "BF16", "INT8") if name in types]


def _converted_file(exported: OnnxModel, target: Target, calibration: Calibration, cache: Cache) -> Path:
    """Return the path of the model in OpenVINO's format, quantised if asked for. It is cached."""
    seven_bits = target.needs_calibration and needs_seven_bit_weights()

    def fill(entry: Path) -> None:
        with converting("converting for OpenVINO"):
            model = _core().read_model(exported.file)
            in_float = sensitive_nodes(exported, target, calibration).in_float
            if target.needs_calibration:
                feeds = list(calibration_feeds(exported, calibration))
                model = with_static_int8(model, feeds, in_float, target.int8.ranges, seven_bits)
            elif target.precision == "int8":
                model = with_int8_weights(model, in_float)
            _library().save_model(model, entry / FILE, compress_to_fp16=False)

    int8 = target.precision == "int8" and (target.int8_key(calibration), metadata.version("nncf"))
    key = (exported.file.parent.name, _library().__version__, int8, seven_bits)
    return cache.entry("openvino", key, fill) / FILE


def _input_name(port: Any, buffers: Buffers) -> str:
    """Return the name of the input buffer that belongs to this port."""
    return next(name for name in buffers.inputs if name in port.get_names())


def _bind_to_buffers(compiled: Any, buffers: Buffers, infer: Callable[[Any], None]) -> Callable[[], Any]:
    """Return a function that runs the compiled model, reading and writing these buffers in place."""

    def shared(tensor: torch.Tensor) -> Any:
        return _library().Tensor(tensor.numpy(), shared_memory=True)

    request = compiled.create_infer_request()
    for port in compiled.inputs:
        request.set_tensor(port, shared(buffers.inputs[_input_name(port, buffers)]))
    for index, tensor in enumerate(tensors_in(buffers.outputs)):
        request.set_output_tensor(index, shared(tensor))

    def call() -> Any:
        infer(request)
        return buffers.outputs

    return call
