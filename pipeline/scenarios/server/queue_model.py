"""A simulated queue of measured service times. A short run can hold a higher rate by luck, and a service cannot."""

import heapq
import math
import random
from bisect import bisect_left, bisect_right
from itertools import accumulate

from pipeline.scenarios.server.service_times import ServiceTimes

SIMULATED_REQUESTS = 5000
# To be sure of the 99th percentile from a short run, LoadGen allows about this share of late requests.
LATE_SHARE = 0.003
# The rate is found to within this ratio, between this share of the capacity and all of it.
PRECISION, LEAST_SHARE = 1.02, 1 / 64
# Below this use of the streams requests hardly wait, so a lower rate would only make the run longer.
LEAST_UTILISATION = 0.1


def likely_max_rate(times: ServiceTimes, limit_ms: float) -> float | None:
    """At which a long queue of such calls would hold the limit; None if a lone request takes longer."""
    if times.single_ms >= limit_ms:
        return None
    low, high = LEAST_SHARE * times.capacity.estimate, times.capacity.estimate
    while high > PRECISION * low:
        rate = math.sqrt(low * high)
        low, high = (rate, high) if _late_share(times, rate, limit_ms) <= LATE_SHARE else (low, rate)
    return max(low, LEAST_UTILISATION * times.unbatched_capacity)


def _late_share(times: ServiceTimes, rate: float, limit_ms: float) -> float:
    """With calls as slow as the capacity's interval allows, and sizes between the two on a line."""
    rng, slowness = random.Random(0), times.capacity.estimate / times.capacity.low
    arrivals = list(accumulate(rng.expovariate(rate / 1000) for _ in range(SIMULATED_REQUESTS)))
    free_at, first, late = [0.0] * times.streams, 0, 0
    while first < len(arrivals):
        start = max(free_at[0], arrivals[first])
        last = min(bisect_right(arrivals, start), first + times.largest_batch)
        fullness = (last - first - 1) / max(times.largest_batch - 1, 1)
        end = start + slowness * ((1 - fullness) * rng.choice(times.singles_ms) + fullness * rng.choice(times.fulls_ms))
        heapq.heapreplace(free_at, end)
        late, first = late + bisect_left(arrivals, end - limit_ms, first, last) - first, last
    return late / len(arrivals)
