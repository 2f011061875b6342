"""The peak memory of one workload alone, although others live in the same process."""

import gc
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import psutil
import torch

from pipeline.machine.allocator import release_freed_memory
from pipeline.models.layers import BYTES_PER_MB, size_bytes
from pipeline.workload import Inputs, Workload, tensors_in


def peak_memory(workload: Workload) -> tuple[float | None, Any]:
    """Megabytes of weights and inputs plus the most that one call allocates; and that call's outputs."""
    engine = workload.engine
    held = held_bytes(engine.module if engine and engine.module else workload.model, workload.inputs)
    with workload.active():
        if engine and engine.peak_bytes:
            peak = engine.peak_bytes()
            return None if peak is None else peak / BYTES_PER_MB, workload.bind()()
        if workload.device.type == "cpu":
            allocated, outputs = _on_cpu(workload)
        elif workload.device.type == "cuda":
            allocated, outputs = _on_cuda(workload)
        else:
            return None, workload.bind()()
    return (held + allocated) / BYTES_PER_MB, outputs


def held_bytes(model: torch.nn.Module, inputs: Inputs) -> int:
    return size_bytes([*model.parameters(), *model.buffers(), *tensors_in(inputs)])


def footprint_bytes(load: Callable[[], Callable[[], Any]], device: torch.device) -> int | None:
    """What loading and calling a second copy of an engine takes. Engines keep their peak in an arena."""

    def used() -> int:
        gc.collect()
        if device.type == "cuda":
            return -torch.cuda.mem_get_info(device)[0]
        release_freed_memory()
        return psutil.Process().memory_info().rss

    before = used()
    call = load()
    for _ in range(2):  # ONNX Runtime plans its memory on the first call
        call()
    growth = used() - before
    return growth if growth > 0 else None


def _on_cuda(workload: Workload) -> tuple[int, Any]:
    device = workload.device
    torch.cuda.synchronize(device)
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    outputs = workload.bind()()
    torch.cuda.synchronize(device)
    return torch.cuda.max_memory_allocated(device) - before, outputs


def _on_cpu(workload: Workload) -> tuple[int, Any]:
    # The resident size says little once the allocator keeps freed memory, so follow PyTorch's own
    # allocations. The legacy profiler does that without Kineto, which would call into CUDA.
    from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig

    config = ProfilerConfig(ProfilerState.CPU, False, True, False, False, False, _ExperimentalConfig())
    torch.autograd._enable_profiler_legacy(config)
    try:
        outputs = workload.bind()()
    finally:
        threads: Any = torch.autograd._disable_profiler_legacy()
    events = [event for thread in threads for event in thread if event.kind() == "memory_alloc"]
    events.sort(key=lambda event: event.start_us())
    return max(accumulate((event.cpu_memory_usage() for event in events), initial=0)), outputs
