"""An accelerator's throughput, which is a figure apart from latency, since it overlaps calls."""

import math

from pipeline.timing.clocks import Clock, back_to_back_ms
from pipeline.workload import Workload

BURSTS = 6
BURST_MS = 50.0


def bursts_ms(workload: Workload, clock: Clock, latency_ms: float) -> list[float]:
    """The time per call in each of several bursts of back-to-back calls."""
    calls = max(math.ceil(BURST_MS / latency_ms), 2)
    with workload.active():
        session = workload.session()
        return [back_to_back_ms(clock, session(workload.inputs_of_round(n + 1)), calls) for n in range(BURSTS)]
