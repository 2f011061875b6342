"""The task of choosing one class for each sample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.cache import Cache
from pipeline.core.errors import UserError
from pipeline.core.results.metrics import Metric
from pipeline.core.results.result import ClassCount, Finding, Measurement
from pipeline.core.stats.proportions import is_chance_level
from pipeline.data.dataset import NO_LABEL, Dataset, Labels
from pipeline.tasks.common.class_scores import find_class_scores
from pipeline.tasks.common.evaluation import Scores
from pipeline.tasks.common.probabilities import Probabilities
from pipeline.tasks.common.task import Fit, Task
from pipeline.tasks.common.top_classes import NO_ANSWER, TOP, Answers, agreement, top1, top5, top_classes
from pipeline.workload import Workload
from pipeline.workload.model_info import Architecture

UNREADABLE = -2
_HEADS = ("ForSequenceClassification", "ForImageClassification", "ForAudioClassification", "ForSpeechClassification")
# Each metric, with the function that scores the samples on it.
_SCORERS = {
    Metric("top1", "top-1", "%", "higher", is_headline=True, is_share=True): top1,
    Metric("top5", "top-5", "%", "higher", is_share=True): top5,
    Metric("agreement", "agreement", "%", "higher", is_headline=True, is_relative=True, is_share=True): agreement,
}


class Classification(Task):
    """On a dataset with or without labels. Making it checks the dataset against the model."""

    metrics = tuple(_SCORERS)

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        self._scores = find_class_scores(model, dataset)
        super().__init__(dataset, model, cache, fit)
        self._classes = self._scores.classes
        self._labels = dataset.labels(self._classes, model.source.classes)
        self._predicted: dict[Workload, NDArray[np.int32]] = {}

    @classmethod
    def recognises(cls, architecture: Architecture) -> bool:
        config = architecture.config
        chooses_one = config.num_labels > 1 and config.problem_type in (None, "single_label_classification")
        return chooses_one and any(head in architecture.name for head in _HEADS)

    @classmethod
    def check_architecture(cls, architecture: Architecture) -> None:
        if not any(head in architecture.name for head in _HEADS):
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
        answers, about = self._answers(final, reference), self._on_samples(final, *self._usable(reference), "class")
        about = about.plus(Measurement(classes=self._class_counts(answers, reference)))
        notes, before = list(self._scores.notes), answers.reference_top[:, 0]
        facts = {"scored_output": str(self._scores.index)} if self._scores.index else {}
        if self._labels is None:
            if len(set(before)) <= min(2, self._classes - 1) < len(before) / 10:
                notes.append("The unoptimised model gives nearly every sample one class, so agreement says little.")
            return about.plus(Measurement(facts=facts, notes=notes))
        labels = self._reading(reference)
        findings = _at_chance(before == answers.labels, answers.top[:, 0] == answers.labels, self._classes)
        facts["labels"] = labels.mapped_by
        return about.plus(Measurement(facts=facts, notes=[*notes, *labels.notes], findings=findings))

    def _class_counts(self, answers: Answers, reference: Workload) -> list[ClassCount]:
        truth = answers.reference_top[:, 0] if answers.labels is None else answers.labels
        is_answer = truth != NO_ANSWER

        def right_by_class(top: NDArray[np.int32]) -> NDArray[np.int64]:
            return np.bincount(truth[is_answer & (top[:, 0] == truth)], minlength=self._classes)

        before, after = right_by_class(answers.reference_top), right_by_class(answers.top)
        names = dict(enumerate(reference.source.classes))
        if self._labels:
            names |= self._reading(reference).names
        return [
            ClassCount(str(names.get(index, index)), int(before[index]), int(after[index]))
            for index in np.unique(truth[is_answer]).tolist()
        ]

    def _answers(self, workload: Workload, reference: Workload) -> Answers:
        usable = self._usable(reference)[1]
        top = self._top(reference if workload.does_same_work_as(reference) else workload)
        labels = self._reading(reference).classes[usable] if self._labels else None
        return Answers(top[usable], self._top(reference)[usable], labels, self._classes)

    def _reading(self, reference: Workload) -> Labels:
        """Of two readings of the labels, the one that the unoptimised model has learnt."""
        assert self._labels
        if self._labels.other_reading is None:
            return self._labels
        usable = self._usable(reference)[1]

        def accuracy(labels: Labels) -> float:
            return 100 * float((self._top(reference)[usable, 0] == labels.classes[usable]).mean())

        better, worse = sorted((self._labels, self._labels.other_reading), key=accuracy, reverse=True)
        note = (
            f"The class folders fit two orders. By {better.mapped_by} the unoptimised model's top-1 is "
            f"{accuracy(better):.1f}, "
            f"and by {worse.mapped_by} {accuracy(worse):.1f}; sorted order is ImageFolder's, with 10 before 2. "
            "The first was "
            "used. To choose, give data.classes a file with the folders' names in the order of the outputs."
        )
        return Labels(better.classes, better.mapped_by, [note], names=better.names)

    def _usable(self, reference: Workload) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which samples can be read, and which of those can be scored."""
        readable = self._top(reference)[:, 0] != UNREADABLE
        return readable, readable & (self._labels.classes != NO_LABEL) if self._labels else readable

    def answers_in(self, outputs: Any, samples: int) -> NDArray[np.int32]:
        return top_classes(self._scores.of(outputs, samples))

    def _kind_of_answers(self) -> object:
        return self._scores

    def _top(self, workload: Workload) -> NDArray[np.int32]:
        if workload not in self._predicted:
            top = np.full((len(self.dataset), TOP), UNREADABLE, dtype=np.int32)
            for index, likeliest in self.answers_of(workload):
                top[index] = likeliest
            self._predicted[workload] = top
        return self._predicted[workload]


def _at_chance(before: NDArray[np.bool_], after: NDArray[np.bool_], outputs: int) -> list[Finding]:
    if is_chance_level(int(before.sum()), len(before), outputs):
        cause = "Even the unoptimised model is no better than guessing; check weights, data.classes and data.transform."
    elif is_chance_level(int(after.sum()), len(after), outputs):
        cause = "The optimised model is no better than guessing; prune less, or add a recovery."
    else:
        return []
    return [Finding("chance_accuracy", cause)]
