"""One scale for a machine's cells. docs/method.md gives the method.

Paired ratios place the workloads relative to each other. Absolute times only set the level of all together.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev

import numpy as np

from pipeline.core.results.interval import Interval
from pipeline.core.results.result import Timing
from pipeline.core.stats.location import around, half_width
from pipeline.core.stats.network import Network
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.analysis.links import Process

# The interval holds where one more process would land, since processes in a row share the host's state.
STANDARD_DEVIATIONS = 2
# Calls whose mean is surely this many times their median stall by themselves, and that is their real rate.
STALLS = 1.15
# Paired ratios may put a workload's time this far below its fastest call, since its process may have met a slow spell.
LEAST_SHARE_OF_FASTEST_CALL = 0.6


@dataclass(frozen=True)
class _Level:
    log_ms: float
    error: float
    observed: np.ndarray  # the weight that each workload's times have in it
    log_excess: float  # how much lower than this the level may lie on an idle machine, beside `error`


class Scale:
    """The adjusted times of the workloads that these processes timed."""

    def __init__(self, processes: Sequence[Process]) -> None:
        self._network = network = Network(
            (workload for process in processes for workload in process.timings),
            [link for process in processes for link in process.links],
        )
        self._timings: dict[Hashable, list[Timing]] = {}
        for process in processes:
            for workload, timing in process.timings.items():
                self._timings.setdefault(workload, []).append(timing)
        self._rates = {workload: _rate(timings) for workload, timings in self._timings.items()}
        groups = grouped(processes, lambda process: network.group(next(iter(process.timings))))
        self._levels = {group: self._level(linked) for group, linked in groups.items()}
        self._source_ids = {process.source_id for process in processes}
        self._measured_ids = {id_ for process in processes for id_ in process.finals}
        self._quiet = {workload for process in processes if not process.was_slowed for workload in process.timings}

    @classmethod
    def of(cls, processes: Sequence[Process]) -> "Scale":
        """Return the scale of the processes, without those that other work slowed too much for their ratios to hold."""
        scale = cls(processes)
        kept = [process for process in processes if not (process.was_slowed and scale._ran_far_slower(process))]
        return scale if len(kept) == len(processes) else cls(kept)

    def rests_on(self, source_id: str) -> bool:
        """Return whether the rounds of this result or race count."""
        return source_id in self._source_ids

    def has_measured(self, result_id: str) -> bool:
        """Return whether the job's own rounds count, or those of a race that it ran in."""
        return result_id in self._measured_ids

    def has(self, workload: Hashable) -> bool:
        return workload in self._timings

    def group(self, workload: Hashable) -> int:
        """Return a number that is the same for workloads that paired ratios link."""
        return self._network.group(workload)

    def was_slowed(self, workload: Hashable) -> bool:
        """Return whether other work slowed every process that timed the workload."""
        return workload not in self._quiet

    def latency_ms(self, workload: Hashable) -> Interval:
        level = self._levels[self.group(workload)]
        placing = self._network.error(self._network.contrast({workload: 1}) - level.observed)
        latency = around(level.log_ms + self._network.position(workload), math.hypot(level.error, placing))
        return Interval(latency.estimate, latency.low / math.exp(level.log_excess), latency.high)

    def throughput(self, workload: Hashable) -> Interval:
        latency, rate = self.latency_ms(workload), self._rates[workload]
        estimate = rate.estimate / latency.estimate
        below = math.hypot(math.log(latency.high / latency.estimate), half_width(rate))
        above = math.hypot(math.log(latency.estimate / latency.low), half_width(rate))
        return Interval(estimate, estimate / math.exp(below), estimate * math.exp(above))

    def advantage(self, workload: Hashable, other: Hashable, in_throughput: bool) -> Interval:
        """Return how many times better the workload is than the other, in throughput or else in latency."""
        network = self._network
        if self.group(workload) == self.group(other):
            log_ratio = network.position(other) - network.position(workload)
            error = network.error(network.contrast({workload: 1}) - network.contrast({other: 1}))
        else:
            one, two = self.latency_ms(workload), self.latency_ms(other)
            log_ratio, error = math.log(two.estimate / one.estimate), half_width(one) + half_width(two)
        if in_throughput and workload != other:
            one, two = self._rates[workload], self._rates[other]
            log_ratio += math.log(one.estimate / two.estimate)
            error = math.hypot(error, half_width(one), half_width(two))
        return around(log_ratio, error)

    def _level(self, processes: Sequence[Process]) -> _Level:
        used = _level_setters(processes)
        levels, errors, excesses = [], [], []
        weights: Counter[Hashable] = Counter()
        for process in used:
            # With one process there is nothing to pool, and the adjusted time is the one that the job itself read.
            workloads = set(process.finals.values()) if len(used) == 1 else process.timings
            times = {workload: process.timings[workload].steady_latency_ms for workload in workloads}
            levels.append(fmean(math.log(ms.estimate) - self._network.position(key) for key, ms in times.items()))
            errors.append(fmean(map(half_width, times.values())))
            excesses.append(-math.log(1 - max(timing.waiting_share for timing in process.timings.values())))
            weights.update(dict.fromkeys(times, 1 / len(times) / len(used)))
        spread = STANDARD_DEVIATIONS * stdev(levels) if len(levels) > 1 else 0
        typical = median(levels)
        level = max(typical, self._lowest_credible_level(processes))
        error = math.hypot(spread, median(errors))
        return _Level(level, error, self._network.contrast(weights), level - typical + median(excesses))

    def _lowest_credible_level(self, processes: Sequence[Process]) -> float:
        """Return the level below which some job's time would lie far under the fastest call that was seen of it."""
        finals = {workload for process in processes if not process.was_slowed for workload in process.finals.values()}
        return max(
            (math.log(_lowest_credible_ms(self._timings[key])) - self._network.position(key) for key in finals),
            default=-math.inf,
        )

    def _ran_far_slower(self, process: Process) -> bool:
        return any(
            self.latency_ms(workload).estimate < _lowest_credible_ms([process.timings[workload]])
            for workload in process.finals.values()
        )


def _level_setters(processes: Sequence[Process]) -> Sequence[Process]:
    """Return the latest race that was run to check an answer; or else all processes that no other work slowed."""
    quiet = [process for process in processes if not process.was_slowed] or processes
    return [process for process in quiet if process.sets_the_level][-1:] or quiet


def _lowest_credible_ms(timings: Sequence[Timing]) -> float:
    return LEAST_SHARE_OF_FASTEST_CALL * min(min(timing.calls_ms) for timing in timings)


def steady_throughput(timing: Timing) -> float:
    """The samples per second that go with its `steady_latency_ms`."""
    return _rate_of(timing).estimate / timing.steady_latency_ms.estimate


def _rate(timings: Sequence[Timing]) -> Interval:
    """Samples per second, times the latency in milliseconds: what turns one into the other."""
    rates = sorted(map(_rate_of, timings), key=lambda rate: rate.estimate)
    return rates[len(rates) // 2]


def _rate_of(timing: Timing) -> Interval:
    plain = 1000.0 * timing.samples_at_once
    latency = timing.steady_latency_ms
    # Where back-to-back calls overlap, throughput is a measurement of its own.
    throughput = timing.undisturbed_throughput or (timing.throughput if timing.bursts_ms else None)
    # So is that on samples of many lengths, whose mean time is not their median.
    if lengths_vary := len(set(timing.lengths)) > 1:
        throughput = throughput or timing.throughput
    if throughput and (timing.bursts_ms or lengths_vary or STALLS * throughput.high * latency.high < plain):
        return around(math.log(throughput.estimate * latency.estimate), half_width(throughput))
    return Interval(plain, plain, plain)
