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
    """The times of a server's calls while every stream is busy."""

    # These are the times of batches of one.
    singles_ms: Sequence[float]
    # These are the times of batches of the largest size.
    fulls_ms: Sequence[float]
    largest_batch: int
    streams: int
    # The server answers this many requests per second in full batches.
    capacity: Interval

    @property
    def single_ms(self) -> float:
        return fmean(self.singles_ms)

    @property
    def unbatched_capacity(self) -> float:
        """Requests per second, were each to be called alone."""
        return 1000 * self.streams / self.single_ms


def service_times(server: ModelServer, seconds: float) -> ServiceTimes:
    """Warm the server up, then time full batches and batches of one for `seconds` each."""
    largest = server.largest_batch
    streams = len(server.streams.sessions)
    rng = random.Random(0)

    def call_ms(stream: int, size: int) -> float:
        indices = rng.choices(range(server.sample_count), k=size)
        start = perf_counter()
        server.answer(stream, indices)
        return 1000 * (perf_counter() - start)

    def busy_ms(size: int) -> list[float]:
        end = perf_counter() + seconds
        times: list[float] = []

        def keep_calling(stream: int) -> None:
            while perf_counter() < end or len(times) < BLOCKS:
                times.append(call_ms(stream, size))

        server.streams.each(keep_calling)
        return times

    # Where lengths vary, nearly every batch has a new shape anyway.
    most_sizes = 2 if server.lengths_vary else MOST_SIZES_WARMED
    sizes = sorted({*range(1, min(largest, most_sizes) + 1), largest})
    # The streams go one after another, since what an engine prepares is for all of them.
    for stream in range(streams):
        for size in sizes if stream == 0 else {1, largest}:
            call_ms(stream, size)
    server.streams.each(lambda stream: [call_ms(stream, size) for size in (1, largest)])
    full = busy_ms(largest)
    single = busy_ms(1) if largest > 1 else full
    return ServiceTimes(single, full, largest, streams, rate_interval(full, largest * streams))
