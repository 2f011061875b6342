"""The task of choosing one class for each sample."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.cache import Cache
from pipeline.core.errors import UserError
from pipeline.core.results.metrics import Metric
from pipeline.core.results.result import ClassCount, Finding, Measurement
from pipeline.core.stats.proportions import is_chance_level
from pipeline.data.dataset import NO_LABEL, Dataset
from pipeline.data.labels import is_missing, label_text
from pipeline.data.subset import Subset
from pipeline.tasks.common import class_order
from pipeline.tasks.common.class_scores import find_class_scores
from pipeline.tasks.common.evaluation import Scores
from pipeline.tasks.common.probabilities import Probabilities
from pipeline.tasks.common.task import Fit, Task
from pipeline.tasks.common.top_classes import NO_ANSWER, TOP, Answers, agreement, top1, top5, top_classes
from pipeline.workload import Workload
from pipeline.workload.model_info import Architecture

# This fills the row of predicted classes for a sample that was not answered, such as one that cannot be read.
UNREADABLE = -2
# One score can decide between two classes if the labels are names, or numbers from one of these sets.
_BINARY_LABELS = ({"0", "1"}, {"-1", "1"})
# Each metric, with the function that scores the samples on it.
_SCORERS = {
    Metric("top1", "top-1", "%", "higher", is_headline=True, is_share=True): top1,
    Metric("top5", "top-5", "%", "higher", is_share=True): top5,
    Metric("agreement", "agreement", "%", "higher", is_headline=True, is_relative=True, is_share=True): agreement,
}


class Classification(Task):
    """Scores a classifier on a dataset with or without labels. Making it checks the dataset against the model."""

    metrics = tuple(_SCORERS)

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        self._scores = find_class_scores(model, dataset)
        super().__init__(dataset, model, cache, fit)
        self._classes = self._scores.classes
        labels = dataset.labels(self._classes, model.source.classes)
        self._labels = labels and class_order.confirmed(labels, lambda: self._some_answers(model), self._classes)
        self._predicted: dict[Workload, NDArray[np.int32]] = {}

    @classmethod
    def recognises(cls, architecture: Architecture) -> bool:
        problem = architecture.config.problem_type
        if not architecture.scores_whole_samples or problem == "regression":
            return False
        if architecture.outputs > 1:
            return problem != "multi_label_classification"
        labels = {str(text).lower() for text in map(label_text, architecture.data().labels) if not is_missing(text)}
        is_numeric = all(re.fullmatch(r"[-+.,\de]+", label) for label in labels)
        # A test split hides its labels behind -1, whatever the task.
        are_two = len(labels) <= 2 and labels not in (set(), {"-1"})
        return are_two and (not is_numeric or any(labels <= pair for pair in _BINARY_LABELS))

    @classmethod
    def check_architecture(cls, architecture: Architecture) -> None:
        if not architecture.scores_whole_samples:
            raise UserError(
                f"task=classification does not suit a {architecture.name}. "
                "Drop task, or give a model with a classification head."
            )

    @classmethod
    def screening_task(cls) -> type[Task]:
        return Probabilities

    @property
    def key(self) -> list[object]:
        return [*self.dataset.key, self._labels.classes.tolist() if self._labels else None]

    def score(self, workload: Workload, reference: Workload) -> dict[Metric, Scores]:
        answers = self._answers(workload, reference)
        scores = {metric: scorer(answers) for metric, scorer in _SCORERS.items()}
        return {metric: right.astype(float) for metric, right in scores.items() if right is not None}

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        answers = self._answers(final, reference)
        readable, usable = self._readable_and_usable(reference)
        about = self._on_samples(final, readable, usable, "class")
        about = about.plus(Measurement(classes=self._class_counts(answers, reference)))
        about = about.plus(self._scores.remarks())
        notes = []
        before = answers.reference_top[:, 0]
        if self._labels is None:
            few_classes = min(2, self._classes - 1)
            has_enough_samples = len(before) / 10 > few_classes
            if len(set(before)) <= few_classes and has_enough_samples:
                notes.append("The unoptimised model gives nearly every sample one class, so agreement says little.")
            return about.plus(Measurement(notes=notes))
        findings = _chance_findings(before == answers.labels, answers.top[:, 0] == answers.labels, self._classes)
        return about.plus(Measurement(facts={"labels": self._labels.mapped_by}, findings=findings))

    def _class_counts(self, answers: Answers, reference: Workload) -> list[ClassCount]:
        """Return how many samples of each class the unoptimised and the final model get right.

        Without labels, the unoptimised model's answers count as right.
        """
        truth = answers.reference_top[:, 0] if answers.labels is None else answers.labels
        is_answer = truth != NO_ANSWER

        def right_by_class(top: NDArray[np.int32]) -> NDArray[np.int64]:
            return np.bincount(truth[is_answer & (top[:, 0] == truth)], minlength=self._classes)

        before, after = right_by_class(answers.reference_top), right_by_class(answers.top)
        names = dict(enumerate(reference.source.classes))
        if self._labels:
            names |= self._labels.names
        return [
            ClassCount(str(names.get(index, index)), int(before[index]), int(after[index]))
            for index in np.unique(truth[is_answer]).tolist()
        ]

    def _answers(self, workload: Workload, reference: Workload) -> Answers:
        """Return both models' likeliest classes and the labels, for the samples that can be scored."""
        usable = self._readable_and_usable(reference)[1]
        top = self._top_classes_of(reference if workload.does_same_work_as(reference) else workload)
        labels = self._labels.classes[usable] if self._labels else None
        return Answers(top[usable], self._top_classes_of(reference)[usable], labels, self._classes)

    def _some_answers(self, model: Workload) -> dict[int, int]:
        """Return the model's class for a seeded choice of the samples, by their index."""
        chosen = self.dataset.order(0)[: class_order.SAMPLES]
        answers = self._answers_on(Subset(self.dataset, chosen), model)
        return {chosen[index]: int(top[0]) for index, top in answers}

    def _readable_and_usable(self, reference: Workload) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return a mask of the samples that can be read, and a mask of those that can also be scored."""
        readable = self._top_classes_of(reference)[:, 0] != UNREADABLE
        usable = readable & (self._labels.classes != NO_LABEL) if self._labels else readable
        return readable, usable

    def answers_in(self, outputs: Any, samples: int) -> NDArray[np.int32]:
        return top_classes(self._scores.of(outputs, samples))

    def _kind_of_answers(self) -> object:
        return self._scores

    def _top_classes_of(self, workload: Workload) -> NDArray[np.int32]:
        """Return the workload's likeliest classes for every sample, with UNREADABLE where it gave no answer."""
        if workload not in self._predicted:
            top = np.full((len(self.dataset), TOP), UNREADABLE, dtype=np.int32)
            for index, likeliest in self.answers_of(workload):
                top[index] = likeliest
            self._predicted[workload] = top
        return self._predicted[workload]


def _chance_findings(before: NDArray[np.bool_], after: NDArray[np.bool_], outputs: int) -> list[Finding]:
    """Return a finding if either model is no better than guessing. The masks say which samples each got right."""
    if is_chance_level(int(before.sum()), len(before), outputs):
        cause = "Even the unoptimised model is no better than guessing; check weights, data.classes and data.transform."
        return [Finding("chance_accuracy", cause, is_about_original=True)]
    if is_chance_level(int(after.sum()), len(after), outputs):
        cause = "The optimised model is no better than guessing; prune less, or add a recovery."
        return [Finding("chance_accuracy", cause)]
    return []
