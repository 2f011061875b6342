"""The peak memory of one workload alone, although others live in the same process."""

from itertools import accumulate
from typing import Any

import torch

from pipeline.measure.weights import BYTES_PER_MB, size_bytes
from pipeline.workload import Workload, tensors_in


def peak_memory(workload: Workload) -> tuple[float | None, Any]:
    """Megabytes of weights and inputs plus the most that one call allocates; and that call's outputs."""
    held = size_bytes([*workload.model.parameters(), *workload.model.buffers(), *tensors_in(workload.inputs)])
    with workload.active():
        if workload.device.type == "cpu":
            allocated, outputs = _on_cpu(workload)
        elif workload.device.type == "cuda":
            allocated, outputs = _on_cuda(workload)
        else:
            return None, workload.bind()()
    return (held + allocated) / BYTES_PER_MB, outputs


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
