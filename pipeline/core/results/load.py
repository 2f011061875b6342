"""What a model did under arriving load. docs/server.md gives the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.core.results.interval import Interval

# Other work that takes more of the CPU than this has disturbed a run.
OTHERS_CPU_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class LoadRun:
    """Poisson arrivals at one rate. An overloaded run was cut short, so its latencies are lower bounds."""

    rate: float
    requests: int
    latency_mean_ms: float
    latency_p50_ms: float
    latency_p99_ms: float
    # The lowest limit for which LoadGen's test would pass; None with too few requests.
    p99_bound_ms: float | None
    mean_batch: float
    valid: bool
    overloaded: bool = False
    others_cpu_share: float | None = None
    limit_ms: float | None = None  # that it ran under, and that says how long a queue would cut it short

    @property
    def is_disturbed(self) -> bool:
        return (self.others_cpu_share or 0) > OTHERS_CPU_SHARE

    def holds(self, limit_ms: float | None) -> bool:
        """Whether it kept up, and is 99% sure that 99% of requests finish within the limit."""
        return not self.overloaded and self.p99_bound_ms is not None and self.p99_bound_ms <= (limit_ms or math.inf)


@dataclass(frozen=True)
class Serving:
    """The runs of one configuration. A rate that holds is taken to vouch for all lower ones."""

    capacity: Interval  # requests per second, with every stream always on a full batch
    runs: Sequence[LoadRun]

    def first_miss(self, limit_ms: float | None) -> LoadRun | None:
        """The run at the lowest rate that did not hold, above those that did."""
        highest = max((run.rate for run in self.held(limit_ms)), default=0)
        misses = (run for run in self._telling(limit_ms) if run.rate > highest and not run.holds(limit_ms))
        return min(misses, key=lambda run: run.rate, default=None)

    def held(self, limit_ms: float | None) -> list[LoadRun]:
        """The runs that held, by rising rate, below any that failed. One that is only too short to be sure has not."""
        runs = self._telling(limit_ms)
        failed = (run.rate for run in runs if run.overloaded or run.latency_p99_ms > (limit_ms or math.inf))
        ceiling = min(failed, default=math.inf)
        return sorted((run for run in runs if run.rate < ceiling and run.holds(limit_ms)), key=lambda run: run.rate)

    def is_past_capacity(self, run: LoadRun) -> bool:
        """Whether it was cut short for a queue that could only grow, and not for one too long for its limit."""
        return run.overloaded and (run.limit_ms is None or run.rate > self.capacity.estimate)

    def _telling(self, limit_ms: float | None) -> list[LoadRun]:
        """A run that a tighter limit cut short says nothing of this one, unless it passed this one too."""
        return [
            run
            for run in self.runs
            if not run.overloaded
            or self.is_past_capacity(run)
            or (limit_ms or math.inf) <= max(run.limit_ms or 0, run.latency_p99_ms)
        ]

    def vouching_for(self, rate: float, limit_ms: float | None) -> LoadRun | None:
        """The nearest run that held at this rate or a higher one."""
        return next((run for run in self.held(limit_ms) if run.rate >= rate), None)

    def max_rate(self, limit_ms: float | None) -> Interval | None:
        """The highest rate that held. Its interval reaches to the lowest that did not, or else to the capacity.

        Both ends are widened by the chance in one run's arrivals, and by how much the capacity wandered.
        """
        if not (held := self.held(limit_ms)):
            return None
        best, miss = held[-1], self.first_miss(limit_ms)
        error = math.hypot(2 / math.sqrt(best.requests), math.log(self.capacity.high / self.capacity.low) / 2)
        ceiling = max(min(miss.rate if miss else math.inf, self.capacity.estimate), best.rate)
        return Interval(best.rate, best.rate / math.exp(error), ceiling * math.exp(error))
