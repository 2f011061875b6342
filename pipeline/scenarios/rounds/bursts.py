"""Throughput where calls overlap, which is a figure apart from latency: on an accelerator, or in several streams."""

import math
from functools import partial

from pipeline.measure.clocks import Call, Clock, back_to_back_ms
from pipeline.measure.streams import AtOnce

# A burst on one stream lasts about this long.
BURST_MS = 25.0
# Streams start and end a burst apart from each other, which a longer one hides.
STREAMS_BURST_MS = 150.0


def burst_ms(call: Call, clock: Clock, latency_ms: float) -> float:
    """Return the time per call in one burst of back-to-back calls."""
    if isinstance(call, AtOnce):
        calls_per_stream = max(math.ceil(STREAMS_BURST_MS / latency_ms), 2)
        total = len(call.calls) * calls_per_stream
        return back_to_back_ms(clock, partial(call.back_to_back, total), 1) / total
    calls = max(math.ceil(BURST_MS / latency_ms), 2)
    return back_to_back_ms(clock, call, calls)
