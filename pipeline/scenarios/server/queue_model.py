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
# The rate is found to within this ratio.
PRECISION = 1.02
# The search runs between this share of the capacity and all of it.
LEAST_SHARE = 1 / 64
# Below this use of the streams requests hardly wait, so a lower rate would only make the run longer.
LEAST_UTILISATION = 0.1


def likely_max_rate(times: ServiceTimes, limit_ms: float) -> float | None:
    """Return the highest rate at which a long queue would hold the limit, or None if a lone request misses it."""
    if times.single_ms >= limit_ms:
        return None
    low = LEAST_SHARE * times.capacity.estimate
    high = times.capacity.estimate
    while high > PRECISION * low:
        rate = math.sqrt(low * high)
        if _late_share(times, rate, limit_ms) <= LATE_SHARE:
            low = rate
        else:
            high = rate
    return max(low, LEAST_UTILISATION * times.unbatched_capacity)


def _late_share(times: ServiceTimes, rate: float, limit_ms: float) -> float:
    """Return the share of simulated requests that miss the limit at this rate.

    Calls are as slow as the capacity's interval allows. A batch's time is interpolated between that of a single request
    and that of a full batch.
    """
    rng = random.Random(0)
    slowness = times.capacity.estimate / times.capacity.low
    arrivals = list(accumulate(rng.expovariate(rate / 1000) for _ in range(SIMULATED_REQUESTS)))
    # This is a heap of the times at which the streams become free.
    free_at = [0.0] * times.streams
    late = 0
    # Each pass serves one batch, which is the requests in arrivals[first:last].
    first = 0
    while first < len(arrivals):
        start = max(free_at[0], arrivals[first])
        last = min(bisect_right(arrivals, start), first + times.largest_batch)
        fullness = (last - first - 1) / max(times.largest_batch - 1, 1)
        single_ms = rng.choice(times.singles_ms)
        full_ms = rng.choice(times.fulls_ms)
        end = start + slowness * ((1 - fullness) * single_ms + fullness * full_ms)
        heapq.heapreplace(free_at, end)
        late += bisect_left(arrivals, end - limit_ms, first, last) - first
        first = last
    return late / len(arrivals)
