"""PyTorch's process-wide switches, set for one workload's turn."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

_BACKENDS: Any = torch.backends
_OPERATIONS = (_BACKENDS.cuda.matmul, _BACKENDS.cudnn.conv, _BACKENDS.cudnn.rnn)


@dataclass(frozen=True)
class Flags:
    """None leaves a switch as it is."""

    tf32: bool | None = None
    cudnn_benchmark: bool | None = None
    threads: int | None = None

    @contextmanager
    def applied(self) -> Iterator[None]:
        with ExitStack() as undo:
            if self.tf32 is not None:
                undo.enter_context(_with_tf32(self.tf32, self.tf32))
            if self.cudnn_benchmark is not None:
                undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
                torch.backends.cudnn.benchmark = self.cudnn_benchmark
            # Only when it differs, since setting it empties oneDNN's cache of kernels.
            if self.threads and self.threads != (before := torch.get_num_threads()):
                undo.callback(torch.set_num_threads, before)
                torch.set_num_threads(self.threads)
            yield


def tf32_in_effect() -> tuple[bool, bool]:
    """Whether CUDA's matrix products, and its convolutions, may use TF32."""
    return _OPERATIONS[0].fp32_precision == "tf32", _OPERATIONS[1].fp32_precision == "tf32"


@contextmanager
def readable_switches() -> Iterator[None]:
    """For torch's exporter and compiler. They read `allow_tf32`, which raises once a model has set `fp32_precision`."""
    with ExitStack() as undo:
        try:
            _ = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
        except RuntimeError:
            undo.enter_context(_with_tf32(*tf32_in_effect()))
        yield


@contextmanager
def _with_tf32(matmuls: bool, convolutions: bool) -> Iterator[None]:
    """Sets both the older and the newer switches, since neither kind keeps the other in step."""

    def set_all(precisions: list[str]) -> None:
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = (p == "tf32" for p in precisions[:2])
        for operation, precision in zip(_OPERATIONS, precisions, strict=True):
            operation.fp32_precision = precision

    before = [operation.fp32_precision for operation in _OPERATIONS]
    set_all(["tf32" if allowed else "ieee" for allowed in (matmuls, convolutions, convolutions)])
    try:
        yield
    finally:
        set_all(before)
