"""An ONNX Runtime session that reads and writes tensors where they lie, on the CPU or on CUDA."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from pipeline.core.errors import UserError, import_extra
from pipeline.measure.memory import footprint_bytes
from pipeline.runtimes.buffers import Buffers, by_shape, through_buffers
from pipeline.runtimes.onnx.export import OnnxModel, copy_without_sources, files_of
from pipeline.runtimes.onnx.layers import int8_share
from pipeline.runtimes.runtime import LOADERS, Target
from pipeline.workload import Workload
from pipeline.workload.engine import Engine, Loader
from pipeline.workload.runner import BATCH, Session
from pipeline.workload.tensors import Inputs, nesting_of, tensors_in

Providers = list[tuple[str, dict[str, str]]]


class OnnxEngine(Engine):
    """A model that is loaded for the timed shape, and once more for any other if one comes."""

    has_own_threads = True
    # Without this its threads spin for 50 ms after each call, at the next workload's expense.
    config: Mapping[str, str] = {"session.force_spinning_stop": "1"}

    def __init__(self, file: Path, exported: OnnxModel, providers: Providers, target: Target) -> None:
        """Load the file for the timed shape. Raises UserError unless ONNX Runtime uses the first provider."""
        self.files = files_of(file)
        self.providers = providers
        self.free_axes = frozenset() if target.cuda_graph else exported.free_axes
        self._source = exported.source
        self._buffers = exported.buffers
        self._target = target
        self._nest = nesting_of(exported.buffers.outputs)
        self._output_shapes: dict[object, list[tuple[int, ...]]] = {}
        self.identity = f"onnxruntime {library().__version__} {providers[0][0]} {target.precision} {file.parent.name}"
        self.loaded = self.load(self.options())

    @property
    def shares_one_session(self) -> bool:
        """Whether all streams can share one InferenceSession.

        With a CUDA graph they cannot: it replays the buffers of its session's first calls, whatever is bound later.
        """
        return not self._target.cuda_graph

    def session(self) -> Session:
        buffers = self._buffers.copy()
        loaded = self.loaded if self.shares_one_session else self.load(self.options())
        fixed = through_buffers(list(buffers.inputs.values()), _bind_to_buffers(loaded, buffers))
        return by_shape(self._source, fixed, self._bind_at_own_shape)

    def export(self, workload: Workload, folder: Path) -> Loader:
        copy_without_sources(self.files[0], folder)
        for file in self.files[1:]:
            shutil.copy(file, folder)
        package = "onnxruntime-gpu[cuda,cudnn]" if self._target.device.type == "cuda" else "onnxruntime"
        return Loader("onnxruntime", LOADERS / "onnxruntime.py.jinja", (package,), self.free_axes)

    def peak_bytes(self) -> int | None:
        def load() -> list[Callable[[], Any]]:
            streams = self._target.streams
            sessions = [self.load(self.options()) for _ in range(1 if self.shares_one_session else streams)]
            calls = [self.bound(sessions[stream % len(sessions)]) for stream in range(streams)]
            if self._target.batches_vary and BATCH in self.free_axes:
                calls.append(self.bound(self.load(self.options(for_any_shape=True))))
            return calls

        return footprint_bytes(load, self._target.device)

    @property
    def pool_threads(self) -> int:
        """The size of the thread pool that the streams share.

        Each calling thread works too, and ONNX Runtime counts one of them in the pool's size.
        """
        return self._target.streams * (self._target.threads - 1) + 1

    def int8_share(self) -> float:
        """Return the share of the convolutions and products that run in int8 once the graph is optimised."""
        with tempfile.TemporaryDirectory() as scratch:
            options = self.options()
            optimised = Path(scratch, "optimised.onnx")
            options.optimized_model_filepath = str(optimised)
            options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
            self.load(options)
            return int8_share(optimised)

    def options(self, for_any_shape: bool = False) -> Any:
        """Return new SessionOptions, which fix the timed shape unless `for_any_shape` is set."""
        options = library().SessionOptions()
        options.intra_op_num_threads = self.pool_threads
        if not for_any_shape:
            for axis, size in self._source.timed_sizes.items():
                options.add_free_dimension_override_by_name(axis, size)
        for entry in self.config.items():
            options.add_session_config_entry(*entry)
        return options

    def load(self, options: Any) -> Any:
        """Return a new InferenceSession. Raises UserError if ONNX Runtime falls back to another provider."""
        loaded = library().InferenceSession(str(self.files[0]), options, providers=self.providers)
        # Otherwise an error in a call would move the session to the CPU, with only a printed line.
        loaded.disable_fallback()
        used = loaded.get_providers()[0]
        wanted = self.providers[0][0]
        if used != wanted:
            raise UserError(f"ONNX Runtime fell back from {wanted} to {used}. job.log says why.")
        return loaded

    def bound(self, loaded: Any) -> Callable[[], Any]:
        """Return a function that runs this InferenceSession on the timed inputs."""
        return _bind_to_buffers(loaded, self._buffers)

    @cached_property
    def _for_any_shape(self) -> Any:
        return self.load(self.options(for_any_shape=True))

    def _bind_at_own_shape(self, inputs: Inputs) -> Callable[[], Any]:
        """Return a function that runs the model on these inputs without the session's fixed buffers."""
        loaded = self.loaded if self._source.is_timed_shape(inputs) else self._for_any_shape
        given = self._buffers.named(inputs)
        nest = self._nest
        device = self._target.device
        shapes = tuple(tensor.shape for tensor in given.values())
        if known := self._output_shapes.get(shapes):
            pairs = zip(tensors_in(self._buffers.outputs), known, strict=True)
            call = _bind_to_buffers(loaded, Buffers(given, nest(like.new_empty(shape) for like, shape in pairs)))
            torch.cuda.current_stream(device).synchronize()
            return call
        feed = {value.name: given[value.name].cpu().numpy() for value in loaded.get_inputs()}
        if device.type == "cpu":
            return lambda: nest(map(torch.from_numpy, loaded.run(None, feed)))

        def through_the_host() -> Any:
            """Run on the host's arrays, and note the outputs' shapes so that later calls can stay on the device."""
            arrays = loaded.run(None, feed)
            self._output_shapes[shapes] = [array.shape for array in arrays]
            return nest(torch.from_numpy(array).to(device) for array in arrays)

        return through_the_host


def library(extra: str = "onnxruntime") -> Any:
    """Return the onnxruntime module. Raises Unsupported, naming this extra, if it or the exporter is missing."""
    engine = import_extra("onnxruntime", extra)
    import_extra("onnxscript", extra)
    return engine


def _bind_to_buffers(loaded: Any, buffers: Buffers) -> Callable[[], Any]:
    """Return a function that runs the InferenceSession, reading and writing these buffers in place."""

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
