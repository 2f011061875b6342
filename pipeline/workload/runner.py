"""What a workload calls in its model's place. An Engine is one that can also be exported."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pipeline.workload.tensors import Inputs

# A session takes inputs and returns the call that is timed. It may copy them into buffers that its next use overwrites.
Session = Callable[[Inputs], Callable[[], Any]]
# The name of the axis along which an input holds its samples.
BATCH = "batch"
# The name of the axis along which a sample may be longer or shorter.
LENGTH = "length"


class Runner(ABC):
    """Something that runs in place of a workload's model, on inputs of the workload's shapes."""

    # This and the model decide the outputs. Results store a hash of it, so it must be the same in each process.
    identity: str
    # The module that PyTorch runs, if PyTorch does the work. Size and peak memory are then read from it.
    module: torch.nn.Module | None = None
    # The files of the converted model, if PyTorch does not run it. Their size counts as the model's.
    files: tuple[Path, ...] = ()
    # It has threads or CUDA streams of its own, which the rounds must allow for.
    has_own_threads = False
    # Python launches its kernels one by one, so a CUDA graph could still help.
    launches_from_python = False
    # Its kernels do less work on zeros.
    skips_zeros = False
    # Those of BATCH and LENGTH along which its sessions take other sizes than the workload's. Real lengths need LENGTH.
    free_axes: frozenset[str] = frozenset()

    @abstractmethod
    def session(self) -> Session:
        """Return a new way to call the engine, which shares no input or output buffer with any other.

        Its calls return outputs that are nested as the model's are.
        """

    def peak_bytes(self) -> int | None:
        """Return the memory that the loaded model and one call take.

        With None, the memory is measured on `module`, or not at all if there is no module.
        """
        return None
