"""What a model is for, as far as scoring it goes; and what an optimisation costs on that."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from pipeline.identity import Identity
from pipeline.results.interval import Interval
from pipeline.results.metrics import QUALITY, Metric
from pipeline.results.result import Finding, Measurement
from pipeline.results.scores import SEEN_BY_FIT, Score
from pipeline.stats.proportions import paired_change, share_interval
from pipeline.workload import Workload

Scores = NDArray[np.float64]
ALL_SEEN = Finding(
    "data_overlap",
    "The model was fitted to every sample of data.eval, so it was not scored; give data.calibration other samples.",
)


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

    def has_unseen_samples(self, reference: Workload) -> bool:
        """Return whether any sample is left to score, once those that the job was fitted to are left out."""
        return True

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        """Counts, notes and findings that go with the scores."""
        return Measurement()


def evaluate(task: Task, final: Workload, reference: Workload | None) -> Measurement:
    """Return the final workload's mean scores and, given the unoptimised model, its drops with 95% intervals."""
    unoptimised = reference or final
    measured = Measurement(identity=task.identity(unoptimised))
    if not task.has_unseen_samples(unoptimised):
        return measured.plus(Measurement(facts={SEEN_BY_FIT: "true"}, findings=[ALL_SEEN]))
    before = task.score(unoptimised, unoptimised)
    after = before if final.does_same_work_as(unoptimised) else task.score(final, unoptimised)
    values = {metric: _mean(metric, scores) for metric, scores in after.items() if reference or not metric.is_relative}
    figures = {metric.name: value for metric, value in values.items()}
    headline = next((metric for metric in QUALITY if metric.is_headline and metric in values), None)
    if headline:
        figures["quality"] = values[headline]
        measured = measured.plus(Measurement(facts={"quality.metric": headline.name}))
    for metric in before if reference else ():
        score = _score(task, metric, final, unoptimised, before[metric], after.get(metric))
        figures |= score.figures(is_headline=metric == headline)
    return measured.plus(Measurement(figures=figures)).plus(task.remarks(final, unoptimised))


def _score(
    task: Task, metric: Metric, final: Workload, reference: Workload, before: Scores, after: Scores | None
) -> Score:
    was = 100.0 if metric.is_relative else _mean(metric, before)
    value = math.nan if after is None else _mean(metric, after)
    change: Interval | None
    if final.does_same_work_as(reference):
        change = None if metric.is_own else Interval(0, 0, 0)
    elif metric.is_own:
        change = paired_change(before, after) if after is not None and _can_pair(before, after) else None
    elif metric.is_relative and metric.is_share:
        change = share_interval(100 - value, before.size).times(-1)
    else:
        change = task.change(metric, final, reference).times(_scale(metric))
    return Score(metric=metric.name, before=was, after=value, change=change, samples=before.size, better=metric.better)


def _scale(metric: Metric) -> int:
    return 100 if metric.unit == "%" else 1


def _mean(metric: Metric, scores: Scores) -> float:
    return _scale(metric) * float(scores.mean())


def _can_pair(before: Scores, after: Scores) -> bool:
    return before.shape == after.shape and before.size > 1 and bool(np.isfinite([before, after]).all())
