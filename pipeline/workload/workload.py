"""Something ready to be called: what stages take and return."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any, Protocol

import torch

from pipeline.workload.flags import Flags
from pipeline.workload.lengths import length_of, repeated_to
from pipeline.workload.model_info import ModelInfo
from pipeline.workload.runner import BATCH, LENGTH, Runner, Session
from pipeline.workload.tensors import Inputs, bind_module, layout_of, tensors_in, with_tensors

CPU = torch.device("cpu")


class RealBatches(Protocol):
    """The samples that are timed in place of random inputs, where the time depends on how long they are."""

    def batch(self, size: int, round_: int) -> Inputs:
        """The batch of that round, on the CPU. Round 0 has one of the median length."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Workload:
    """A model with its inputs. A stage returns `workload.replace(...)`, or `workload` for no change."""

    model: torch.nn.Module
    inputs: Inputs
    make_inputs: Callable[[int], Inputs]  # from a batch size to seeded inputs on the CPU
    device: torch.device = CPU
    batch_size: int = 1
    streams: int = 1  # how many calls are in flight at once
    flags: Flags = Flags()
    source: ModelInfo = ModelInfo()
    engine: Runner | None = None
    length: int | None = None  # that every sample is padded or cut to
    real_batches: RealBatches | None = None  # timed in place of `inputs`, which then have their median length
    # What the stages so far have to say about their work; it goes into the result.
    figures: Mapping[str, float] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    curve: tuple[tuple[int, float], ...] = ()

    def replace(self, **changes: Any) -> "Workload":
        """A workload with these fields changed. It shares the others, the model included."""
        return replace(self, **changes)

    def noting(
        self, *notes: str, figures: Mapping[str, float] | None = None, facts: Mapping[str, str] | None = None
    ) -> "Workload":
        """The same work, with more to say about it."""
        return self.replace(
            notes=(*self.notes, *notes),
            figures={**self.figures, **(figures or {})},
            facts={**self.facts, **(facts or {})},
        )

    def does_same_work_as(self, other: "Workload") -> bool:
        """Whether both call the very same model, inputs and engine under the same flags."""
        same_parts = self.model is other.model and self.inputs is other.inputs and self.engine is other.engine
        return same_parts and (self.flags, self.length, self.streams) == (other.flags, other.length, other.streams)

    @cached_property
    def input_axes(self) -> list[int | None]:
        """Each input tensor's batch axis, or None where it has none. Unprobed inputs must lead with the batch."""
        tensors, probed = tensors_in(self.inputs), self.source.probe.input_axes or ()
        if [len(known.shape) for known in probed] == [t.ndim for t in tensors] and all(k.rows <= 1 for k in probed):
            return [known.axis for known in probed]
        return [0 if tensor.shape[:1] == (self.batch_size,) else None for tensor in tensors]

    @cached_property
    def length_axes(self) -> tuple[int | None, ...]:
        """Each input tensor's length axis. Empty if the model takes one length, or a stage has changed its inputs."""
        probe = self.source.probe
        is_as_probed = [len(known.shape) for known in probe.input_axes or ()] == [
            t.ndim for t in tensors_in(self.inputs)
        ]
        return probe.length_axes if is_as_probed else ()

    @property
    def lengths_vary(self) -> bool:
        """Whether it is timed at another length in each round."""
        return self.real_batches is not None and self.length is None

    @property
    def free_axes(self) -> frozenset[str]:
        """BATCH and LENGTH, as far as a session takes other sizes than the timed ones."""
        of_the_model = {LENGTH} if self.length_axes else set()
        of_the_model |= {BATCH} if any(axis is not None for axis in self.input_axes) else set()
        return frozenset(of_the_model & self.engine.free_axes if self.engine else of_the_model)

    def named_axes(self, names: Container[str]) -> list[dict[int, str]]:
        """For each input tensor, where it has those of BATCH and LENGTH that are among `names`."""
        pairs = zip_longest(self.input_axes, self.length_axes)
        return [
            {at: name for at, name in zip(pair, (BATCH, LENGTH), strict=True) if at is not None and name in names}
            for pair in pairs
        ]

    def fits(self, tensors: Sequence[torch.Tensor], free: Container[str] = (BATCH, LENGTH)) -> bool:
        """Whether the tensors have the shapes of its inputs, but for the `free` axes."""
        return len(tensors) == len(self._shapes) and all(
            tensor.ndim == len(shape) and all(tensor.shape[at] == size or at in axes for at, size in enumerate(shape))
            for tensor, shape, axes in zip(tensors, self._shapes, self.named_axes(free), strict=True)
        )

    @cached_property
    def _shapes(self) -> list[torch.Size]:
        return [tensor.shape for tensor in tensors_in(self.inputs)]

    @property
    def timed_sizes(self) -> dict[str, int]:
        """The batch size, and the length unless that varies: what an engine may take to be fixed."""
        length = None if self.lengths_vary else length_of(self.inputs, self.length_axes)
        return {BATCH: self.batch_size} | ({LENGTH: length} if length else {})

    def is_timed_shape(self, inputs: Inputs) -> bool:
        """Whether it could be timed on these."""
        return self.fits(tensors_in(inputs), (LENGTH,) if self.lengths_vary else ())

    def resized(self, batch_size: int | None = None, length: int | None = None) -> Inputs:
        """Its inputs with samples and positions repeated or left out."""
        inputs = repeated_to(self.inputs, self.input_axes, batch_size) if batch_size else self.inputs
        return self.conformed(repeated_to(inputs, self.length_axes, length) if length else inputs)

    def conformed(self, inputs: Inputs) -> Inputs:
        """Copies of the inputs' tensors on the device, with the types and layouts of its own."""

        def like(own: torch.Tensor, given: torch.Tensor) -> torch.Tensor:
            if given.shape == own.shape:
                return torch.empty_like(own).copy_(given)
            return given.to(own.device, own.dtype, copy=True, memory_format=layout_of(own))

        return with_tensors(inputs, map(like, tensors_in(self.inputs), tensors_in(inputs)))

    def inputs_of_round(self, round_: int) -> Inputs:
        """What is timed in that round."""
        return self.conformed(self.real_batches.batch(self.batch_size, round_)) if self.real_batches else self.inputs

    def one_sample(self) -> "Workload":
        """For work that needs only shapes. Inputs that cannot be cut down to one sample are left whole."""
        pairs = list(zip(tensors_in(self.inputs), self.input_axes, strict=True))
        if any(axis is None for _, axis in pairs):
            return self
        first = (tensor.narrow(axis or 0, 0, 1) for tensor, axis in pairs)
        return self.replace(inputs=with_tensors(self.inputs, first), batch_size=1)

    @property
    def module(self) -> torch.nn.Module | None:
        """What PyTorch runs; None if an engine outside it does the work."""
        return self.engine.module if self.engine else self.model

    def session(self) -> Session:
        """For calling it on one batch after another. Make it inside `active()`."""
        return self.engine.session() if self.engine else partial(bind_module, self.model)

    def bind(self, inputs: Inputs | None = None) -> Callable[[], Any]:
        """The call that is timed, in a session of its own. Make it inside `active()`."""
        return self.session()(self.inputs if inputs is None else inputs)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Everything process-wide that this workload needs, for its turn only."""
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
