"""An ONNX Runtime session that reads and writes tensors where they lie, on the CPU or on CUDA."""

import shutil
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from pipeline.cache import Cache
from pipeline.data.calibration import Calibration
from pipeline.diagnostics.memory import footprint_bytes
from pipeline.engine import Engine, Loader, Session
from pipeline.errors import Unsupported, UserError, import_extra
from pipeline.runtimes.buffers import Buffers, by_shape, through_buffers
from pipeline.runtimes.conversion import converting
from pipeline.runtimes.onnx_export import OnnxModel, export_onnx, files_of
from pipeline.runtimes.onnx_int8 import int8_share, quantised
from pipeline.runtimes.precision import check_hardware, has_tf32, in_precision
from pipeline.runtimes.runtime import LOADERS, Runtime, Target, refuse_layout
from pipeline.tensors import Inputs, nesting_of, tensors_in
from pipeline.workload import Workload

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
Providers = list[tuple[str, dict[str, str]]]
_PRECISIONS = {"tensor(float)": "fp32", "tensor(float16)": "fp16", "tensor(double)": "fp64"}


class OnnxRuntime(Runtime):
    """On its CPU or CUDA provider. A subclass puts another provider first."""

    packages = ("onnxscript", "onnxruntime", "onnxruntime-gpu")
    loader = "onnxruntime"

    def describe(self) -> str:
        providers = [name.removesuffix("ExecutionProvider") for name in library().get_available_providers()]
        return f"{library().__version__} on {', '.join(name for name in providers if name != 'Azure')}"

    def check(self, target: Target) -> None:
        device = target.device
        refuse_layout(target)
        if device.type not in ("cpu", "cuda"):
            raise Unsupported(f"runtime=onnxruntime runs on a CPU or on CUDA, not on {device}.")
        check_hardware(target.precision, device)
        if target.precision in (("fp16", "bf16") if device.type == "cpu" else ("int8", "bf16")):
            raise Unsupported(f"ONNX Runtime has next to no {target.precision} kernels on {device.type}.")
        library("onnxruntime-gpu" if device.type == "cuda" else "onnxruntime")
        if device.type == "cuda":
            need_provider(CUDA)

    def providers(self, workload: Workload, target: Target, cache: Cache) -> Providers:
        """With their options. The first must be the one that the session really uses."""
        if workload.device.type != "cuda":
            return [(CPU, {})]
        return [(CUDA, {"device_id": str(workload.device.index), "use_tf32": str(int(target.precision != "fp32"))})]

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        return self.convert(in_precision(workload, target.precision), target, calibration, cache)[0]

    def convert(
        self, workload: Workload, target: Target, calibration: Calibration, cache: Cache
    ) -> tuple[Workload, dict[str, str]]:
        """The workload in a session, and the options that were read back from its first provider."""
        providers, exported = self.providers(workload, target, cache), export_onnx(workload, cache)
        is_int8 = target.precision == "int8"
        file = quantised(exported, target, calibration, cache) if is_int8 else exported.file
        with converting("loading into ONNX Runtime"):
            engine = OnnxEngine(file, exported, providers, target, self.loader)
            engine.check_provider()
            engine.session()(workload.inputs)()
        engine.check_provider()
        loaded = engine.loaded
        options = loaded.get_provider_options()[providers[0][0]]
        types = [_PRECISIONS.get(value.type) for value in (*loaded.get_outputs(), *loaded.get_inputs())]
        precision = "int8" if is_int8 else next(filter(None, types), "fp32")
        if precision == "fp32" and options.get("use_tf32") == "1" and has_tf32(workload.device):
            precision = "tf32"
        facts = {
            "runtime.provider": loaded.get_providers()[0],
            "runtime.precision": precision,
            "runtime.threads": str(loaded.get_session_options().intra_op_num_threads),
        }
        figures = {"runtime.int8_share": engine.int8_share()} if is_int8 else {}
        return workload.replace(engine=engine).noting(facts=facts, figures=figures), options


class OnnxEngine(Engine):
    """A model that is loaded for the timed shape, and once more for any other if one comes."""

    has_own_threads = True

    def __init__(self, file: Path, exported: OnnxModel, providers: Providers, target: Target, loader: str) -> None:
        self.files, self.free_axes = files_of(file), exported.free_axes
        self._source, self._buffers = exported.source, exported.buffers
        self._providers, self._target, self._loader = providers, target, loader
        self._nest = nesting_of(exported.buffers.outputs)
        self._output_shapes: dict[object, list[tuple[int, ...]]] = {}
        self.identity = f"onnxruntime {library().__version__} {providers[0][0]} {target.precision} {file.parent.name}"
        self.loaded = self._load(self._options())

    @property
    def shipped_providers(self) -> Providers:
        """Without the options that point into this machine's cache."""
        return [(name, {k: v for k, v in given.items() if "cache" not in k}) for name, given in self._providers]

    def session(self) -> Session:
        buffers = self._buffers.copy()
        fixed = through_buffers(list(buffers.inputs.values()), _bound(self.loaded, buffers))
        return by_shape(self._source, fixed, self._at_own_shape)

    def export(self, workload: Workload, folder: Path) -> Loader:
        for file in self.files:
            shutil.copy(file, folder)
        package = "onnxruntime-gpu" if self._target.device.type == "cuda" else "onnxruntime"
        return Loader("onnxruntime", LOADERS / f"{self._loader}.py.jinja", (package,), self.free_axes)

    def peak_bytes(self) -> int | None:
        def load() -> list[Callable[[], Any]]:
            loaded = self._load(self._options())
            return [_bound(loaded, self._buffers) for _ in range(self._target.streams)]

        return footprint_bytes(load, self._target.device)

    @property
    def pool_threads(self) -> int:
        """Streams share one session and its pool. Each calling thread works too, and the pool's size counts one."""
        return self._target.streams * (self._target.threads - 1) + 1

    def check_provider(self) -> None:
        """Raise UserError if ONNX Runtime has fallen back from the first provider, which it does without a word."""
        if (used := self.loaded.get_providers()[0]) != (wanted := self._providers[0][0]):
            raise UserError(
                f"ONNX Runtime fell back from {wanted} to {used}. job.log names the library that is missing."
            )

    def int8_share(self) -> float:
        """Of the convolutions and products that a session really runs."""
        with tempfile.TemporaryDirectory() as scratch:
            options = self._options()
            options.optimized_model_filepath = str(optimised := Path(scratch, "optimised.onnx"))
            options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
            self._load(options)
            return int8_share(optimised)

    def _load(self, options: Any) -> Any:
        loaded = library().InferenceSession(str(self.files[0]), options, providers=self._providers)
        loaded.disable_fallback()  # else an error in a call would move it to the CPU, with only a printed line
        return loaded

    @cached_property
    def _for_any_shape(self) -> Any:
        return self._load(self._options(for_any_shape=True))

    def _at_own_shape(self, inputs: Inputs) -> Callable[[], Any]:
        loaded = self.loaded if self._source.is_timed_shape(inputs) else self._for_any_shape
        given, nest, device = self._buffers.named(inputs), self._nest, self._target.device
        feed = {value.name: given[value.name].cpu().numpy() for value in loaded.get_inputs()}
        if device.type == "cpu":
            return lambda: nest(map(torch.from_numpy, loaded.run(None, feed)))
        # For outputs to stay on the device, their shapes must be known, which takes a call.
        if (shapes := tuple(array.shape for array in feed.values())) not in self._output_shapes:
            self._output_shapes[shapes] = [array.shape for array in loaded.run(None, feed)]
        pairs = zip(tensors_in(self._buffers.outputs), self._output_shapes[shapes], strict=True)
        call = _bound(loaded, Buffers(given, nest(like.new_empty(shape) for like, shape in pairs)))
        torch.cuda.synchronize(device)
        return call

    def _options(self, for_any_shape: bool = False) -> Any:
        options = library().SessionOptions()
        options.intra_op_num_threads = self.pool_threads
        for axis, size in () if for_any_shape else self._source.timed_sizes.items():
            options.add_free_dimension_override_by_name(axis, size)
        # Else its threads spin for 50 ms after each call, at the next workload's expense.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return options


def library(extra: str = "onnxruntime") -> Any:
    """The onnxruntime module. Raises Unsupported, naming this extra, if it or the exporter is missing."""
    engine = import_extra("onnxruntime", extra)
    import_extra("onnxscript", extra)
    return engine


def need_provider(provider: str) -> None:
    """Raise Unsupported if the installed build lacks this execution provider."""
    if provider not in library("onnxruntime-gpu").get_available_providers():
        raise Unsupported(
            f"This ONNX Runtime has no {provider}. In a clone of this project, run: "
            'pip uninstall onnxruntime && pip install ".[onnxruntime-gpu]"'
        )


def _bound(loaded: Any, buffers: Buffers) -> Callable[[], Any]:
    def place(tensor: torch.Tensor) -> tuple[Any, ...]:
        dtype = torch.empty(0, dtype=tensor.dtype).numpy().dtype.type
        return tensor.device.type, tensor.device.index or 0, dtype, list(tensor.shape), tensor.data_ptr()

    binding = loaded.io_binding()
    for value in loaded.get_inputs():
        binding.bind_input(value.name, *place(buffers.inputs[value.name]))
    for value, tensor in zip(loaded.get_outputs(), tensors_in(buffers.outputs), strict=True):
        binding.bind_output(value.name, *place(tensor))

    def call() -> Any:
        loaded.run_with_iobinding(binding)
        return buffers.outputs

    return call
