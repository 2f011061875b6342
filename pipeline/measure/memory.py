"""The peak memory of one workload alone, although others live in the same process."""

import gc
import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import accumulate
from typing import Any

import psutil
import torch

from pipeline.measure.machine.allocator import release_freed_memory
from pipeline.models.layers import BYTES_PER_MB, size_bytes
from pipeline.workload import Workload
from pipeline.workload.tensors import Inputs, tensors_in

# Memory is looked at this often while a call runs.
SAMPLING_SECONDS = 0.005
# These are raised when a version of torch has changed its private profiler.
_CHANGED_API = (ImportError, AttributeError, TypeError, RuntimeError)


def peak_memory(workload: Workload) -> tuple[float | None, Any]:
    """Return the workload's peak memory in megabytes, or None if it is unknown, and the outputs of one call.

    Unless the engine reports its own peak, it is the weights and inputs plus the most that a call in each stream
    allocates.
    """
    module = workload.module
    measure = {"cpu": _peak_allocated_on_cpu, "cuda": _peak_allocated_on_cuda}.get(workload.device.type)
    with workload.active():
        peak = workload.engine.peak_bytes() if workload.engine else None
        if peak is None and module is not None and measure:
            allocated, outputs = measure(workload.bind(), workload.device)
            if allocated is not None:
                peak = held_bytes(module, workload.inputs) + workload.streams * allocated
        else:
            outputs = workload.bind()()
    peak_mb = None if peak is None else peak / BYTES_PER_MB
    return peak_mb, outputs


def held_bytes(model: torch.nn.Module, inputs: Inputs) -> int:
    """Return the bytes that the model's weights and buffers and its inputs take."""
    return size_bytes([*model.parameters(), *model.buffers(), *tensors_in(inputs)])


def footprint_bytes(load: Callable[[], list[Callable[[], Any]]], device: torch.device) -> int | None:
    """Return the bytes that a second copy of an engine takes, or None if memory use did not grow.

    `load` builds the copy and returns a call for each stream. Engines keep their peak in an arena, so it is still held
    after the calls.
    """
    before = _settled_bytes(device)
    calls = load()
    with ThreadPoolExecutor(len(calls)) as threads:
        for _ in range(2):  # ONNX Runtime plans its memory on the first call.
            list(threads.map(operator.call, calls))
    growth = _settled_bytes(device) - before
    return growth if growth > 0 else None


def peak_growth_bytes(load: Callable[[], Callable[[], Any]], device: torch.device) -> int | None:
    """Return the most memory that a second copy of an engine takes during a call, or None if none was seen.

    It is for an engine that frees its cache of keys and values when the call ends, so it looks while the call runs.
    """
    before = _settled_bytes(device)
    call = load()
    peak = _settled_bytes(device)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(call)
        while wait([running], SAMPLING_SECONDS).not_done:
            peak = max(peak, _used_bytes(device))
        running.result()
    growth = max(peak, _used_bytes(device)) - before
    return growth if growth > 0 else None


def _settled_bytes(device: torch.device) -> int:
    """Return `_used_bytes` once all that is free has been given back."""
    gc.collect()
    release_freed_memory()
    return _used_bytes(device)


def _used_bytes(device: torch.device) -> int:
    """Return a number that grows with the memory in use. For a GPU, that is the free memory with its sign turned."""
    return -torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.Process().memory_info().rss


def _peak_allocated_on_cuda(call: Callable[[], Any], device: torch.device) -> tuple[int | None, Any]:
    """Return the most bytes that the call had allocated at once, and its outputs."""
    torch.cuda.synchronize(device)
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    outputs = call()
    torch.cuda.synchronize(device)
    return torch.cuda.max_memory_allocated(device) - before, outputs


def _peak_allocated_on_cpu(call: Callable[[], Any], device: torch.device) -> tuple[int | None, Any]:
    """Return the most bytes that the call had allocated at once, or None if that is unknown, and its outputs."""
    # The resident size says little once the allocator keeps freed memory, so follow PyTorch's own allocations.
    # The public profiler would start Kineto, which calls into CUDA. The legacy one is private, so a version of
    # torch that has changed it must cost this figure, and not the job.
    try:
        from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig

        stop: Any = torch.autograd._disable_profiler_legacy
        config = ProfilerConfig(ProfilerState.CPU, False, True, False, False, False, _ExperimentalConfig())
        torch.autograd._enable_profiler_legacy(config)
    except _CHANGED_API:
        return None, call()
    try:
        outputs = call()
    finally:
        threads = stop()
    try:
        events = []
        for thread in threads:
            events += [event for event in thread if event.kind() == "memory_alloc"]
        events.sort(key=lambda event: event.start_us())
        return max(accumulate((event.cpu_memory_usage() for event in events), initial=0)), outputs
    except _CHANGED_API:
        return None, outputs
