"""Puts the times of a machine's jobs on one scale, so that they can be compared. docs/method.md gives the method.

Paired ratios place the workloads relative to each other. Absolute times only set the level of all together.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean, median, stdev

import numpy as np

from pipeline.core.results.interval import Interval
from pipeline.core.results.result import Timing
from pipeline.core.stats.location import around, half_width
from pipeline.core.stats.network import Link, Network
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.analysis.links import Process

# The interval holds where one more process would land, since processes in a row share the host's state.
STANDARD_DEVIATIONS = 2
# Calls whose mean is surely this many times their median stall by themselves, and that is their real rate.
STALLS = 1.15
# Paired ratios may put a workload's time this far below its fastest call, since its process may have met a slow spell.
LEAST_SHARE_OF_FASTEST_CALL = 0.6
# A workload's own factor from latency to throughput is too rough to compare by if it is known no better than this.
ROUGH_RATE = 0.05


@dataclass(frozen=True)
class _Level:
    """The absolute time of a group of linked workloads, to which each one's position in the network is added."""

    log_ms: float
    error: float
    # This is the weight that each workload's times have in the level.
    observed: np.ndarray
    # On an idle machine the level may lie this much lower, beyond its `error`.
    log_excess: float


class Scale:
    """The adjusted times of the workloads that these processes timed."""

    def __init__(self, processes: Sequence[Process]) -> None:
        links: list[Link] = []
        self._timings: dict[Hashable, list[Timing]] = {}
        self._measured_ids: set[str] = set()
        # These workloads were timed by at least one process that no other work slowed.
        self._quiet: set[Hashable] = set()
        for process in processes:
            links.extend(process.links)
            self._measured_ids.update(process.finals)
            if not process.was_slowed:
                self._quiet.update(process.timings)
            for workload, timing in process.timings.items():
                self._timings.setdefault(workload, []).append(timing)
        self._network = Network(chain.from_iterable(process.timings for process in processes), links)
        self._rates = {workload: _rate(timings) for workload, timings in self._timings.items()}
        self._share_rough_rates()
        groups = grouped(processes, lambda process: self._network.group(next(iter(process.timings))))
        self._levels = {group: self._level(linked) for group, linked in groups.items()}
        self._source_ids = {process.source_id for process in processes}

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
        """Return whether any process that counts timed the workload."""
        return workload in self._timings

    def group(self, workload: Hashable) -> int:
        """Return a number that is the same for workloads that paired ratios link."""
        return self._network.group(workload)

    def was_slowed(self, workload: Hashable) -> bool:
        """Return whether other work slowed every process that timed the workload."""
        return workload not in self._quiet

    def latency_ms(self, workload: Hashable) -> Interval:
        """Return the workload's adjusted time per call."""
        level = self._levels[self.group(workload)]
        placing = self._network.error(self._network.contrast({workload: 1}) - level.observed)
        latency = around(level.log_ms + self._network.position(workload), math.hypot(level.error, placing))
        return Interval(latency.estimate, latency.low / math.exp(level.log_excess), latency.high)

    def throughput(self, workload: Hashable) -> Interval:
        """Return the workload's adjusted samples per second."""
        latency = self.latency_ms(workload)
        rate = self._rates[workload]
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
            log_ratio = math.log(two.estimate / one.estimate)
            error = half_width(one) + half_width(two)
        if in_throughput and workload != other:
            one, two = self._rates[workload], self._rates[other]
            log_ratio += math.log(one.estimate / two.estimate)
            if one is not two:
                error = math.hypot(error, half_width(one), half_width(two))
        return around(log_ratio, error)

    def _share_rough_rates(self) -> None:
        """Give linked workloads one factor from latency to throughput, where their samples' lengths leave it rough.

        That factor is mostly the data's: their mean length over their median. With a few rounds each job has seen other
        lengths, and its own factor would blur a comparison that the paired times settle.
        """
        alike: dict[Hashable, list[Hashable]] = {}
        for workload, timings in self._timings.items():
            if len(set(timings[0].lengths)) > 1 and not timings[0].bursts_ms:
                key = self._network.group(workload), timings[0].batch_size, timings[0].streams
                alike.setdefault(key, []).append(workload)
        for workloads in alike.values():
            surest = min((self._rates[workload] for workload in workloads), key=half_width)
            self._rates |= {
                workload: surest for workload in workloads if half_width(self._rates[workload]) > ROUGH_RATE
            }

    def _level(self, processes: Sequence[Process]) -> _Level:
        """Return the level of the workloads that these linked processes timed."""
        used = _level_setters(processes)
        levels = []
        errors = []
        excesses = []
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
        finals: set[Hashable] = set()
        for process in processes:
            if not process.was_slowed:
                finals.update(process.finals.values())
        return max(
            (math.log(_lowest_credible_ms(self._timings[key])) - self._network.position(key) for key in finals),
            default=-math.inf,
        )

    def _ran_far_slower(self, process: Process) -> bool:
        """Return whether the scale puts one of the process's jobs far below the fastest call that the process saw."""
        return any(
            self.latency_ms(workload).estimate < _lowest_credible_ms([process.timings[workload]])
            for workload in process.finals.values()
        )


def _level_setters(processes: Sequence[Process]) -> Sequence[Process]:
    """Return the latest race that was run to check an answer; or else all processes that no other work slowed."""
    quiet = [process for process in processes if not process.was_slowed] or processes
    confirming = [process for process in quiet if process.sets_the_level]
    return confirming[-1:] if confirming else quiet


def _lowest_credible_ms(timings: Sequence[Timing]) -> float:
    """Return the lowest time that paired ratios may give a workload with these timings."""
    return LEAST_SHARE_OF_FASTEST_CALL * min(min(timing.calls_ms) for timing in timings)


def steady_throughput(timing: Timing) -> float:
    """Return the samples per second that go with the timing's `steady_latency_ms`."""
    return _rate_of(timing).estimate / timing.steady_latency_ms.estimate


def _rate(timings: Sequence[Timing]) -> Interval:
    """Return the median over the timings of throughput times latency, the factor that turns one into the other."""
    rates = sorted(map(_rate_of, timings), key=lambda rate: rate.estimate)
    return rates[len(rates) // 2]


def _rate_of(timing: Timing) -> Interval:
    """Return the timing's samples per second, times its latency in milliseconds."""
    plain = 1000.0 * timing.samples_at_once
    latency = timing.steady_latency_ms
    # Where back-to-back calls overlap, throughput is a measurement of its own.
    throughput = timing.undisturbed_throughput or (timing.throughput if timing.bursts_ms else None)
    # So is that on samples of many lengths, whose mean time is not their median.
    lengths_vary = len(set(timing.lengths)) > 1
    if lengths_vary:
        throughput = throughput or timing.throughput
    if throughput and (timing.bursts_ms or lengths_vary or STALLS * throughput.high * latency.high < plain):
        return around(math.log(throughput.estimate * latency.estimate), half_width(throughput))
    return Interval(plain, plain, plain)
