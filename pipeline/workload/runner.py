"""What a workload calls in its model's place. An Engine is one that can also be exported."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pipeline.workload.tensors import Inputs

# Given inputs, it returns the call that is timed. It may copy them into buffers, which the next use overwrites.
Session = Callable[[Inputs], Callable[[], Any]]
BATCH, LENGTH = "batch", "length"


class Runner(ABC):
    """Runs a workload in its model's place, for inputs of the workload's shapes."""

    # With the model, all that decides its outputs. Results store a hash of it, so it must be the same in each process.
    identity: str
    # What PyTorch runs, if PyTorch does. Size and peak memory are then read from it.
    module: torch.nn.Module | None = None
    # The converted model, if PyTorch does not run it. Their size is the model's.
    files: tuple[Path, ...] = ()
    # It has threads or CUDA streams of its own, which the rounds must allow for.
    has_own_threads = False
    # Python launches its kernels one by one, so a CUDA graph could still help.
    launches_from_python = False
    # Its kernels do less work on zeros.
    skips_zeros = False
    # BATCH and LENGTH, if its sessions take other sizes of them than the workload's. Real lengths need LENGTH.
    free_axes: frozenset[str] = frozenset()

    @abstractmethod
    def session(self) -> Session:
        """A new way to call the engine, which shares no input or output buffer with any other.

        Its calls return outputs that are nested as the model's are.
        """

    def peak_bytes(self) -> int | None:
        """The memory that the loaded model and one call take. None leaves it to `module`, or else unmeasured."""
        return None
