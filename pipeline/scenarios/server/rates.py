"""Which runs a server job makes: one at the rate that was asked for, and those that find the highest."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from pipeline.core import progress
from pipeline.core.results.formatting import number
from pipeline.core.results.load import LoadRun, Serving
from pipeline.core.settings.scenarios import LEAST_REQUESTS
from pipeline.scenarios.server.loadgen import RunPlan
from pipeline.scenarios.server.queue_model import likely_max_rate
from pipeline.scenarios.server.service_times import ServiceTimes

# LoadGen keeps every request in memory.
MOST_REQUESTS = 50_000
# A run that is only too short for LoadGen to be sure is made once more, this many times as long.
LONGER = 3
# A queue needs this many times the limit to show what it will grow to.
LIMITS_PER_RUN = 15
# A run this near to one that held would tell nothing new.
LEAST_STEP = 1.1
# At so low a use of the streams requests hardly wait, so it is the calls themselves that miss the limit.
IDLE_UTILISATION = 0.05
# Random arrivals can take this many times their expected time.
ARRIVALS_MARGIN = 1.2
# Chance alone can queue this many requests beside the batches in flight.
BURST = 8
# Past the capacity, the queue may hold a second's work, or this many requests if that is more.
OVERLOADED_QUEUE = 30
# Without a latency limit, the queue may hold a second's work, or this many requests if that is more.
UNLIMITED_QUEUE = 100


@dataclass(frozen=True)
class Effort:
    """How hard to look for the highest rate. Shares are of `measure.max_seconds`."""

    # One run lasts for this share.
    run_share: float
    # Once the search has taken this share, a rate that held and a bound two steps above it are enough.
    search_share: float
    # The first step changes the rate by this ratio, and each later step is the square of the one before.
    first_step: float
    # The search ends when the rates that held and missed are within this ratio.
    precision: float


# Beside a given rate the search only sizes the headroom; for rate=max it is all that was asked for.
BRIEF = Effort(run_share=0.4, search_share=1.2, first_step=1.15, precision=1.15)
THOROUGH = Effort(run_share=0.8, search_share=3.0, first_step=1.1, precision=1.05)


@dataclass
class RateFinder:
    """A server job's runs under load, and the choice of their rates. Each run that counts is added to `runs`."""

    run: Callable[[RunPlan], LoadRun]
    times: ServiceTimes
    limit_ms: float | None
    max_seconds: float
    min_requests: int
    seed: int
    # This is on the monotonic clock. No search run or repeat is begun that would pass it.
    deadline: float
    runs: list[LoadRun] = field(default_factory=list)
    was_cut_short: bool = False

    @property
    def serving(self) -> Serving:
        return Serving(self.times.capacity, self.runs)

    def at(self, rate: float) -> LoadRun:
        """Return a run at this rate. If it holds a latency limit, also search for the highest rate that would."""
        requests = self._request_count(rate, BRIEF)
        run = self._run(rate, requests)
        is_undecided = not (run.valid or run.overloaded) and run.latency_p99_ms <= (self.limit_ms or math.inf)
        failed_while_disturbed = not run.valid and run.is_disturbed and not run.overloaded
        if (is_undecided or failed_while_disturbed) and self._has_time(rate, LONGER * requests):
            run = self._run(rate, LONGER * requests if is_undecided else requests)
        self.runs.append(run)
        if run.valid and self.limit_ms:
            self.search(BRIEF)
        return run

    def search(self, effort: Effort) -> None:
        """Step away from the likeliest rate until one has held and one has missed, and then halve the gap."""
        assert self.limit_ms
        end = monotonic() + effort.search_share * self.max_seconds
        step = effort.first_step
        retries = 1
        rate = likely_max_rate(self.times, self.limit_ms)
        if self.runs:
            rate = max(rate or 0, LEAST_STEP * self.runs[0].rate)
        ceiling = self.times.capacity.estimate
        while rate and (not self.runs or rate <= ceiling):
            requests = self._request_count(rate, effort)
            if not self._has_time(rate, requests):
                self.was_cut_short = True
                return
            run = self._run(rate, requests)
            if not run.valid and run.is_disturbed and retries:
                retries -= 1
                continue
            self.runs.append(run)
            precision = effort.first_step**2 if monotonic() > end else effort.precision
            rate = self._next_rate(step, ceiling, precision)
            step = step**2

    def _next_rate(self, step: float, ceiling: float, precision: float) -> float | None:
        """Return the next rate to try, or None if the search is over."""
        held = self.serving.held(self.limit_ms)
        miss = self.serving.first_miss(self.limit_ms)
        low = held[-1].rate if held else 0
        high = min(miss.rate if miss else math.inf, ceiling)
        if high <= low * precision or self._misses_when_idle(miss):
            return None
        middle = math.sqrt(low * high)
        return max(high / step, middle) if miss else min(low * step, middle)

    def _misses_when_idle(self, miss: LoadRun | None) -> bool:
        """Return whether the limit was missed at so low a rate that a lower one would not help."""
        return miss is not None and miss.rate < IDLE_UTILISATION * self.times.unbatched_capacity

    def _request_count(self, rate: float, effort: Effort) -> int:
        """Return how many requests a run at this rate needs."""
        settling_s = min(LIMITS_PER_RUN * (self.limit_ms or 0) / 1000, self.max_seconds)
        seconds = max(effort.run_share * self.max_seconds, settling_s)
        return max(min(math.ceil(rate * seconds), MOST_REQUESTS), self.min_requests, LEAST_REQUESTS)

    def _has_time(self, rate: float, requests: int) -> bool:
        """Return whether a run of this many requests would end before the deadline."""
        return monotonic() + ARRIVALS_MARGIN * requests / rate < self.deadline

    def _run(self, rate: float, requests: int) -> LoadRun:
        """Make one run with a new seed, and with limits on the queue that stop it if it is overloaded."""
        progress.report(f"{requests:,} requests at {number(rate)}/s, for {requests / rate:.0f} s")
        capacity = self.times.capacity
        in_batches = 2 * self.times.largest_batch * self.times.streams + BURST
        if self.limit_ms:
            # A request behind more than this is sure to miss the limit.
            waiting = 2 * capacity.estimate * self.limit_ms / 1000
        else:
            waiting = max(capacity.estimate, UNLIMITED_QUEUE)
        if rate > capacity.high:
            # Past the capacity, any long queue only grows.
            waiting = min(waiting, max(capacity.estimate, OVERLOADED_QUEUE))
        else:
            waiting = min(waiting, MOST_REQUESTS)
        # Each run uses two seeds: one for its schedule, and one for its choice of samples.
        self.seed += 2
        return self.run(
            RunPlan(
                rate=rate,
                requests=requests,
                limit_ms=self.limit_ms,
                seed=self.seed,
                most_in_flight=in_batches + math.ceil(waiting),
                most_left_waiting=in_batches if rate > capacity.estimate else math.inf,
            )
        )
