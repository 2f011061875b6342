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
    """The values that a workload wants for PyTorch's process-wide switches. None leaves a switch as it is."""

    tf32: bool | None = None
    cudnn_benchmark: bool | None = None
    threads: int | None = None

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Set the switches for the length of the block, and restore them afterwards."""
        with ExitStack() as undo:
            if self.tf32 is not None:
                undo.enter_context(_with_tf32(self.tf32, self.tf32))
            if self.cudnn_benchmark is not None:
                undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
                torch.backends.cudnn.benchmark = self.cudnn_benchmark
            if self.threads:
                threads_before = torch.get_num_threads()
                # Setting the count empties oneDNN's cache of kernels, so it is set only when it differs.
                if self.threads != threads_before:
                    undo.callback(torch.set_num_threads, threads_before)
                    torch.set_num_threads(self.threads)
            yield


def tf32_in_effect() -> tuple[bool, bool]:
    """Return whether CUDA's matrix products may use TF32, and whether its convolutions may."""
    matmul, convolution, _ = _OPERATIONS
    return matmul.fp32_precision == "tf32", convolution.fp32_precision == "tf32"


@contextmanager
def readable_switches() -> Iterator[None]:
    """Make the `allow_tf32` switches readable for the length of the block.

    torch's exporter and compiler read them, and reading them raises once a model has set `fp32_precision`.
    """
    with ExitStack() as undo:
        try:
            _ = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
        except RuntimeError:
            undo.enter_context(_with_tf32(*tf32_in_effect()))
        yield


@contextmanager
def _with_tf32(matmuls: bool, convolutions: bool) -> Iterator[None]:
    """Allow or forbid TF32 for the length of the block.

    Both the older and the newer switches are set, since neither kind keeps the other in step.
    """

    def set_all(precisions: list[str]) -> None:
        torch.backends.cuda.matmul.allow_tf32 = precisions[0] == "tf32"
        torch.backends.cudnn.allow_tf32 = precisions[1] == "tf32"
        for operation, precision in zip(_OPERATIONS, precisions, strict=True):
            operation.fp32_precision = precision

    before = [operation.fp32_precision for operation in _OPERATIONS]
    set_all(["tf32" if allowed else "ieee" for allowed in (matmuls, convolutions, convolutions)])
    try:
        yield
    finally:
        set_all(before)
