"""Figures that only an accelerator has: transfer time and energy."""

import math
from dataclasses import dataclass
from statistics import median

from pipeline.machine.nvml import Gpu, GpuState
from pipeline.tensors import to_device
from pipeline.timing.clocks import SynchronizedClock, back_to_back_ms
from pipeline.workload import CPU, Workload

TRANSFERS = 9
# NVML's energy counter moves every 20 to 100 ms, so a shorter load would be mostly rounding.
LOAD_MS = 1500.0


def transfer_ms(workload: Workload) -> float:
    """One batch from pageable host memory to the device."""
    on_host, clock = to_device(workload.inputs, CPU), SynchronizedClock(workload.device)
    return median(clock.time_ms(lambda: to_device(on_host, workload.device)) for _ in range(TRANSFERS))


@dataclass(frozen=True)
class Load:
    """What NVML read while the GPU was kept busy."""

    state: GpuState
    energy_per_sample_mj: float | None


def under_load(workload: Workload, gpu: Gpu, call_ms: float) -> Load:
    """Keep the GPU busy, and read its state before it has had time to recover."""
    clock, calls = SynchronizedClock(workload.device), math.ceil(LOAD_MS / call_ms)
    with workload.active():
        call = workload.bind()
        clock.synchronize()
        before = gpu.energy_mj()
        back_to_back_ms(clock, call, calls)
        after, state = gpu.energy_mj(), gpu.state()
    if before is None or after is None or after <= before:
        return Load(state, None)
    return Load(state, (after - before) / (calls * workload.batch_size))
