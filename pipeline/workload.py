"""Something ready to be called: what stages take and return."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from pipeline.engine import Engine, Session
from pipeline.model_info import ModelInfo
from pipeline.tensors import Inputs, bind_module, tensors_in, with_tensors

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Flags:
    """PyTorch's process-wide switches. None leaves a switch as it is."""

    tf32: bool | None = None
    cudnn_benchmark: bool | None = None
    threads: int | None = None

    @contextmanager
    def applied(self) -> Iterator[None]:
        # The allow_tf32 setters keep the newer fp32_precision flags in step; the reverse is not so,
        # and the compiler still reads these.
        switches = (
            (torch.backends.cuda.matmul, "allow_tf32", self.tf32),
            (torch.backends.cudnn, "allow_tf32", self.tf32),
            (torch.backends.cudnn, "benchmark", self.cudnn_benchmark),
        )
        wanted = [(owner, name, value, getattr(owner, name)) for owner, name, value in switches if value is not None]
        for owner, name, value, _ in wanted:
            setattr(owner, name, value)
        threads_before = torch.get_num_threads()
        # Only when it differs, since setting it empties oneDNN's cache of kernels.
        if other_threads := self.threads not in (None, threads_before):
            torch.set_num_threads(self.threads or threads_before)
        try:
            yield
        finally:
            if other_threads:
                torch.set_num_threads(threads_before)
            for owner, name, _, before in wanted:
                setattr(owner, name, before)


@dataclass(frozen=True, kw_only=True, eq=False)
class Workload:
    """A model with its inputs. A stage returns `workload.replace(...)`, or `workload` for no change."""

    model: torch.nn.Module
    inputs: Inputs
    make_inputs: Callable[[int], Inputs]  # from a batch size to seeded inputs on the CPU
    device: torch.device = CPU
    batch_size: int = 1
    flags: Flags = Flags()
    source: ModelInfo = ModelInfo()
    engine: Engine | None = None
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
        return same_parts and self.flags == other.flags

    @property
    def input_axes(self) -> list[int | None]:
        """Each input tensor's batch axis, or None where it has none. Unprobed inputs must lead with the batch."""
        tensors, probed = tensors_in(self.inputs), self.source.probe.input_axes or ()
        if [len(known.shape) for known in probed] == [t.ndim for t in tensors] and all(k.rows <= 1 for k in probed):
            return [known.axis for known in probed]
        return [0 if tensor.shape[:1] == (self.batch_size,) else None for tensor in tensors]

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
