"""What the engines' conversions share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from pipeline import progress
from pipeline.errors import Unsupported, UserError, is_out_of_memory, one_line
from pipeline.settings import Settings
from pipeline.workload import Inputs, tensors_in


@contextmanager
def converting(label: str) -> Iterator[None]:
    """A model that an engine cannot take is a reason to skip the job."""
    progress.report(label)
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError | OSError) or is_out_of_memory(error):
            raise
        cause = error
        while isinstance(cause.__cause__, Exception):  # the outer messages only say that something failed
            cause = cause.__cause__
        raise Unsupported(f"This model fails at {label} ({one_line(cause)}). Try another runtime.") from error


def need_cuda(settings: Settings, device: torch.device) -> None:
    if device.type != "cuda":
        raise Unsupported(f"runtime={settings.runtime} needs a CUDA device, and this job runs on {device}.")


def describe_cuda() -> str:
    if not torch.cuda.is_available():
        raise Unsupported("needs a CUDA device")
    return f"CUDA {torch.version.cuda}"


def refuse_layout(settings: Settings) -> None:
    if settings.channels_last:
        raise Unsupported(f"runtime={settings.runtime} chooses its own layout. Drop channels_last.")


def through_buffers(buffers: list[torch.Tensor], call: Callable[[], Any]) -> Callable[[Inputs], Callable[[], Any]]:
    """Binding for an engine that reads its inputs from fixed places: the copy is made before the timed call."""

    def bind(inputs: Inputs) -> Callable[[], Any]:
        for buffer, tensor in zip(buffers, tensors_in(inputs), strict=True):
            buffer.copy_(tensor)
        if buffers[0].is_cuda:  # the engine may read them on a stream of its own
            torch.cuda.synchronize(buffers[0].device)
        return call

    return bind
