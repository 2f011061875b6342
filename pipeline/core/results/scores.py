"""A job's score on one metric beside the original's, and the names under which a result's figures hold it."""

import math
from dataclasses import dataclass

from pipeline.core.results.interval import Interval
from pipeline.core.results.metrics import Metric

# This names a fact of a job that has no score, because its model was fitted to every sample.
SEEN_BY_FIT = "seen_by_fit"
# This names a fact that holds, as JSON, what the data told about decoding answers, such as the names of the classes.
DECODING = "decoding"
# This names a fact that says how much a sample's answer depends on the others in its batch, if it does.
BATCH_MATES = "batch_mates"
# This names the figure that counts the samples which were not scored, because the model was fitted to them.
LEFT_OUT_AS_SEEN = "eval_seen"


@dataclass(frozen=True, kw_only=True)
class Score:
    """The value of one metric before and after a job's changes, in the metric's own unit."""

    kind: Metric
    before: float
    after: float
    # This is after minus before, with its 95% interval. It is None if the metric gives no interval.
    change: Interval | None = None
    samples: int | None = None
    # This many further samples of the data were not scored.
    left_out: int = 0

    @property
    def metric(self) -> str:
        """The metric's name."""
        return self.kind.name

    @property
    def better(self) -> str | None:
        """Which way is better. With None, a change either way counts as a drop."""
        return self.kind.better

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
        """One point in the metric's unit. For a metric that is no percentage, that is 1% of the original's value."""
        return 1.0 if self.kind.is_percent else abs(self.before) / 100

    @property
    def points_lost(self) -> float:
        """The drop in points, which is 0 if the score did not become worse."""
        lost = max(self.drop.estimate, 0)
        if not lost:
            return 0.0
        return lost / self.point if self.point else math.inf

    def points_behind(self, other: "Score") -> float:
        """Return by how many points this job's original scores worse than the other's, or 0 if that cannot be told."""
        if not (self.better and other.point):
            return 0.0
        sign = 1 if self.better == "higher" else -1
        return (other.before - self.before) * sign / other.point

    def figures(self, is_headline: bool = False) -> dict[str, float]:
        """Return the score as figures, named as in docs/reference.md. The headline score is repeated as `quality`."""
        metric = self.kind
        figures = {self.metric: self.after}
        if not metric.is_relative:
            figures[f"reference.{self.metric}"] = self.before
        if metric.is_own:
            if self.change and self.samples:
                ends = self.change.figures("eval_change") | {"eval_samples": self.samples}
                figures |= {f"{name}.{metric.label}": value for name, value in ends.items()}
        elif not (metric.is_relative and metric.is_share):
            # A relative share needs no stored drop, since its value and its count of samples give its interval.
            figures |= self.drop.figures(f"{self.metric}_drop")
        if is_headline and not metric.is_own:
            figures |= {"quality": self.after, "reference.quality": self.before, **self.drop.figures("quality_drop")}
        return figures
