"""The workload: a model that is ready to be called, which stages take and return."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol

import torch

from pipeline.core.raw.generation.decoder import Decoder
from pipeline.workload.flags import Flags
from pipeline.workload.generation import bind_answer
from pipeline.workload.lengths import Axes, joined, length_of, padded_to, repeated_to
from pipeline.workload.model_info import ModelInfo
from pipeline.workload.runner import BATCH, LENGTH, Runner, Session
from pipeline.workload.tensors import Inputs, bind_module, layout_of, tensors_in, with_tensors

CPU = torch.device("cpu")


class RealBatches(Protocol):
    """The samples that are timed in place of random inputs, where the time depends on how long they are."""

    def batch(self, size: int, round_: int) -> Inputs:
        """Return the batch of that round, on the CPU. The batch of round 0 has the median length."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Workload:
    """A model with its inputs. A stage returns `workload.replace(...)`, or `workload` for no change."""

    model: torch.nn.Module
    inputs: Inputs
    # Given a batch size, this returns seeded inputs on the CPU.
    make_inputs: Callable[[int], Inputs]
    device: torch.device = CPU
    batch_size: int = 1
    # The number of calls that are in flight at once.
    streams: int = 1
    flags: Flags = Flags()
    source: ModelInfo = ModelInfo()
    engine: Runner | None = None
    # If this is set, every sample is padded or cut to it.
    length: int | None = None
    # If the model generates, a call is one answer of this many tokens. The model's own `forward` is its first step.
    new_tokens: int = 0
    # These are timed in place of `inputs`, which then have their median length.
    real_batches: RealBatches | None = None
    # What the stages so far have to say about their work; it goes into the result.
    figures: Mapping[str, float] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    curve: tuple[tuple[int, float], ...] = ()

    def replace(self, **changes: Any) -> "Workload":
        """Return a workload with these fields changed. It shares the other fields, the model included."""
        return replace(self, **changes)

    def noting(
        self, *notes: str, figures: Mapping[str, float] | None = None, facts: Mapping[str, str] | None = None
    ) -> "Workload":
        """Return the same workload with these notes, figures and facts added."""
        return self.replace(
            notes=(*self.notes, *notes),
            figures={**self.figures, **(figures or {})},
            facts={**self.facts, **(facts or {})},
        )

    def does_same_work_as(self, other: "Workload") -> bool:
        """Return whether both call the very same model, inputs and engine, with equal flags and sizes."""
        same_parts = self.model is other.model and self.inputs is other.inputs and self.engine is other.engine
        values = ("flags", "length", "streams", "new_tokens")
        return same_parts and all(getattr(self, name) == getattr(other, name) for name in values)

    @cached_property
    def input_axes(self) -> list[int | None]:
        """Each input tensor's batch axis, or None where it has none. Unprobed inputs must lead with the batch."""
        tensors = tensors_in(self.inputs)
        probed = self.source.probe.input_axes or ()
        has_probed_ranks = [len(known.shape) for known in probed] == [tensor.ndim for tensor in tensors]
        if has_probed_ranks and all(known.rows <= 1 for known in probed):
            return [known.axis for known in probed]
        return [0 if tensor.shape[:1] == (self.batch_size,) else None for tensor in tensors]

    @cached_property
    def length_axes(self) -> tuple[int | None, ...]:
        """Each input tensor's length axis. It is empty if the model takes one length, or a stage changed its inputs."""
        probe = self.source.probe
        probed_ranks = [len(known.shape) for known in probe.input_axes or ()]
        ranks = [tensor.ndim for tensor in tensors_in(self.inputs)]
        return probe.length_axes if ranks == probed_ranks else ()

    @cached_property
    def size_axes(self) -> dict[str, Axes]:
        """The axes along which samples differ in size, by name: none, the length, or an image's height and width."""
        if not self.length_axes:
            return {}
        if width_axes := self.source.probe.width_axes:
            return {"height": self.length_axes, "width": width_axes}
        return {LENGTH: self.length_axes}

    @property
    def takes_any_image_size(self) -> bool:
        """Whether its samples are images that keep their own height and width."""
        return len(self.size_axes) > 1

    def sizes_of(self, inputs: Inputs) -> tuple[int, ...]:
        """Return the batch's size along each of `size_axes`."""
        return tuple(length_of(inputs, axes) or 0 for axes in self.size_axes.values())

    def at_sizes(
        self, inputs: Inputs, sizes: Sequence[int], resize: Callable[[Inputs, Axes, int], Inputs] = repeated_to
    ) -> Inputs:
        """Return the inputs at these sizes along `size_axes`, by repeating or cutting them, or as `resize` does."""
        for axes, size in zip(self.size_axes.values(), sizes, strict=False):
            inputs = resize(inputs, axes, size)
        return inputs

    def batch_of(self, samples: Sequence[Inputs], length: int | None = None) -> Inputs:
        """Return batches of one as one batch, padded with zeros to the largest, or padded and cut to `length`."""
        largest = [length or max(sizes) for sizes in zip(*map(self.sizes_of, samples), strict=True)]
        return joined([self.at_sizes(sample, largest, padded_to) for sample in samples], self.input_axes)

    @property
    def lengths_vary(self) -> bool:
        """Whether it is timed at another length in each round."""
        return self.real_batches is not None and self.length is None

    @property
    def free_axes(self) -> frozenset[str]:
        """Those of BATCH and LENGTH along which a session takes other sizes than the timed ones."""
        free = set()
        if self.length_axes:
            free.add(LENGTH)
        if any(axis is not None for axis in self.input_axes):
            free.add(BATCH)
        return frozenset(free & self.engine.free_axes if self.engine else free)

    def named_axes(self, names: Container[str]) -> list[dict[int, str]]:
        """Return for each input tensor a dict from axis index to name, for those of BATCH and LENGTH in `names`.

        For images, LENGTH stands for both the height and the width.
        """
        wanted: dict[str, Axes] = {BATCH: self.input_axes} if BATCH in names else {}
        if LENGTH in names:
            wanted |= self.size_axes
        axes_by_tensor: list[dict[int, str]] = [{} for _ in self.input_axes]
        for name, axes in wanted.items():
            for named, axis in zip(axes_by_tensor, axes, strict=True):
                if axis is not None:
                    named[axis] = name
        return axes_by_tensor

    def fits(self, tensors: Sequence[torch.Tensor], free: Container[str] = (BATCH, LENGTH)) -> bool:
        """Return whether the tensors have the shapes of the workload's inputs, except along the `free` axes."""
        if len(tensors) != len(self._shapes):
            return False
        for tensor, shape, free_axes in zip(tensors, self._shapes, self.named_axes(free), strict=True):
            if tensor.ndim != len(shape):
                return False
            if not all(tensor.shape[axis] == size or axis in free_axes for axis, size in enumerate(shape)):
                return False
        return True

    @cached_property
    def _shapes(self) -> list[torch.Size]:
        return [tensor.shape for tensor in tensors_in(self.inputs)]

    @property
    def timed_sizes(self) -> dict[str, int]:
        """The sizes that an engine may take to be fixed: the batch size, and the length unless that varies."""
        sizes = {BATCH: self.batch_size}
        if not self.lengths_vary:
            sizes |= dict(zip(self.size_axes, self.sizes_of(self.inputs), strict=True))
        return sizes

    def is_timed_shape(self, inputs: Inputs) -> bool:
        """Return whether these inputs have a shape at which the workload is timed."""
        return self.fits(tensors_in(inputs), (LENGTH,) if self.lengths_vary else ())

    def resized(self, batch_size: int | None = None, length: int | None = None) -> Inputs:
        """Return the workload's inputs at this batch size and length, by repeating or cutting them.

        An image gets the length as its height and is a third wider, so that no tracer takes the two for one size.
        """
        inputs = repeated_to(self.inputs, self.input_axes, batch_size) if batch_size else self.inputs
        return self.conformed(self.at_sizes(inputs, (length, length * 4 // 3)) if length else inputs)

    def conformed(self, inputs: Inputs) -> Inputs:
        """Return copies of the inputs, with the devices, types and layouts of the workload's own."""

        def copy_like(own: torch.Tensor, given: torch.Tensor) -> torch.Tensor:
            if given.shape == own.shape:
                return torch.empty_like(own).copy_(given)
            return given.to(own.device, own.dtype, copy=True, memory_format=layout_of(own))

        return with_tensors(inputs, map(copy_like, tensors_in(self.inputs), tensors_in(inputs)))

    def inputs_of_round(self, round_: int) -> Inputs:
        """Return the inputs that are timed in that round."""
        return self.conformed(self.real_batches.batch(self.batch_size, round_)) if self.real_batches else self.inputs

    def one_sample(self) -> "Workload":
        """Return the workload with its first sample alone, for work that needs only shapes.

        Inputs that cannot be cut down to one sample are left whole.
        """
        pairs = list(zip(tensors_in(self.inputs), self.input_axes, strict=True))
        if any(axis is None for _, axis in pairs):
            return self
        first = (tensor.narrow(axis or 0, 0, 1) for tensor, axis in pairs)
        return self.replace(inputs=with_tensors(self.inputs, first), batch_size=1)

    @property
    def module(self) -> torch.nn.Module | None:
        """The module that PyTorch runs, or None if an engine outside PyTorch does the work."""
        return self.engine.module if self.engine else self.model

    @property
    def decoder(self) -> Decoder:
        """What writes the answers of a workload that generates."""
        runner: Any = self.engine or self.model
        return runner.decoder

    def session(self) -> Session:
        """Return a session, which calls the workload on one batch after another. Make it inside `active()`."""
        if self.new_tokens:
            return partial(bind_answer, self.decoder, self.new_tokens)
        return self.engine.session() if self.engine else partial(bind_module, self.model)

    def bind(self, inputs: Inputs | None = None) -> Callable[[], Any]:
        """Return the call that is timed, in a session of its own. Make it inside `active()`."""
        return self.session()(self.inputs if inputs is None else inputs)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Set all the process-wide state that this workload needs, for the length of the block."""
        with torch.no_grad(), self.flags.applied(), on_device(self.device), self.source.scope():
            yield


@contextmanager
def on_device(device: torch.device) -> Iterator[None]:
    """Make a CUDA device the current one; for any other, do nothing."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            yield
    else:
        yield
