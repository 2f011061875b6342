"""How fast a model server is when it never waits for a request. Measuring that also warms it up."""

import heapq
import math
import random
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean
from time import perf_counter

from pipeline.results.interval import Interval
from pipeline.serving.model_server import ModelServer
from pipeline.stats.location import BLOCKS, rate_interval

# An engine prepares itself for each new shape. Past this many batch sizes, they are met as they come.
MOST_SIZES_WARMED = 32
SIMULATED_REQUESTS = 5000
# To be sure of the 99th percentile from a short run, LoadGen allows about this share of late requests.
LATE_SHARE = 0.003


@dataclass(frozen=True)
class ServiceTimes:
    """Of calls with every stream busy."""

    singles_ms: Sequence[float]  # for batches of one
    fulls_ms: Sequence[float]  # and for the largest
    largest_batch: int
    streams: int
    capacity: Interval  # requests per second, in full batches

    @property
    def single_ms(self) -> float:
        return fmean(self.singles_ms)

    def likely_max_rate(self, limit_ms: float) -> float | None:
        """At which a long queue of such calls would hold the limit; None if a lone request takes longer.

        A short run that starts from an empty queue can hold a higher rate by luck, and a service cannot.
        """
        if self.single_ms >= limit_ms:
            return None
        low, high = self.capacity.estimate / 64, self.capacity.estimate
        while high > 1.02 * low:
            rate = math.sqrt(low * high)
            low, high = (rate, high) if self._late_share(rate, limit_ms) <= LATE_SHARE else (low, rate)
        return max(low, 100 * self.streams / self.single_ms)

    def _late_share(self, rate: float, limit_ms: float) -> float:
        """With calls as slow as the capacity's interval allows, and sizes between the two on a line."""
        rng, slowness = random.Random(0), self.capacity.estimate / self.capacity.low
        arrivals = list(accumulate(rng.expovariate(rate / 1000) for _ in range(SIMULATED_REQUESTS)))
        free_at, first, late = [0.0] * self.streams, 0, 0
        while first < len(arrivals):
            start = max(free_at[0], arrivals[first])
            last = min(bisect_right(arrivals, start), first + self.largest_batch)
            fullness = (last - first - 1) / max(self.largest_batch - 1, 1)
            end = start + slowness * (
                (1 - fullness) * rng.choice(self.singles_ms) + fullness * rng.choice(self.fulls_ms)
            )
            heapq.heapreplace(free_at, end)
            late, first = late + bisect_left(arrivals, end - limit_ms, first, last) - first, last
        return late / len(arrivals)


def service_times(server: ModelServer, seconds: float) -> ServiceTimes:
    """Each of its two sizes is timed for `seconds`."""
    largest, streams = server.largest_batch, len(server.streams.sessions)
    rng = random.Random(0)

    def call_ms(stream: int, size: int) -> float:
        indices, start = rng.choices(range(server.sample_count), k=size), perf_counter()
        server.answer(stream, indices)
        return 1000 * (perf_counter() - start)

    def busy_ms(size: int) -> list[float]:
        end, times = perf_counter() + seconds, list[float]()

        def keep_calling(stream: int) -> None:
            while perf_counter() < end or len(times) < BLOCKS:
                times.append(call_ms(stream, size))

        server.streams.each(keep_calling)
        return times

    # Where lengths vary, nearly every batch has a new shape anyway.
    sizes = sorted({*range(1, min(largest, 2 if server.lengths_vary else MOST_SIZES_WARMED) + 1), largest})
    for stream in range(streams):  # one after another, since what an engine prepares is for all of its streams
        for size in sizes if stream == 0 else {1, largest}:
            call_ms(stream, size)
    server.streams.each(lambda stream: [call_ms(stream, size) for size in (1, largest)])
    full = busy_ms(largest)
    single = busy_ms(1) if largest > 1 else full
    return ServiceTimes(single, full, largest, streams, rate_interval(full, largest * streams))
