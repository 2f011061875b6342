"""What a model is for, as far as scoring it goes; and what an optimisation costs on that."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from pipeline.identity import Identity
from pipeline.results.metrics import Metric
from pipeline.results.result import Interval, Measurement
from pipeline.stats.proportions import paired_change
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
    for metric, was in before.items():
        if reference is None or metric.is_relative:
            continue
        figures[f"reference.{metric.name}"] = _mean(metric, was)
        if not metric.is_own:
            figures |= _drop(metric, Interval(0, 0, 0) if unchanged else paired_change(was, after[metric]))
        elif not unchanged and metric in after and _can_pair(was, after[metric]):
            figures |= _own_change(metric, paired_change(was, after[metric]), was.size)
    return Measurement(figures=figures, identity=task.identity(unoptimised)).plus(task.remarks(final, unoptimised))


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
