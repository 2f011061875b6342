"""A configuration on one machine: its speed on the machine's scale, and what it loses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from pipeline.analysis.cells import REPEAT_KEYS
from pipeline.analysis.load import Rate, telling_run
from pipeline.analysis.loss import Loss
from pipeline.analysis.scale import Scale
from pipeline.results.interval import Interval
from pipeline.results.load import Serving
from pipeline.results.race import Race
from pipeline.results.result import Result
from pipeline.stats.location import around, half_width, percentile


@dataclass(frozen=True, eq=False)
class Candidate:
    """One configuration that could be shipped, pooled over its repeats."""

    results: Sequence[Result]  # one for each repeat
    scale: Scale
    loss: Loss
    races: Sequence[Race] = ()  # that it ran in, oldest first
    confirmed: bool = False  # its times are those of the last race alone
    screened: Sequence[Result] = ()  # a search's trials of it, which were timed but not scored
    raced_speedup: Interval | None = None  # if the unoptimised model ran in that race too

    @property
    def result(self) -> Result:
        return self.results[0]

    @property
    def name(self) -> str:
        words = [word for word in self.result.name.split(" ") if word.partition("=")[0] not in REPEAT_KEYS]
        return " ".join(words) or self.result.settings["model"]

    @cached_property
    def serving(self) -> Serving | None:
        """The runs under load of all its jobs; None if it had none.

        Its capacity is no surer than its adjusted latency, which knows how the machine varied between processes.
        """
        servers = [result.server for result in self.results if result.server]
        runs = [run for server in servers for run in server.runs]
        if not servers:
            return None
        own = _hull([server.capacity for server in servers])
        return Serving(around(math.log(own.estimate), max(half_width(own), half_width(self.latency_ms))), runs)

    def result_at(self, rate: Rate | None, limit_ms: float | None) -> Result:
        """The job whose run tells whether this rate holds, or else its first."""
        run = telling_run(self.serving, rate, limit_ms) if rate else None
        return next((result for result in self.results if result.server and run in result.server.runs), self.result)

    @property
    def is_unoptimised(self) -> bool:
        """Whether it is the model as it came, at whatever batch size."""
        return not self.loss.changes and self.result.final.streams == 1

    @cached_property
    def latency_ms(self) -> Interval:
        return self.scale.latency_ms(self.result)

    @cached_property
    def throughput(self) -> Interval:
        return self.scale.throughput(self.result)

    @property
    def is_disturbed(self) -> bool:
        return self.scale.is_disturbed(self.result)

    @property
    def speedup(self) -> Interval | None:
        """Over the unoptimised model at the same batch size; None if it is that model, or was measured alone."""
        speedups = [r.speedup for r in self.results if r.speedup and r.speedup.verdict != "unchanged"]
        return (self.raced_speedup or _hull(speedups)) if speedups else None

    def is_linked_to(self, other: "Candidate") -> bool:
        """Whether paired ratios connect the two, so that their order does not rest on raw times."""
        return self.scale is other.scale and self.scale.group(self.result) == self.scale.group(other.result)

    def percentile_ms(self, percent: float | None) -> Interval | None:
        """Over every call, disturbed or not: of the latest race that had enough, else of all its jobs."""
        if percent is None:
            return None
        for race in reversed(self.races):
            timing = next(race.timings[result.id] for result in self.results if result.id in race.timings)
            if tail := percentile(timing.calls_ms, percent):
                return tail
        tails = [tail for result in self.results if (tail := percentile(result.final.calls_ms, percent))]
        return _hull(tails) if len(tails) == len(self.results) else None

    def figure(self, name: str) -> Interval | None:
        """The repeats' median, within the widest of their intervals. None unless every repeat has it."""
        if not all(name in result.figures for result in self.results):
            return None
        ends = ("", "_low", "_high")
        return _hull([Interval(*(r.figures.get(name + end, r.figures[name]) for end in ends)) for r in self.results])


def _hull(intervals: Sequence[Interval]) -> Interval:
    return Interval(
        median(i.estimate for i in intervals), min(i.low for i in intervals), max(i.high for i in intervals)
    )
