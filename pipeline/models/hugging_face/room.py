"""Refusing a model that cannot fit in memory, before its weights are fetched."""

import copy
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from pipeline.core.errors import UserError

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def memory_bytes() -> int:
    """Return the memory that this process may use at most: the machine's, or less in a container."""
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return min(limits)


def check_weights_fit(model_class: Any, config: Any, dtype: Any, name: str) -> None:
    """Raise UserError if the weights that the config describes need more memory than this machine has."""
    parameters = 0
    # A model that cannot be built without its weights is left for loading to judge.
    with suppress(Exception), torch.device("meta"):
        build = getattr(model_class, "from_config", model_class)
        parameters = sum(parameter.numel() for parameter in build(copy.deepcopy(config)).parameters())
    if dtype == "auto":
        dtype = config.dtype or torch.float32
    dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    needed = parameters * dtype.itemsize
    memory = memory_bytes()
    if needed <= memory:
        return
    fix = "Use a smaller model, or a machine with more memory."
    if 2 * parameters <= memory:
        fix = f"With +model_args.dtype=bfloat16 they take {2 * parameters / 1e9:,.1f} GB."
    raise UserError(
        f"model={name} has {parameters / 1e9:,.1f} billion parameters, which take {needed / 1e9:,.1f} GB in "
        f"{str(dtype).removeprefix('torch.')}, and this machine has {memory / 1e9:,.1f} GB of memory. {fix}"
    )
