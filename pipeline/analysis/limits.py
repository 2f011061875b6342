"""The user's limits, and what each has against a candidate. A figure that was not measured never passes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.load import highest_rate, load_violations
from pipeline.analysis.loss import Drop, Loss
from pipeline.results.formatting import number
from pipeline.results.interval import Interval
from pipeline.results.metrics import metric_named
from pipeline.results.result import Result
from pipeline.stats.location import calls_needed
from pipeline.stats.proportions import samples_to_settle

# The key of a drop's limit that names no metric: it holds for the headline ones, in points.
HEADLINE = "*"
# With no limit given, the measured drop may be this many points.
DEFAULT_DROP = 1.0
# A few hundred labels cannot tell a loss of one point from one of two, and a search picks the luckiest. Up to
# 40% of the answers that pruning changes are a net loss, so it may change only this many times the limit.
CHANGES_PER_POINT = 2.5
# Times the audit's matmul rate. A finding warns far below this, where a disturbed audit can be the cause.
IMPOSSIBLE_RATE = 200
# A score is a sum of floats, so a drop of exactly the limit can read a hair over it.
_ROUNDING = 1e-9
_AFTER_A_RACE = ", even after a race; raise the limit, measure on a quieter machine, or export it by its name anyway"


@dataclass(frozen=True)
class Limits:
    """What a configuration must meet. None is no limit; an empty `max_drop` means the default of one point."""

    max_latency_ms: float | None = None
    percentile: float | None = None
    max_memory_mb: float | None = None
    min_throughput: float | None = None
    max_drop: Mapping[str, float | None] = field(default_factory=dict)  # by metric or HEADLINE; None lifts it
    # Requests per second, or `max` for as many as can be. With it, `max_latency_ms` is a request's 99th percentile.
    rate: float | Literal["max"] | None = None
    strict: bool = True  # a given limit on a drop holds for its whole interval, and not only for its estimate

    @property
    def points(self) -> float:
        """What the task's own metric may lose."""
        named = [limit for name, limit in self.max_drop.items() if name != HEADLINE and metric_named(name).is_headline]
        return min(
            (math.inf if limit is None else limit) for limit in named or [self.max_drop.get(HEADLINE, DEFAULT_DROP)]
        )


def with_own_load(limits: Limits, results: Sequence[Result]) -> Limits:
    """A server sweep has asked its question already: its rate and limit stand in for those that were not given."""
    done = [result.settings for result in results if result.outcome == "done"]
    served = [settings for settings in done if settings.get("scenario") == "server"]
    is_about_calls = limits.max_latency_ms is not None or limits.min_throughput is not None or len(served) < len(done)
    if not served or (limits.rate is None and is_about_calls):
        return limits
    rates, given_ms = {settings["rate"] for settings in served} - {"max"}, limits.max_latency_ms
    own_ms = min(filter(None, (settings["latency_limit_ms"] for settings in served)), default=None)
    rate = limits.rate or (rates.pop() if len(rates) == 1 else "max")
    return replace(limits, rate=rate, max_latency_ms=own_ms if given_ms is None else given_ms)


def violations(candidate: Candidate, limits: Limits) -> list[str]:
    """Every reason why the candidate does not meet the limits; empty if it does."""
    return [*non_timing_violations(candidate, limits), *_timing_violations(candidate, limits)]


def non_timing_violations(candidate: Candidate, limits: Limits) -> Iterator[str]:
    """The reasons against a candidate that do not depend on its speed, and that a race therefore cannot lift."""
    findings = {finding.name: finding.message for result in candidate.results for finding in result.findings}
    if candidate.result.facts.get("fit_to_ship") == "false":
        yield "its int8 was not calibrated; set data.calibration"
    elif "non_finite_outputs" in findings:
        yield "its outputs are not finite"
    elif candidate.result.figures.get("matmul_share", 0) > IMPOSSIBLE_RATE:
        yield "its calls are too quick to have done the model's work"
    else:
        yield from _loss_violations(candidate.loss, limits)
    yield from _at_most("peak memory", candidate.figure("peak_memory_mb"), limits.max_memory_mb, "MB")


def is_accurate(candidate: Candidate, limits: Limits) -> bool:
    """Whether nothing but its speed and memory could stand against it."""
    return not any(non_timing_violations(candidate, replace(limits, max_memory_mb=None)))


def overshoot(candidate: Candidate, limits: Limits) -> float:
    """How many times over the limits on speed and memory it is, at worst; 1 if it is within them."""
    if limits.rate:
        most = highest_rate(candidate.serving, limits.max_latency_ms).estimate
        under_load = 1.0 if limits.rate == "max" else limits.rate / most
        return max(under_load, overshoot(candidate, replace(limits, rate=None, max_latency_ms=None)))
    latency, memory = (
        candidate.percentile_ms(limits.percentile) or candidate.latency_ms,
        candidate.figure("peak_memory_mb"),
    )
    pairs = [
        (latency.estimate, limits.max_latency_ms),
        (memory and memory.estimate, limits.max_memory_mb),
        (limits.min_throughput, candidate.throughput.estimate),
    ]
    return max([1.0, *(figure / max(most, _ROUNDING) for figure, most in pairs if figure and most is not None)])


def may_qualify(candidate: Candidate, limits: Limits) -> bool:
    """Whether timing it again could show that it meets the limits."""
    if limits.rate:  # a race has no load
        return not violations(candidate, limits)
    latency = candidate.percentile_ms(limits.percentile) or candidate.latency_ms
    too_slow = limits.max_latency_ms is not None and latency.low > limits.max_latency_ms
    too_few = limits.min_throughput is not None and candidate.throughput.high < limits.min_throughput
    is_too_slow = (too_slow or too_few) and not candidate.is_disturbed
    return not (is_too_slow or any(non_timing_violations(candidate, limits)))


def _loss_violations(loss: Loss, limits: Limits) -> Iterator[str]:
    max_drop, changed = limits.max_drop, loss.changed_answers
    if loss.is_screened and not loss.keeps(None) and set(max_drop.values()) != {None}:
        yield "it was only screened, and not scored"
        return
    if loss.is_searched and loss.accuracy and changed and changed.points > (most := CHANGES_PER_POINT * limits.points):
        yield f"it changes {changed.points:.1f}% of the answers, and at this limit a pruned model may change {most:g}%"
    for metric, limit in max_drop.items():
        if metric != HEADLINE and limit is not None and not loss.keeps(drop := loss.drops.get(metric)):
            yield from (
                _drop_violation(drop, limit, limits.strict)
                if drop
                else [f"its {metric_named(metric).label} was not measured"]
            )
    # A limit on one headline metric takes the default's place, unless the labels tell nothing.
    is_replaced = not loss.is_at_chance and any(max_drop.get(drop.metric) is not None for drop in loss.headline)
    points = max_drop.get(HEADLINE, None if is_replaced else DEFAULT_DROP)
    if points is None:
        return
    is_said = any(limit is not None for metric, limit in max_drop.items() if metric != HEADLINE)
    if not loss.headline and not loss.keeps(None) and not is_said:
        yield "its accuracy was not measured; set data.eval or data.evaluate"
    for drop in loss.headline:
        if drop.metric not in max_drop and not loss.keeps(drop):
            yield from _drop_violation(drop, points * drop.point, whole_interval=limits.strict and HEADLINE in max_drop)


def _drop_violation(drop: Drop, limit: float, whole_interval: bool) -> Iterator[str]:
    label, amount = metric_named(drop.metric).label, drop.amount
    unit, verb = ("", "drop" if drop.has_direction else "change") if drop.is_own else (" points", "drop")
    if not drop.is_finite:
        yield f"its {label} is not a number"
    elif amount.estimate > limit + _ROUNDING and drop.is_own:
        fix = "" if drop.has_direction else " (if that is a gain, set data.higher_is_better or data.lower_is_better)"
        allowed = f"{limit:.3g} {'worse' if drop.has_direction else 'either way'}"
        yield f"{label} went from {drop.before:.4g} to {drop.after:.4g}, and only {allowed} is allowed{fix}"
    elif amount.estimate > limit + _ROUNDING:
        yield f"{label} drop is {number(amount.estimate)} points, over {limit:g}"
    elif whole_interval and amount.high > limit + _ROUNDING:
        needed = samples_to_settle(amount, drop.samples or 0, limit, is_share=metric_named(drop.metric).is_share)
        settle = f"about {needed:,} would settle it" if needed else "no number of them is likely to settle it"
        yield (
            f"{label} {verb} is {number(amount.estimate)}{unit} but could be {number(amount.high)}, over {limit:.3g}: "
            f"only the interval of {drop.samples or 'so few'} samples stands in the way, and {settle}"
        )


def _timing_violations(candidate: Candidate, limits: Limits) -> Iterator[str]:
    settle = _AFTER_A_RACE if candidate.races else "; --confirm times it again"
    if limits.rate:
        yield from load_violations(candidate.serving, limits.rate, limits.max_latency_ms)
    elif percent := limits.percentile:
        fix = f"; it needs {calls_needed(percent)} calls, which --confirm takes"
        figure = candidate.percentile_ms(percent)
        yield from _at_most(f"p{percent:g} latency", figure, limits.max_latency_ms, "ms", settle if figure else fix)
    else:
        yield from _at_most("latency", candidate.latency_ms, limits.max_latency_ms, "ms", settle)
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
        yield f"{what} could be {number(figure.high)} {unit}, over {limit:g}{fix}"
