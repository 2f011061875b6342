"""What the operating system can tell about a measurement: page faults, and other work on our cores."""

import os
import sys
from dataclasses import dataclass
from time import perf_counter, process_time

import psutil

# The kernel counts in ticks of 10 ms, so a shorter span says nothing.
MIN_SPAN_S = 0.5


def page_faults() -> int:
    """Return how many page faults this process has taken so far."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().num_page_faults
    import resource

    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def usable_cores() -> set[int]:
    """Return the numbers of the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


@dataclass(frozen=True)
class CpuUse:
    """The wall clock, this process's CPU time and the busy time of its cores at one moment, in seconds."""

    wall_s: float
    own_s: float
    busy_s: float

    @classmethod
    def now(cls) -> "CpuUse":
        cores = usable_cores()
        # Steal is time that the hypervisor gave to another guest.
        kinds = ("user", "nice", "system", "irq", "softirq", "steal")
        times = [core for index, core in enumerate(psutil.cpu_times(percpu=True)) if index in cores]
        wall_s = perf_counter()
        own_s = process_time()
        busy_s = sum(getattr(core_times, kind, 0) for core_times in times for kind in kinds)
        return cls(wall_s, own_s, busy_s)

    @property
    def age_s(self) -> float:
        return perf_counter() - self.wall_s

    def others_s_since(self, earlier: "CpuUse") -> float:
        """Return the CPU seconds on our cores that went to other processes or guests."""
        return (self.busy_s - earlier.busy_s) - (self.own_s - earlier.own_s)

    def others_share_since(self, earlier: "CpuUse") -> float | None:
        """Return the share of our cores' time that went to other processes or guests, or None for too short a span."""
        span_s = self.wall_s - earlier.wall_s
        if span_s < MIN_SPAN_S:
            return None
        return max(self.others_s_since(earlier) / span_s / len(usable_cores()), 0.0)
