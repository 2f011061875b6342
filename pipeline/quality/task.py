"""What a model is for, as far as scoring it goes; and what an optimisation costs on that."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from pipeline.identity import Identity
from pipeline.results.interval import Interval
from pipeline.results.metrics import QUALITY, Metric
from pipeline.results.result import Measurement
from pipeline.stats.proportions import paired_change, share_interval
from pipeline.workload import Workload

Scores = NDArray[np.float64]


class Task(ABC):
    """Scores workloads on its data."""

    @property
    @abstractmethod
    def key(self) -> list[object]:
        """Its data and code. A finished job is resumed only while the `repr` of this stays the same."""

    @abstractmethod
    def identity(self, reference: Workload) -> Identity:
        """How its data behave, for changes that `key` cannot see. It may take as long as scoring the reference."""

    @abstractmethod
    def score(self, workload: Workload, reference: Workload) -> dict[Metric, Scores]:
        """For each metric, a score per sample, or else a single score.

        `reference` is the unoptimised model. For one reference, the samples are the same for every workload.
        """

    def change(self, metric: Metric, final: Workload, reference: Workload) -> Interval:
        """Of the mean score, from the reference to the final workload, with a paired 95% interval."""
        return paired_change(self.score(reference, reference)[metric], self.score(final, reference)[metric])

    @abstractmethod
    def minds_length(self, reference: Workload) -> bool:
        """Whether the reference's fixed `length` changes its answers, by cutting or by padding."""

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        """Counts, notes and findings that go with the scores."""
        return Measurement()


def evaluate(task: Task, final: Workload, reference: Workload | None) -> Measurement:
    """The final workload's mean scores and, given the unoptimised model, its drops with paired 95% intervals."""
    unoptimised = reference or final
    unchanged = final.does_same_work_as(unoptimised)
    before = task.score(unoptimised, unoptimised)
    after = before if unchanged else task.score(final, unoptimised)
    figures = {m.name: _mean(m, scores) for m, scores in after.items() if reference or not m.is_relative}
    for metric, was in before.items() if reference else ():
        if not metric.is_relative:
            figures[f"reference.{metric.name}"] = _mean(metric, was)
        if metric.is_own:
            if not unchanged and metric in after and _can_pair(was, after[metric]):
                figures |= _own_change(metric, paired_change(was, after[metric]), was.size)
        elif not (metric.is_relative and metric.is_share):  # whose count of samples tells its interval
            figures |= _drop(metric, Interval(0, 0, 0) if unchanged else task.change(metric, final, unoptimised))
    measured = Measurement(identity=task.identity(unoptimised)).plus(Measurement(figures=figures))
    if headline := next((m for m in QUALITY if m.is_headline and m.name in figures), None):
        measured = measured.plus(_as_quality(headline, figures, 0 if unchanged else after[headline].size))
    return measured.plus(task.remarks(final, unoptimised))


def _as_quality(metric: Metric, figures: dict[str, float], changed_samples: int) -> Measurement:
    """The headline metric under names that are the same for every task."""
    forms = ("{}", "reference.{}", "{}_drop", "{}_drop_low", "{}_drop_high")
    named = {form.format("quality"): figures[key] for form in forms if (key := form.format(metric.name)) in figures}
    if metric.is_relative:
        named["reference.quality"] = 100
    if metric.is_relative and metric.is_share:
        lost = share_interval(100 - named["quality"], changed_samples) if changed_samples else Interval(0, 0, 0)
        named |= {"quality_drop": lost.estimate, "quality_drop_low": lost.low, "quality_drop_high": lost.high}
    return Measurement(figures=named, facts={"quality.metric": metric.name})


def _scale(metric: Metric) -> int:
    return 100 if metric.unit == "%" else 1


def _mean(metric: Metric, scores: Scores) -> float:
    return _scale(metric) * float(scores.mean())


def _can_pair(before: Scores, after: Scores) -> bool:
    return before.shape == after.shape and before.size > 1 and bool(np.isfinite([before, after]).all())


def _drop(metric: Metric, change: Interval) -> dict[str, float]:
    worse = _scale(metric) * (-1 if metric.better == "higher" else 1)
    ends = (worse * change.estimate, *sorted((worse * change.low, worse * change.high)))
    return {f"{metric.name}_drop{end}": value + 0.0 for end, value in zip(("", "_low", "_high"), ends, strict=True)}


def _own_change(metric: Metric, change: Interval, samples: int) -> dict[str, float]:
    ends = {"change": change.estimate, "change_low": change.low, "change_high": change.high, "samples": samples}
    return {f"eval_{end}.{metric.label}": value for end, value in ends.items()}
