"""A job's score on one metric beside the original's, and the names under which a result's figures hold it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from pipeline.results.interval import Interval
from pipeline.results.metrics import OWN, Metric, metric_named

# A fact of a job that has no score, because its model was fitted to every sample.
SEEN_BY_FIT = "seen_by_fit"
# A figure: how many samples were not scored, because the model was fitted to them.
LEFT_OUT_AS_SEEN = "eval_seen"

Direction = Literal["higher", "lower"] | None


@dataclass(frozen=True, kw_only=True)
class Score:
    """The value of one metric before and after a job's changes, in the metric's own unit."""

    metric: str
    before: float
    after: float
    change: Interval | None = None  # after less before, with its 95% interval; None if the metric gives none
    samples: int | None = None
    better: Direction = "higher"  # with None, a change either way counts as a drop

    @property
    def kind(self) -> Metric:
        return metric_named(self.metric)

    @property
    def drop(self) -> Interval:
        """How much worse the score became. Without an interval, both ends are the estimate."""
        difference = self.after - self.before
        change = self.change or Interval(difference, difference, difference)
        if self.better is None:
            return Interval(abs(change.estimate), max(change.low, -change.high, 0), max(change.high, -change.low))
        return change.times(-1 if self.better == "higher" else 1)

    @property
    def point(self) -> float:
        """One point in the metric's unit. An own metric's scale is unknown, so it is 1% of the original's value."""
        return abs(self.before) / 100 if self.kind.is_own else 1.0

    @property
    def points_lost(self) -> float:
        lost = max(self.drop.estimate, 0)
        if not lost:
            return 0.0
        return lost / self.point if self.point else math.inf

    def points_behind(self, other: "Score") -> float:
        """Return how much worse its original scores than the other's original, or 0 if that cannot be told."""
        if not (self.better and other.point):
            return 0.0
        return (other.before - self.before) * (1 if self.better == "higher" else -1) / other.point

    def figures(self, is_headline: bool = False) -> dict[str, float]:
        """Return it under the names in docs/reference.md. The headline score is repeated as `quality`."""
        metric, figures = self.kind, {self.metric: self.after}
        if not metric.is_relative:
            figures[f"reference.{self.metric}"] = self.before
        if metric.is_own:
            if self.change and self.samples:
                ends = self.change.figures("eval_change") | {"eval_samples": self.samples}
                figures |= {f"{name}.{metric.label}": value for name, value in ends.items()}
        elif not (metric.is_relative and metric.is_share):  # whose value and count of samples tell its interval
            figures |= self.drop.figures(f"{self.metric}_drop")
        if is_headline and not metric.is_own:
            figures |= {"quality": self.after, "reference.quality": self.before, **self.drop.figures("quality_drop")}
        return figures


def stored_score(metric: Metric, figures: Mapping[str, float], better: Direction) -> Score | None:
    """Return the score that `Score.figures` wrote, or None if the figures have no comparison on that metric."""
    name = metric.name
    if name not in figures:
        return None
    after, before = figures[name], 100.0 if metric.is_relative else figures.get(f"reference.{name}")
    samples, change = figures.get("eval_images"), None
    sign = -1 if better == "higher" else 1
    if metric.is_own:
        if f"eval_samples.{metric.label}" in figures:
            change = Interval(*(figures[f"eval_change{end}.{metric.label}"] for end in ("", "_low", "_high")))
            samples = figures[f"eval_samples.{metric.label}"]
    elif f"{name}_drop" in figures:
        before = after - sign * figures[f"{name}_drop"]
        if f"{name}_drop_high" in figures:
            change = Interval(*(figures[f"{name}_drop{end}"] for end in ("", "_low", "_high"))).times(sign)
    if before is None:
        return None
    count = None if samples is None else int(samples)
    return Score(metric=name, before=before, after=after, change=change, samples=count, better=better)


def own_metrics(figures: Mapping[str, float]) -> list[Metric]:
    """Return the metrics of `data.evaluate` for which the original has a value."""
    names = (name.removeprefix("reference.") for name in figures if name.startswith(f"reference.{OWN}"))
    return [metric_named(name) for name in names]
