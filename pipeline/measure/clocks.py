"""Ways to time one call on an idle device."""

from collections.abc import Callable
from functools import partial
from time import perf_counter_ns
from typing import Any, Protocol

import torch

Call = Callable[[], Any]
NS_PER_MS = 1e6


class Clock(Protocol):
    """A timer of one call, in milliseconds, up to the end of its work on the device."""

    name: str

    def time_ms(self, call: Call) -> float: ...

    def synchronize(self) -> None:
        """Wait until the device has finished all that it was given."""


class HostClock:
    """The clock for a CPU, where a call has finished when it returns."""

    name = "host"

    def time_ms(self, call: Call) -> float:
        start = perf_counter_ns()
        call()
        return (perf_counter_ns() - start) / NS_PER_MS

    def synchronize(self) -> None:
        return None


class SynchronizedClock:
    """The host's clock between two synchronizes, for accelerators without CUDA and engines with their own streams."""

    name = "synchronized_host"

    def __init__(self, device: torch.device, before: Call | None = None) -> None:
        self._before = before
        # torch.mps.synchronize takes no device, so only CUDA goes by its own module.
        module = torch.cuda if device.type == "cuda" else torch.accelerator
        self._wait = partial(module.synchronize, device)

    def time_ms(self, call: Call) -> float:
        if self._before:
            self._before()
        self._wait()
        start = perf_counter_ns()
        call()
        self._wait()
        return (perf_counter_ns() - start) / NS_PER_MS

    def synchronize(self) -> None:
        self._wait()


class CudaEventClock:
    """A clock of two CUDA events around the call. Every step names the device, since the current one may be another."""

    name = "cuda_events"

    def __init__(self, device: torch.device, before: Call | None = None) -> None:
        self._device = device
        self._before = before
        self._start = torch.cuda.Event(enable_timing=True)
        self._end = torch.cuda.Event(enable_timing=True)
        # CUDA creates an event when it is first recorded, which must not happen inside a timed pair.
        for event in (self._start, self._end):
            event.record(torch.cuda.current_stream(device))

    def time_ms(self, call: Call) -> float:
        stream = torch.cuda.current_stream(self._device)
        if self._before:
            self._before()
        self.synchronize()
        self._start.record(stream)
        call()
        self._end.record(stream)
        self._end.synchronize()
        return float(self._start.elapsed_time(self._end))

    def synchronize(self) -> None:
        torch.cuda.synchronize(self._device)


def clock_for(device: torch.device, *, own_streams: bool = False, cold_cache: bool = False) -> Clock:
    """Return the device's clock. Set `own_streams` for work that CUDA events on torch's stream would miss."""
    if device.type == "cpu":
        return HostClock()
    before = _l2_flush(device) if cold_cache else None
    if device.type == "cuda" and not own_streams:
        return CudaEventClock(device, before)
    return SynchronizedClock(device, before)


def _l2_flush(device: torch.device) -> Call:
    """Return a call that empties the GPU's L2 cache by writing to a large buffer."""
    # The buffer is twice the cache's size, since the replacement policy is not strictly oldest first.
    size = 2 * torch.cuda.get_device_properties(device).L2_cache_size
    return torch.empty(size, dtype=torch.int8, device=device).zero_


def back_to_back_ms(clock: Clock, call: Call, calls: int) -> float:
    """Return the time per call when calls follow each other, with one synchronize at the end."""
    clock.synchronize()
    start = perf_counter_ns()
    for _ in range(calls):
        call()
    clock.synchronize()
    return (perf_counter_ns() - start) / NS_PER_MS / calls
