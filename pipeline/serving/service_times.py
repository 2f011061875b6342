"""How fast a model server is when it never waits for a request. Measuring that also warms it up."""

import random
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from pipeline.results.interval import Interval
from pipeline.serving.model_server import ModelServer
from pipeline.stats.location import BLOCKS, rate_interval

# An engine prepares itself for each new shape. Past this many batch sizes, they are met as they come.
MOST_SIZES_WARMED = 32


@dataclass(frozen=True)
class ServiceTimes:
    """With every stream busy."""

    single_ms: float  # the mean, for a batch of one
    full_ms: float  # and for the largest
    largest_batch: int
    streams: int
    capacity: Interval  # requests per second, in full batches

    def of_batch_ms(self, size: int) -> float:
        """On the line between the two that were measured."""
        return float(np.interp(size, [1, self.largest_batch], [self.single_ms, self.full_ms]))

    def likely_max_rate(self, limit_ms: float) -> float | None:
        """Where to begin the search; None if a lone request takes longer than the limit."""
        if self.single_ms >= limit_ms:
            return None
        # A request waits for the batch that is running, and then for its own.
        sizes = np.unique(np.geomspace(1, self.largest_batch, 64).astype(int))
        size = max((int(n) for n in sizes if 3 * self.of_batch_ms(n) <= limit_ms), default=1)
        request_ms = self.of_batch_ms(size) / size / self.streams
        # In an M/D/1 queue at a high load, a wait beyond t has a chance of about exp(-2t(1/load - 1)/request).
        load = 1 / (1 + np.log(100) / 2 * request_ms / (limit_ms - self.of_batch_ms(size)))
        return float(min(load * 1000 / request_ms, 0.9 * self.capacity.estimate))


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

    sizes = sorted({*range(1, min(largest, MOST_SIZES_WARMED) + 1), largest})
    for stream in range(streams):  # one after another, since what an engine prepares is for all of its streams
        for size in sizes if stream == 0 else {1, largest}:
            call_ms(stream, size)
    server.streams.each(lambda stream: [call_ms(stream, size) for size in (1, largest)])
    full = busy_ms(largest)
    single = busy_ms(1) if largest > 1 else full
    return ServiceTimes(
        float(np.mean(single)), float(np.mean(full)), largest, streams, rate_interval(full, largest * streams)
    )
