"""Fixed places that an engine reads its inputs from and writes its outputs to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from pipeline.workload import Workload
from pipeline.workload.runner import Session
from pipeline.workload.tensors import Inputs, map_tensors, tensor_names, tensors_in


@dataclass(frozen=True)
class Buffers:
    """Contiguous tensors: the inputs by name, and the outputs nested as the model returns them."""

    inputs: dict[str, torch.Tensor]
    outputs: Any

    @classmethod
    def like(cls, inputs: Inputs, outputs: Any) -> "Buffers":
        """Return contiguous copies of these inputs and outputs, which share no memory with them."""
        named = dict(zip(tensor_names(inputs, "input"), tensors_in(inputs), strict=True))
        return cls(*map_tensors(lambda tensor: tensor.clone(memory_format=torch.contiguous_format), (named, outputs)))

    def named(self, inputs: Inputs) -> dict[str, torch.Tensor]:
        """Return contiguous copies of other inputs, of any shape, under the names of these buffers."""
        copies = (tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors_in(inputs))
        return dict(zip(self.inputs, copies, strict=True))

    def copy(self) -> "Buffers":
        """Return a separate set of buffers, for another session to use."""
        return self.like(self.inputs, self.outputs)


def through_buffers(buffers: list[torch.Tensor], call: Callable[[], Any]) -> Session:
    """Return a session for a call that reads these buffers. Inputs are copied in before the timed call."""
    # The call keeps the buffers alive: an engine may know only their addresses, and the call can outlive its session.
    held: Any = partial(call)
    held.buffers = buffers

    def bind(inputs: Inputs) -> Callable[[], Any]:
        for buffer, tensor in zip(buffers, tensors_in(inputs), strict=True):
            buffer.copy_(tensor)
        if buffers[0].is_cuda:  # The engine may read them on a stream of its own.
            torch.cuda.current_stream(buffers[0].device).synchronize()
        return held

    return bind


def by_shape(workload: Workload, fixed: Session, at_own_shape: Session) -> Session:
    """Return a session that uses `fixed` for inputs of the timed shape, and `at_own_shape` for any others.

    Buffers serve one shape. If lengths vary, no input goes through them, so that all rounds are timed alike.
    """

    def bind(inputs: Inputs) -> Callable[[], Any]:
        has_buffers = not workload.lengths_vary and workload.is_timed_shape(inputs)
        session = fixed if has_buffers else at_own_shape
        return session(inputs)

    return bind
