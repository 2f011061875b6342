"""What a model did under arriving load. docs/server.md gives the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.core.results.interval import Interval

# Other work that takes more of the CPU than this has disturbed a run.
OTHERS_CPU_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class LoadRun:
    """One run with Poisson arrivals at one rate. An overloaded run was cut short, so its latencies are lower bounds."""

    rate: float
    requests: int
    latency_mean_ms: float
    latency_p50_ms: float
    latency_p99_ms: float
    # This is the lowest limit for which LoadGen's test would pass, or None if there were too few requests.
    p99_bound_ms: float | None
    mean_batch: float
    valid: bool
    overloaded: bool = False
    others_cpu_share: float | None = None
    # The run had this latency limit, which decides how long a queue must be to cut it short.
    limit_ms: float | None = None

    @property
    def is_disturbed(self) -> bool:
        """Whether other work took too much of the CPU during the run."""
        return (self.others_cpu_share or 0) > OTHERS_CPU_SHARE

    def holds(self, limit_ms: float | None) -> bool:
        """Return whether the run kept up, and makes it 99% sure that 99% of requests finish within the limit."""
        return not self.overloaded and self.p99_bound_ms is not None and self.p99_bound_ms <= (limit_ms or math.inf)


@dataclass(frozen=True)
class Serving:
    """The runs of one configuration. A rate that holds is taken to vouch for all lower ones."""

    # These are the requests per second when every stream always has a full batch.
    capacity: Interval
    runs: Sequence[LoadRun]

    def first_miss(self, limit_ms: float | None) -> LoadRun | None:
        """Return the lowest-rate run that did not hold among those above every run that did, or None."""
        highest = max((run.rate for run in self.held(limit_ms)), default=0)
        misses = (run for run in self._informative_runs(limit_ms) if run.rate > highest and not run.holds(limit_ms))
        return min(misses, key=lambda run: run.rate, default=None)

    def held(self, limit_ms: float | None) -> list[LoadRun]:
        """Return the runs that held the limit, by rising rate, below the rate of any run that failed it.

        A run that was only too short to be sure has neither held nor failed.
        """
        runs = self._informative_runs(limit_ms)
        failed_rates = (run.rate for run in runs if run.overloaded or run.latency_p99_ms > (limit_ms or math.inf))
        ceiling = min(failed_rates, default=math.inf)
        return sorted((run for run in runs if run.rate < ceiling and run.holds(limit_ms)), key=lambda run: run.rate)

    def is_past_capacity(self, run: LoadRun) -> bool:
        """Return whether the run was cut short because its queue could only grow, and not just for its limit."""
        return run.overloaded and (run.limit_ms is None or run.rate > self.capacity.estimate)

    def _informative_runs(self, limit_ms: float | None) -> list[LoadRun]:
        """Return the runs that say something about this limit.

        A run that a tighter limit cut short says nothing about this one, unless its latency exceeded this one too.
        """
        return [
            run
            for run in self.runs
            if not run.overloaded
            or self.is_past_capacity(run)
            or (limit_ms or math.inf) <= max(run.limit_ms or 0, run.latency_p99_ms)
        ]

    def vouching_for(self, rate: float, limit_ms: float | None) -> LoadRun | None:
        """Return the nearest run that held at this rate or a higher one, or None if there is none."""
        return next((run for run in self.held(limit_ms) if run.rate >= rate), None)

    def max_rate(self, limit_ms: float | None) -> Interval | None:
        """Return the highest rate that held, or None if none did.

        Its interval reaches up to the lowest rate that did not hold, or else to the capacity. Both ends are widened by
        the chance in one run's arrivals, and by how much the capacity wandered.
        """
        held = self.held(limit_ms)
        if not held:
            return None
        best = held[-1]
        miss = self.first_miss(limit_ms)
        arrivals_error = 2 / math.sqrt(best.requests)
        capacity_error = math.log(self.capacity.high / self.capacity.low) / 2
        error = math.hypot(arrivals_error, capacity_error)
        ceiling = max(min(miss.rate if miss else math.inf, self.capacity.estimate), best.rate)
        return Interval(best.rate, best.rate / math.exp(error), ceiling * math.exp(error))
