"""How fast a model server is when it never waits for a request. Measuring that also warms it up."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from time import perf_counter

from pipeline.core.results.interval import Interval
from pipeline.core.stats.location import BLOCKS, rate_interval
from pipeline.scenarios.server.model_server import ModelServer

# An engine prepares itself for each new shape. Past this many batch sizes, they are met as they come.
MOST_SIZES_WARMED = 32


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

    @property
    def unbatched_capacity(self) -> float:
        """Requests per second, were each to be called alone."""
        return 1000 * self.streams / self.single_ms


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
