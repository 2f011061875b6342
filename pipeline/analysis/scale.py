"""One scale for a machine's cells. docs/method.md gives the method.

Paired ratios place the workloads relative to each other. Absolute times only set the level of all together.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev

import numpy as np

from pipeline.analysis.cells import grouped
from pipeline.analysis.links import Process
from pipeline.results.interval import Interval
from pipeline.results.result import Result, Timing
from pipeline.stats.location import around, half_width
from pipeline.stats.network import Network

# The interval holds where one more process would land, since processes in a row share the host's state.
STANDARD_DEVIATIONS = 2
# Calls whose mean is surely this many times their median stall by themselves, and that is their real rate.
STALLS = 1.15


@dataclass(frozen=True)
class _Level:
    log_ms: float
    error: float
    observed: np.ndarray  # the weight that each workload's times have in it


class Scale:
    """Answers for the results that the processes are about."""

    def __init__(self, processes: Sequence[Process]) -> None:
        self._finals = {id_: workload for process in processes for id_, workload in process.finals.items()}
        self._network = network = Network(
            (workload for process in processes for workload in process.timings),
            [link for process in processes for link in process.links],
        )
        groups = grouped(processes, lambda process: network.group(next(iter(process.timings))))
        self._levels = {group: self._level(linked) for group, linked in groups.items()}
        timings = grouped((pair for process in processes for pair in process.timings.items()), lambda pair: pair[0])
        self._rates = {workload: _rate([timing for _, timing in pairs]) for workload, pairs in timings.items()}
        self._undisturbed = {workload for process in processes if not process.disturbed for workload in process.timings}

    def group(self, result: Result) -> int:
        """Results of one group are linked by paired ratios."""
        return self._network.group(self._finals[result.id])

    def is_disturbed(self, result: Result) -> bool:
        """Whether other work ran beside all the rounds of its workload."""
        return self._finals[result.id] not in self._undisturbed

    def latency_ms(self, result: Result) -> Interval:
        workload, level = self._finals[result.id], self._levels[self.group(result)]
        placing = self._network.error(self._network.contrast({workload: 1}) - level.observed)
        return around(level.log_ms + self._network.position(workload), math.hypot(level.error, placing))

    def throughput(self, result: Result) -> Interval:
        latency, rate = self.latency_ms(result), self._rates[self._finals[result.id]]
        return around(math.log(rate.estimate / latency.estimate), math.hypot(half_width(latency), half_width(rate)))

    def advantage(self, result: Result, other: Result, in_throughput: bool) -> Interval:
        """How many times better it is than the other, in throughput or else in latency."""
        first, second = self._finals[result.id], self._finals[other.id]
        network = self._network
        if self.group(result) == self.group(other):
            log_ratio = network.position(second) - network.position(first)
            error = network.error(network.contrast({first: 1}) - network.contrast({second: 1}))
        else:
            one, two = self.latency_ms(result), self.latency_ms(other)
            log_ratio, error = math.log(two.estimate / one.estimate), half_width(one) + half_width(two)
        if in_throughput and first != second:
            one, two = self._rates[first], self._rates[second]
            log_ratio += math.log(one.estimate / two.estimate)
            error = math.hypot(error, half_width(one), half_width(two))
        return around(log_ratio, error)

    def _level(self, processes: Sequence[Process]) -> _Level:
        quiet = [process for process in processes if not process.disturbed]
        levels, errors = [], []
        weights: Counter[Hashable] = Counter()
        for process in (used := quiet or processes):
            times = {key: t.steady_latency_ms for key, t in process.timings.items()}
            levels.append(fmean(math.log(ms.estimate) - self._network.position(key) for key, ms in times.items()))
            errors.append(fmean(map(half_width, times.values())))
            weights.update(dict.fromkeys(times, 1 / len(times) / len(used)))
        spread = STANDARD_DEVIATIONS * stdev(levels) if len(levels) > 1 else 0
        return _Level(median(levels), math.hypot(spread, median(errors)), self._network.contrast(weights))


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
