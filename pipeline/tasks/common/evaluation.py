"""Scoring a job's model and the original on the same samples, and what the difference comes to."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pipeline.core.identity import Identity
from pipeline.core.results.interval import Interval
from pipeline.core.results.metrics import Metric
from pipeline.core.results.result import Finding, Measurement
from pipeline.core.results.scores import SEEN_BY_FIT, Score
from pipeline.core.stats.bootstrap import Aggregate, StoredAggregate, paired_bootstrap
from pipeline.core.stats.proportions import paired_change, share_interval
from pipeline.workload import Workload

# A score for each sample, whose mean is the metric; or one score that is computed from all samples together.
# For a metric in percent, these are shares.
Scores = NDArray[np.float64] | Aggregate | StoredAggregate
ALL_SEEN = Finding(
    "data_overlap",
    "The model was fitted to every sample of data.eval, so it was not scored; give data.calibration other samples.",
)


class Evaluation(ABC):
    """Scores workloads on some data. It is a Task, or the user's own function."""

    # These are all the metrics that `score` may return. The most telling comes first.
    metrics: Sequence[Metric] = ()

    @property
    @abstractmethod
    def key(self) -> list[object]:
        """A key of the data and the code. A finished job is resumed only while this stays the same."""

    @abstractmethod
    def identity(self, reference: Workload) -> Identity:
        """Return how its data behave, for changes that `key` cannot see. It may take as long as scoring does."""

    @abstractmethod
    def score(self, workload: Workload, reference: Workload) -> dict[Metric, Scores]:
        """Return the workload's scores on each metric that the data allow.

        `reference` is the unoptimised model. For one reference, the samples must be the same for every workload.
        """

    @abstractmethod
    def minds_length(self, reference: Workload) -> bool:
        """Return whether the reference's fixed `length` changes its answers, by cutting or by padding."""

    def change(self, metric: Metric, final: Workload, reference: Workload) -> Interval | None:
        """Return the score's change from the reference to the final workload, with a paired 95% interval.

        It is None if the two cannot be paired by sample.
        """
        before, after = self.score(reference, reference)[metric], self.score(final, reference)[metric]
        if isinstance(before, np.ndarray) and isinstance(after, np.ndarray):
            if metric.is_relative and metric.is_share:
                return share_interval(100 * (1 - after.mean()), after.size).times(-0.01)
            can_pair = before.shape == after.shape and np.isfinite([before, after]).all()
            if can_pair and (before.size > 1 or metric.is_share):
                return paired_change(before, after)
            return None
        if isinstance(before, np.ndarray) or isinstance(after, np.ndarray):
            return None
        full_scale = 1 if metric.is_percent else abs(before.value)
        return paired_bootstrap(before, after, full_scale, self.telling_samples(metric, reference))

    def telling_samples(self, metric: Metric, reference: Workload) -> int | None:
        """Return how many samples bear on an aggregate metric, or None if all of them do."""
        return None

    def has_unseen_samples(self, reference: Workload) -> bool:
        """Return whether any sample is left to score, once those that the job was fitted to are left out."""
        return True

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        """Return the counts, notes and findings that go with the scores."""
        return Measurement()


def evaluate(evaluation: Evaluation, final: Workload, reference: Workload | None) -> Measurement:
    """Return the final workload's scores and, given the unoptimised model, its drops with 95% intervals."""
    unoptimised = reference or final
    measured = Measurement(identity=evaluation.identity(unoptimised))
    if not evaluation.has_unseen_samples(unoptimised):
        return measured.plus(Measurement(facts={SEEN_BY_FIT: "true"}, findings=[ALL_SEEN]))
    before = evaluation.score(unoptimised, unoptimised)
    after = before if final.does_same_work_as(unoptimised) else evaluation.score(final, unoptimised)
    remarks = evaluation.remarks(final, unoptimised)
    metrics = list(dict.fromkeys([*evaluation.metrics, *before, *after]))

    values = {}
    for metric in metrics:
        # A relative metric means nothing without a reference to compare with.
        if metric in after and (reference or not metric.is_relative):
            values[metric] = value_of(metric, after[metric])
    figures = {metric.name: value for metric, value in values.items()}
    headline = next((metric for metric in values if metric.is_headline), None)
    facts = {}
    if headline:
        figures["quality"] = values[headline]
        facts["quality.metric"] = headline.name

    scores = []
    compared = [metric for metric in metrics if metric in before] if reference else []
    for metric in compared:
        score = Score(
            kind=metric,
            before=100.0 if metric.is_agreement else value_of(metric, before[metric]),
            after=values.get(metric, math.nan),
            change=_change(evaluation, metric, final, unoptimised) if metric in after else None,
            samples=_sample_count(before[metric]) or int(remarks.figures.get("eval_images", 1)),
            left_out=int(remarks.figures.get("eval_skipped", 0)),
        )
        figures |= score.figures(is_headline=metric == headline)
        if math.isfinite(score.before) and math.isfinite(score.after):
            scores.append(score)
    return measured.plus(Measurement(figures=figures, facts=facts, metrics=metrics, scores=scores)).plus(remarks)


def value_of(metric: Metric, scores: Scores) -> float:
    """Return what the scores come to, in the metric's unit."""
    return _scale(metric) * float(scores.mean() if isinstance(scores, np.ndarray) else scores.value)


def _change(evaluation: Evaluation, metric: Metric, final: Workload, reference: Workload) -> Interval | None:
    """Return the score's change in the metric's unit, or None if it has no finite interval."""
    if final.does_same_work_as(reference):
        return None if metric.is_own else Interval(0, 0, 0)
    change = evaluation.change(metric, final, reference)
    if change is None or not math.isfinite(change.high - change.low):
        return None
    # Nothing can be closer to the original's answers than they are themselves.
    lowest = max(change.low, 0) if metric.is_relative and metric.better == "lower" else change.low
    highest = min(change.high, 0) if metric.is_relative and metric.better != "lower" else change.high
    return Interval(float(change.estimate), float(lowest), float(highest)).times(_scale(metric))


def _sample_count(scores: Scores) -> int | None:
    """Return how many samples the scores come from, or None for a lone number, which does not tell."""
    if not isinstance(scores, np.ndarray):
        return scores.samples
    return scores.size if scores.size > 1 else None


def _scale(metric: Metric) -> int:
    """Return the factor from a raw score to the metric's unit."""
    return 100 if metric.is_percent else 1
