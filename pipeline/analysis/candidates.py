"""A configuration on one machine, with its figures as intervals, and the limits that it is held to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from pipeline.analysis.cells import cell_of, grouped
from pipeline.digits import number
from pipeline.result import Interval, Result, Timing
from pipeline.stats.location import calls_needed, percentile


@dataclass(frozen=True)
class Limits:
    max_latency_ms: float | None = None
    percentile: float | None = None
    max_top1_drop: float | None = None
    max_memory_mb: float | None = None
    min_throughput: float | None = None


@dataclass(frozen=True, eq=False)
class Candidate:
    """With a result and a timing for each process that measured it."""

    results: Sequence[Result]
    timings: Sequence[Timing]

    @property
    def result(self) -> Result:
        return self.results[0]

    @property
    def name(self) -> str:
        return re.sub(r"\s*\brepeat=\d+", "", self.result.name).strip() or self.result.settings["model"]

    @property
    def throughput(self) -> Interval:
        return _hull([timing.throughput for timing in self.timings])

    @property
    def median_ms(self) -> Interval:
        return _hull([timing.latency_ms for timing in self.timings])

    def latency_ms(self, percent: float | None) -> Interval | None:
        if percent is None:
            return self.median_ms
        tails = [tail for timing in self.timings if (tail := percentile(timing.calls_ms, percent))]
        return _hull(tails) if len(tails) == len(self.timings) else None

    def figure(self, name: str) -> Interval | None:
        if not all(name in result.figures for result in self.results):
            return None
        ends = ("", "_low", "_high")
        return _hull([Interval(*(r.figures.get(name + end, r.figures[name]) for end in ends)) for r in self.results])


def _hull(intervals: Sequence[Interval]) -> Interval:
    return Interval(
        median(i.estimate for i in intervals), min(i.low for i in intervals), max(i.high for i in intervals)
    )


def candidates(done: Sequence[Result]) -> list[Candidate]:
    """Repeats of a cell are one candidate, which must meet a limit in all of them."""
    cells = grouped(done, lambda r: (repr(cell_of(r.settings) | {"repeat": ""}), r.facts.get("model_sha256")))
    return [Candidate(results, [result.final for result in results]) for results in cells.values()]


def objections(candidate: Candidate, limits: Limits) -> list[str]:
    return [*lasting_objections(candidate, limits), *_timing_objections(candidate, limits)]


def lasting_objections(candidate: Candidate, limits: Limits) -> Iterator[str]:
    """Those that timing it again cannot lift."""
    if candidate.result.facts.get("fit_to_ship") == "false":
        yield "its int8 was not calibrated; set data.calibration"
    if any(finding.name == "non_finite_outputs" for finding in candidate.result.findings):
        yield "its outputs are not finite"
    yield from _at_most("top-1 drop", candidate.figure("top1_drop"), limits.max_top1_drop, "points", "; set data.eval")
    yield from _at_most("peak memory", candidate.figure("peak_memory_mb"), limits.max_memory_mb, "MB")


def may_qualify(candidate: Candidate, limits: Limits) -> bool:
    """Whether timing it again could show that it meets the limits."""
    latency = candidate.latency_ms(limits.percentile) or candidate.median_ms
    too_slow = limits.max_latency_ms is not None and latency.low > limits.max_latency_ms
    too_few = limits.min_throughput is not None and candidate.throughput.high < limits.min_throughput
    return not (too_slow or too_few or any(lasting_objections(candidate, limits)))


def _timing_objections(candidate: Candidate, limits: Limits) -> Iterator[str]:
    percent, what, fix = limits.percentile, "latency", ""
    if percent:
        what, fix = f"p{percent:g} latency", f"; it needs {calls_needed(percent)} calls, which --confirm takes"
    yield from _at_most(what, candidate.latency_ms(percent), limits.max_latency_ms, "ms", fix)
    rate, least = candidate.throughput, limits.min_throughput
    if least is not None and rate.estimate < least:
        yield f"throughput is {number(rate.estimate)} samples/s, under {least:g}"
    elif least is not None and rate.low < least:
        yield f"throughput could be {number(rate.low)} samples/s, under {least:g}"


def _at_most(what: str, figure: Interval | None, limit: float | None, unit: str, fix: str = "") -> Iterator[str]:
    if limit is None:
        return
    if figure is None:
        yield f"{what} was not measured{fix}"
    elif figure.estimate > limit:
        yield f"{what} is {number(figure.estimate)} {unit}, over {limit:g}"
    elif figure.high > limit:
        yield f"{what} could be {number(figure.high)} {unit}, over {limit:g}"
