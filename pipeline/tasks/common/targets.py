"""Tasks that score by the data's labels if there are any, and otherwise by the original's answers in their place."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pipeline.core.cache import Cache, digest
from pipeline.core.errors import UserError
from pipeline.core.results.metrics import Metric
from pipeline.core.results.result import Finding, Measurement
from pipeline.core.results.scores import DECODING
from pipeline.data.dataset import Dataset
from pipeline.tasks.common.evaluation import Scores
from pipeline.tasks.common.task import Fit, Task
from pipeline.workload import Workload

# Beside labels, this is the task's first metric with the original's answers taken for the labels.
AGREEMENT = Metric("agreement", "agreement", "%", "higher", is_headline=True, is_relative=True)


class TargetTask(Task):
    """A task with a table form. A subclass scores a workload by the labels, or by the original's answers.

    Without labels its metrics keep their names, and are all against the original's answers.
    """

    # The note on samples that were left out says that they have no such thing.
    label_word: ClassVar[str] = "label"
    # If the original scores no better than chance, the message tells the user to check this.
    what_to_check: ClassVar[str] = "the weights and the labels"

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        super().__init__(dataset, model, cache, fit)
        self._is_labelled = np.fromiter((self._target(index) is not None for index in range(len(dataset))), bool)
        # These are further arguments of `decode`. A subclass adds what its data show.
        self._decoding = self.decoding_of(model)
        self._scores: dict[tuple[Workload, Workload, bool], Sequence[Scores]] = {}
        if self.has_labels:
            self.metrics = (*type(self).metrics, AGREEMENT)
        else:
            self.metrics = tuple(replace(metric, is_relative=True, is_share=False) for metric in type(self).metrics)

    @abstractmethod
    def _score_by(self, workload: Workload, reference: Workload, by_labels: bool) -> Sequence[Scores]:
        """Return the scores for each of the class's metrics, by the labels or else by the original's answers."""

    @abstractmethod
    def _is_at_chance(self, workload: Workload, reference: Workload) -> bool:
        """Return whether the workload's score by the labels is no better than a model's that has learnt nothing."""

    def _more_remarks(self, final: Workload, reference: Workload) -> Measurement:
        """Return the notes and the counts by class that are the subclass's own."""
        return Measurement()

    def _target(self, index: int) -> Any:
        """Return the sample's label, or None if it has none."""
        return self.dataset.target(index)

    def _targets(self) -> Iterator[Any]:
        """Yield the label of each sample that has one."""
        return map(self._target, np.flatnonzero(self._is_labelled).tolist())

    @property
    def has_labels(self) -> bool:
        return bool(self._is_labelled.any())

    @property
    def key(self) -> list[object]:
        labels = [digest(self.dataset.target(index))[:16] for index in range(len(self.dataset))]
        return [*self.dataset.key, digest(labels), self._decoding]

    def score(self, workload: Workload, reference: Workload) -> dict[Metric, Scores]:
        scores = list(self._scored(workload, reference, self.has_labels))
        if self.has_labels:
            scores.append(self._scored(workload, reference, False)[0])
        return dict(zip(self.metrics, scores, strict=True))

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        readable = self._readable(reference)
        usable = readable & self._is_labelled if self.has_labels else readable
        about = self._on_samples(final, readable, usable, self.label_word).plus(self._more_remarks(final, reference))
        if self._decoding != self.decoding_of(reference):
            about = about.plus(Measurement(facts={DECODING: json.dumps(self._decoding)}))
        if self.has_labels and self._is_at_chance(reference, reference):
            cause = f"Even the unoptimised model is no better than guessing; check {self.what_to_check}."
            return about.plus(Measurement(findings=[Finding("chance_accuracy", cause, is_about_original=True)]))
        return about

    def _scored(self, workload: Workload, reference: Workload, by_labels: bool) -> Sequence[Scores]:
        """Return what `_score_by` does, computing it once."""
        key = reference if workload.does_same_work_as(reference) else workload, reference, by_labels
        if key not in self._scores:
            self._scores[key] = self._score_by(*key)
        return self._scores[key]

    def _headline(self, workload: Workload, reference: Workload) -> float:
        """Return the workload's score on the first metric, by the labels and as a share."""
        scores = self._scored(workload, reference, True)[0]
        return float(scores.mean() if isinstance(scores, np.ndarray) else scores.value)

    def _answer_pairs(
        self, workload: Workload, reference: Workload
    ) -> Iterator[tuple[int, NDArray[Any], NDArray[Any]]]:
        """Yield the index of each sample that is scored, with the workload's answer and the original's."""
        workload = reference if workload.does_same_work_as(reference) else workload
        has_labels = self.has_labels
        is_any_scored = False
        for (index, got), (_, before) in zip(self.answers_of(workload), self.answers_of(reference), strict=True):
            if self._is_labelled[index] or not has_labels:
                is_any_scored = True
                yield index, got, before
        if not is_any_scored:
            raise UserError(
                f"None of the samples in {self.dataset.name} that have labels can be read. Check the files."
            )
