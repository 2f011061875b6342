"""Figures that only an accelerator has: transfers, and its speed, clocks and energy under lasting load."""

import math
from dataclasses import dataclass
from statistics import median

from pipeline.measure.clocks import SynchronizedClock, back_to_back_ms
from pipeline.measure.machine.nvml import Gpu, GpuState
from pipeline.measure.streams import Streams
from pipeline.workload import CPU, Workload
from pipeline.workload.tensors import tensors_in, to_device

# Each transfer figure is the median of this many timings.
TRANSFERS = 15
# NVML's energy counter moves every 20 to 100 ms, so a shorter load would be mostly rounding.
LOAD_MS = 1500.0
_READINGS = ("clock_mhz", "max_clock_mhz", "power_w", "temperature_c")


def transfer_figures(workload: Workload) -> dict[str, float]:
    """Return the time to copy a batch from pageable host memory to the device, and the latency with transfers.

    That latency covers the copy, the call, and copying its outputs back.
    """
    device = workload.device
    on_host = to_device(workload.inputs, CPU)
    clock = SynchronizedClock(device)
    with workload.active():
        session = workload.session()

        def copy_inputs() -> object:
            return to_device(on_host, device)

        def call_with_transfers() -> object:
            outputs = session(to_device(on_host, device))()
            return to_device(tuple(tensors_in(outputs)), CPU)

        calls = {"transfer_ms": copy_inputs, "latency_with_transfers_ms": call_with_transfers}
        return {name: median(clock.time_ms(call) for _ in range(TRANSFERS)) for name, call in calls.items()}


@dataclass(frozen=True)
class Load:
    """What was read while the device was kept busy. The state is None where NVML does not know the device."""

    figures: dict[str, float]
    state: GpuState | None

    @property
    def facts(self) -> dict[str, str]:
        """What NVML names as limiting the clocks, if anything does."""
        reasons = self.state.throttled_by if self.state else ()
        return {"gpu.held_down_by": ", ".join(reasons)} if reasons else {}


def under_load(workload: Workload, gpu: Gpu | None, call_ms: float) -> Load:
    """Keep the device busy, and read its state before it has had time to recover."""
    clock = SynchronizedClock(workload.device)
    calls = math.ceil(LOAD_MS / call_ms / workload.streams)
    with workload.active():
        streams = Streams(workload)
        bound = [session(workload.inputs) for session in streams.sessions]

        def keep_calling(stream: int, times: int = calls) -> None:
            for _ in range(times):
                bound[stream]()

        # A new session may capture its graph in its first calls, which must not be timed.
        streams.each(lambda stream: keep_calling(stream, 2))
        clock.synchronize()
        energy_before = gpu.energy_mj() if gpu else None
        total_ms = back_to_back_ms(clock, lambda: streams.each(keep_calling), 1)
        energy_after = gpu.energy_mj() if gpu else None
        state = gpu.state() if gpu else None
    samples = calls * workload.streams * workload.batch_size
    figures = {f"gpu.{name}": getattr(state, name, None) for name in _READINGS}
    figures["sustained_throughput"] = 1000 * samples / total_ms
    if energy_before is not None and energy_after is not None and energy_after > energy_before:
        figures["energy_per_sample_mj"] = (energy_after - energy_before) / samples
    return Load({name: value for name, value in figures.items() if value is not None}, state)
