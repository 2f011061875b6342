"""The task of giving each sample a number, or a few."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.cache import Cache
from pipeline.core.errors import UserError
from pipeline.core.results.metrics import Metric
from pipeline.core.results.result import Measurement
from pipeline.core.stats.bootstrap import Aggregate
from pipeline.data.dataset import Dataset
from pipeline.data.forms.form import Misfit
from pipeline.data.forms.numbers import Numbers
from pipeline.tasks.common.class_scores import row_widths
from pipeline.tasks.common.closeness import closeness_metric
from pipeline.tasks.common.evaluation import Scores
from pipeline.tasks.common.score_rows import ScoreRows, ScoresAmongOthers
from pipeline.tasks.common.targets import TargetTask
from pipeline.tasks.common.task import Fit, Task
from pipeline.workload import Workload
from pipeline.workload.model_info import NUMBER_COLUMNS, USUAL_LABEL_COLUMNS, Architecture, DataGlimpse, TaskTraits

SPEARMAN = Metric("spearman", "Spearman", "%", "higher", is_headline=True)
MAE = Metric("mae", "MAE", better="lower")
_FORM = Numbers('{"text": "A fine film.", "label": 3.8}')
# A model without a config is taken for a regressor only if it gives at most this many numbers for a sample.
MOST_NUMBERS = 32
# Guessing reaches a correlation of this many standard errors once in a thousand times.
BY_LUCK = 3.1
# A note says so if the error has surely grown by this share, since a rank correlation cannot show that.
NOTABLE_RISE = 0.1


class Regression(ScoreRows, TargetTask):
    """Scores Spearman's rank correlation and the mean absolute error. With several outputs, each is their mean."""

    traits = TaskTraits(label_columns=(*USUAL_LABEL_COLUMNS[:4], *NUMBER_COLUMNS, "y"), table_form=_FORM)
    metrics = (SPEARMAN, MAE)
    precedence = -1
    label_word = "number"

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        self._task = model.source.task
        # A test split hides its labels behind -1.
        self._are_hidden = all(dataset.target(index) in (-1, None) for index in range(len(dataset)))
        super().__init__(dataset, model, cache, fit)
        if odd := next((size for size in map(np.size, self._targets()) if size != self._output.classes), None):
            raise UserError(
                f"{dataset.name} has {odd} numbers for a sample, and the model gives {self._output.classes}. "
                "Give each sample a label of as many, as a list if they are several."
            )

    @classmethod
    def recognises(cls, architecture: Architecture) -> bool:
        is_regressor = architecture.outputs == 1 or architecture.config.problem_type == "regression"
        return architecture.scores_whole_samples and is_regressor

    @classmethod
    def recognises_outputs(cls, outputs: Any, data: Callable[[], DataGlimpse]) -> bool:
        widths = {width for width in row_widths(outputs) if width <= MOST_NUMBERS}
        # Labels that are no numbers, or lists of unequal lengths, are not a regressor's.
        with suppress(Misfit, ValueError):
            targets = [_FORM.target_of(label) for label in data().labels] if widths else []
            numbers = np.array([np.ravel(target) for target in targets if target is not None], dtype=float)
            # Whole numbers are classes, unless the model has only one output and there are more than two of them.
            are_measures = bool((numbers % 1).any()) or (len(np.unique(numbers)) > 2 and widths == {1})
            if are_measures and numbers.shape[1] in widths:
                are_soft_classes = numbers.shape[1] > 1 and numbers.min() >= 0 and np.allclose(numbers.sum(axis=1), 1)
                return not are_soft_classes
        return False

    @classmethod
    def check_architecture(cls, architecture: Architecture) -> None:
        if not architecture.scores_whole_samples:
            raise UserError(
                f"task=regression does not suit a {architecture.name}. Drop task, or give a model with a head for it."
            )

    @classmethod
    def screening_task(cls) -> type[Task]:
        return ValueMatch

    def _target(self, index: int) -> Any:
        with _FORM.explaining(self._task, lambda: f"{self.dataset.sample_name(index)} of {self.dataset.name}"):
            return None if self._are_hidden else _FORM.target_of(self.dataset.target(index))

    def _score_by(self, workload: Workload, reference: Workload, by_labels: bool) -> Sequence[Scores]:
        answers = []
        right = []
        for index, got, before in self._answer_pairs(workload, reference):
            answers.append(got.tolist())
            right.append(np.ravel(self._target(index) if by_labels else before).tolist())
        errors = np.abs(np.subtract(answers, right)).mean(axis=1)
        return spearman(np.array(answers), np.array(right)), Aggregate(np.mean, errors)

    def _is_at_chance(self, workload: Workload, reference: Workload) -> bool:
        samples = int(self._is_labelled.sum())
        return self._headline(workload, reference) < min(BY_LUCK / math.sqrt(samples), 0.5)

    def _more_remarks(self, final: Workload, reference: Workload) -> Measurement:
        notes = []
        if self.has_labels and not final.does_same_work_as(reference):
            before = self._scored(reference, reference, True)[1]
            rise = self.change(MAE, final, reference)
            if rise and isinstance(before, Aggregate) and rise.low > NOTABLE_RISE * before.value:
                notes.append(
                    f"The mean absolute error rose from {before.value:.3g} to {before.value + rise.estimate:.3g}, "
                    "which Spearman's correlation does not show. If the values matter, limit it with --max-drop mae=X."
                )
        return self._output.remarks().plus(Measurement(notes=notes))


class ValueMatch(ScoresAmongOthers):
    """Scores the squared difference between two models' numbers, against the spread of the original's."""

    metrics = (closeness_metric("value_match", "value match"),)

    def _closeness_among(self, got: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.float64]:
        # Half of this ratio is what such a difference takes from a correlation.
        lost = (got - wanted) ** 2 / np.maximum(2 * wanted.var(axis=0), np.finfo(np.float32).tiny)
        return 1 - np.nan_to_num(lost.mean(axis=1), nan=1).clip(max=1)


def spearman(answers: NDArray[Any], right: NDArray[Any]) -> Aggregate:
    """Return the mean over the columns of Spearman's correlation. It is 0 for a column whose values are all equal.

    The values are sorted once, so that each draw of the bootstrap has only to count them.
    """
    if np.isnan(answers).any():
        return Aggregate(np.mean, answers[:, 0] * math.nan)
    places = (
        np.array([np.unique(column, return_inverse=True)[1] for column in values.T]).T for values in (answers, right)
    )
    return Aggregate(_correlation_of_places, *places)


def _correlation_of_places(answers: NDArray[Any], right: NDArray[Any]) -> float:
    """Return Spearman's correlation from each value's place among the distinct values of its column."""
    if np.array_equal(answers, right):
        return 1.0
    total = 0.0
    for ours, theirs in zip(map(_centred_ranks, answers.T), map(_centred_ranks, right.T), strict=True):
        total += float(ours @ theirs) / max(math.sqrt((ours @ ours) * (theirs @ theirs)), 1e-12)
    return float(total / answers.shape[1])


def _centred_ranks(places: NDArray[Any]) -> NDArray[np.float64]:
    """Return each value's rank less the mean rank. Equal values share the mean of their ranks."""
    counts = np.bincount(places)
    return np.asarray((counts.cumsum() - counts / 2 - len(places) / 2)[places])
