"""A configuration on one machine: its speed on the machine's scale, and what it loses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numpy as np

from pipeline.core.results.interval import Interval
from pipeline.core.results.load import Serving
from pipeline.core.results.race import Race
from pipeline.core.results.result import Result
from pipeline.core.stats.location import percentile
from pipeline.driver.analysis.links import Workloads
from pipeline.driver.analysis.loss import Loss
from pipeline.driver.analysis.scale import Scale
from pipeline.driver.analysis.tokens import TokenTimes, token_times


@dataclass(frozen=True, eq=False, kw_only=True)
class Configuration:
    """One configuration that could be shipped, pooled over the jobs that measured it.

    It has adjusted times only if `is_measured`.
    """

    name: str
    # The first result stands for all. It is a scored one, if any is.
    results: Sequence[Result]
    workloads: Workloads
    scale: Scale
    loss: Loss
    # These are the races that it ran in, oldest first.
    races: Sequence[Race]
    # This says why it could not be built again for its latest confirming race.
    rebuild_fault: str | None

    @property
    def result(self) -> Result:
        """The result that stands for all of its jobs."""
        return self.results[0]

    @property
    def is_measured(self) -> bool:
        """Whether the machine was quiet enough in any of its jobs or races."""
        return any(self.scale.has_measured(result.id) for result in self.results)

    @property
    def is_confirmed(self) -> bool:
        """Whether it ran in a race that was run to confirm a winner."""
        return any(race.confirms for race in self.races)

    @property
    def is_unchanged(self) -> bool:
        """Whether it is the model as it came, on whatever batch size and threads."""
        return not self.loss.changes and self.result.final.streams == 1

    @property
    def is_original(self) -> bool:
        """Whether it is the model as the user brought it, at whatever batch size."""
        return self.is_unchanged and self.workloads.reference == self.workloads.original

    @cached_property
    def serving(self) -> Serving | None:
        """The runs under load of all its jobs; None if it had none."""
        servers = [result.server for result in self.results if result.server]
        if not servers:
            return None
        runs = [run for server in servers for run in server.runs]
        return Serving(hull([server.capacity for server in servers]), runs)

    @cached_property
    def latency_ms(self) -> Interval:
        return self.scale.latency_ms(self.workloads.final)

    @cached_property
    def throughput(self) -> Interval:
        return self.scale.throughput(self.workloads.final)

    @cached_property
    def speedup(self) -> Interval | None:
        """The speed-up per sample over the original model at the same batch size.

        It is None if this is the original, or if either of the two was not measured.
        """
        final = self.workloads.final
        original = self.workloads.original
        if not self.is_measured or final == original or not self.scale.has(original):
            return None
        own = [result.speedup for result in self.results if self.scale.has_measured(result.id)]
        if len(own) == 1 and not self.races and self.workloads.reference == original:
            return own[0]
        return self.scale.advantage(final, original, in_throughput=False).times(self.result.final.streams)

    @cached_property
    def tokens(self) -> TokenTimes | None:
        """The times of its first and later tokens, or None if it does not generate or was not measured."""
        if not (self.result.final.new_tokens and self.is_measured):
            return None
        counted = [result for result in self.results if self.scale.rests_on(result.id)]
        timings = [result.final for result in counted]
        for race in self.races:
            timings += [race.timings[result.id] for result in self.results if result.id in race.timings]
        return token_times(counted, timings, self.latency_ms) if timings else None

    def rough_latency_ms(self, percent: float | None = None) -> float:
        """Return a guess at the latency, or at its percentile, that serves to plan and is never shown."""
        calls: list[float] = []
        for result in self.results:
            calls.extend(result.final.calls_ms)
        if percent is not None:
            tail = self.percentile_ms(percent)
            return tail.estimate if tail else float(np.percentile(calls, percent))
        return self.latency_ms.estimate if self.is_measured else min(calls)

    @property
    def rough_throughput(self) -> float:
        """A guess at the throughput, which serves to plan and is never shown."""
        if self.is_measured:
            return self.throughput.estimate
        return 1000 * self.result.final.samples_at_once / self.rough_latency_ms()

    def advantage(self, other: "Configuration", in_throughput: bool = True) -> Interval:
        """Return how many times better it is than the other, in throughput or else in latency."""
        return self.scale.advantage(self.workloads.final, other.workloads.final, in_throughput)

    def is_linked_to(self, other: "Configuration") -> bool:
        """Return whether paired ratios connect the two, so that their order does not rest on raw times."""
        return self.scale.group(self.workloads.final) == self.scale.group(other.workloads.final)

    def percentile_ms(self, percent: float | None) -> Interval | None:
        """Return this percentile of the latency over every call, disturbed or not, or None if it is unknown.

        It comes from the latest race that had enough calls, or else from the configuration's own jobs.
        """
        if percent is None:
            return None
        for race in reversed(self.races):
            timing = next(race.timings[result.id] for result in self.results if result.id in race.timings)
            if tail := percentile(timing.calls_ms, percent):
                return tail
        counted = [result for result in self.results if self.scale.rests_on(result.id)]
        tails = [percentile(result.final.calls_ms, percent) for result in counted]
        known = [tail for tail in tails if tail]
        return hull(known) if known else None

    @property
    def peak_memory_mb(self) -> Interval | None:
        """The median peak memory of its jobs, in an interval from the lowest to the highest."""
        peaks = [result.figures["peak_memory_mb"] for result in self.results if "peak_memory_mb" in result.figures]
        return Interval(median(peaks), min(peaks), max(peaks)) if peaks else None


def hull(intervals: Sequence[Interval]) -> Interval:
    """Return the median of the estimates, within the widest reach of the intervals."""
    return Interval(
        median(interval.estimate for interval in intervals),
        min(interval.low for interval in intervals),
        max(interval.high for interval in intervals),
    )
