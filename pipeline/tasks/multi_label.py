"""The task of giving each sample any number of labels."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from pipeline.core.cache import Cache
from pipeline.core.errors import UserError, some
from pipeline.core.results.result import Measurement
from pipeline.data.dataset import NO_LABEL, Dataset
from pipeline.data.delimited import plain_name
from pipeline.data.forms.form import unquoted
from pipeline.data.forms.label_sets import LabelSets, flag_columns
from pipeline.data.labels import label_text, map_labels, plain_label
from pipeline.tasks.common.class_names import matched_names
from pipeline.tasks.common.class_scores import row_widths, threshold_of
from pipeline.tasks.common.closeness import Closeness, closeness_metric
from pipeline.tasks.common.found_sets import Found, FoundSets
from pipeline.tasks.common.score_rows import ScoreRows
from pipeline.tasks.common.task import Fit, Task
from pipeline.workload import Workload
from pipeline.workload.model_info import USUAL_LABEL_COLUMNS, Architecture, DataGlimpse, TaskTraits

# An F1 of less than this many times that of shuffled answers is no better than guessing.
ABOVE_CHANCE = 1.15


class _LabelScores(ScoreRows):
    """A task that reads the model's scores as the probabilities of its labels."""

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        super().__init__(dataset, model, cache, fit)
        self._threshold = threshold_of(model, dataset.at_length(model.length).example(1), self._output.index)


class MultiLabel(_LabelScores, FoundSets):
    """Scores the labels whose probability is above a half, by micro-averaged F1."""

    traits = TaskTraits(
        label_columns=(*USUAL_LABEL_COLUMNS, "tags", "categories", "classes", "topics", "genres", "emotions"),
        table_form=LabelSets('{"text": "A funny, sad film.", "labels": ["comedy", "drama"]}'),
    )
    precedence = 1
    what_to_check = "the weights, that the labels are in the order of its outputs, and that task=multi_label is right"

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        # Where no sample has any label, they are hidden.
        self._has_any_label = any(_has_a_label(dataset.target(index)) for index in range(len(dataset)))
        super().__init__(dataset, model, cache, fit)
        width = self._output.classes
        self._classes = dataset.model_classes(width, model.source.classes)
        self._names = [names[0] for names in self._classes.names()] or [str(index) for index in range(width)]
        self._aliases = {plain_label(name) for names in self._classes.names() for name in names}
        self._scored_outputs = set(range(width))
        self._notes: list[str] = []
        self._are_flags = all(len(target) == width and set(target) <= {"0", "1"} for target in self._targets())
        self._outputs = {} if self._are_flags else self._outputs_of_labels()
        if self._names != list(model.source.classes) and not all(map(str.isdecimal, self._names)):
            self._decoding = {"classes": self._names}

    @classmethod
    def recognises(cls, architecture: Architecture) -> bool:
        problem = architecture.config.problem_type
        if not architecture.scores_whole_samples or problem in ("regression", "single_label_classification"):
            return False
        if architecture.outputs < 2 or problem:
            return problem == "multi_label_classification" and architecture.outputs > 1
        data = architecture.data()
        names = set(map(plain_name, architecture.config.id2label.values()))
        flags = flag_columns(data.rows)
        has_flags = not data.labels and (len(names & set(flags)) > 1 or len(flags) == architecture.outputs)
        return has_flags or _are_label_sets(data.labels, {architecture.outputs})

    @classmethod
    def recognises_outputs(cls, outputs: Any, data: Callable[[], DataGlimpse]) -> bool:
        widths = row_widths(outputs) - {1}
        if not widths:
            return False
        return _are_label_sets(data().labels, widths) or (
            not data().labels and len(flag_columns(data().rows)) in widths
        )

    @classmethod
    def check_architecture(cls, architecture: Architecture) -> None:
        if not architecture.scores_whole_samples:
            raise UserError(f"task=multi_label does not suit a {architecture.name}. Drop task, or give a classifier.")

    @classmethod
    def screening_task(cls) -> type[Task]:
        return LabelProbabilities

    def _target(self, index: int) -> Any:
        target = self.dataset.target(index) if self._has_any_label else None
        return [target] if isinstance(target, str) else target

    def _labels_in(self, target: Any) -> list[str]:
        """Return a sample's labels. A text that is no class's name may list several, with a mark between them."""
        if isinstance(target, dict):
            return [column for column, flag in target.items() if flag]
        labels: list[str] = []
        for text in target:
            if plain_label(text) in self._aliases:
                parts = [text]
            elif all(plain_label(word) in self._aliases for word in text.split()):
                parts = text.split()
            else:
                parts = re.split(r"[,;|]", text)
            labels += filter(None, map(label_text, parts))
        return labels

    def _outputs_of_labels(self) -> dict[str, int]:
        """Return the output that each label or column stands for. Raise UserError where that would be a guess."""
        first = next(self._targets())
        if isinstance(first, dict):
            return self._outputs_of_columns(list(first))
        used = sorted({label for target in self._targets() for label in self._labels_in(target)})
        found = map_labels(lambda: used, self._classes, file_names=self.dataset.class_names)
        if found is None:
            raise UserError(f"data.eval has the labels {some(used)}, which name no class. Correct or remove them.")
        if not self._classes.has_real_names:
            self._names = [found.names.get(index, name) for index, name in enumerate(self._names)]
        return {label: int(output) for label, output in zip(used, found.classes, strict=True) if output != NO_LABEL}

    def _outputs_of_columns(self, columns: list[str]) -> dict[str, int]:
        """Return the output of each column of 0 and 1, by its name. A model without names has learnt their order."""
        if not self._classes.has_real_names and len(columns) == len(self._names):
            self._names = columns
            return {column: index for index, column in enumerate(columns)}
        outputs = matched_names(columns, self._classes.names() or [[name] for name in self._names])
        self._scored_outputs = set(outputs.values())
        if unread := [column for column in columns if column not in outputs]:
            self._notes.append(
                f"The columns {some(unread)} of data.eval are no classes of the model, and were not read."
            )
        if unscored := [name for index, name in enumerate(self._names) if index not in self._scored_outputs]:
            self._notes.append(f"data.eval has no column for {some(unscored)}, so those classes were not scored.")
        return outputs

    def _found_in(self, answer: NDArray[Any]) -> Found:
        return {(self._names[index], index) for index in self._scored_outputs if answer[index] > self._threshold}

    def _true_in(self, index: int) -> Found:
        target = self._target(index)
        if self._are_flags:
            outputs = [output for output, flag in enumerate(target) if flag == "1"]
        else:
            outputs = [self._outputs[label] for label in self._labels_in(target) if label in self._outputs]
        return {(self._names[output], output) for output in outputs}

    def _is_at_chance(self, workload: Workload, reference: Workload) -> bool:
        found: Counter[Any] = Counter()
        true: Counter[Any] = Counter()
        samples = 0
        for got, wanted in self._sets(workload, reference, True):
            found.update(got)
            true.update(wanted)
            samples += 1
        by_luck = 2 * sum(found[label] * true[label] for label in true) / samples / max(found.total() + true.total(), 1)
        return self._headline(workload, reference) <= min(ABOVE_CHANCE * by_luck, (1 + by_luck) / 2 - 1e-9)

    def _more_remarks(self, final: Workload, reference: Workload) -> Measurement:
        return super()._more_remarks(final, reference).plus(self._output.remarks()).plus(Measurement(notes=self._notes))


class LabelProbabilities(_LabelScores, Closeness):
    """Scores the probability that two models share, as a part of all that they give to a sample's labels."""

    metrics = (closeness_metric("probability_match", "probability match"),)

    def _closeness(self, got: NDArray[Any], wanted: NDArray[Any]) -> float:
        if not self._threshold:
            got, wanted = expit(got), expit(wanted)
        return float(np.nan_to_num(1 - np.abs(got - wanted).sum() / max((got + wanted).sum(), 1)))


def _has_a_label(target: Any) -> bool:
    return any(target.values()) if isinstance(target, dict) else bool(target)


def _are_label_sets(labels: Sequence[Any], widths: set[int]) -> bool:
    """Return whether these labels are lists of classes, or of 0 and 1 for each class, and not always just one class."""
    lists = [unquoted(label) for label in labels if label not in (None, "")]
    if not lists or not all(isinstance(items, list) for items in lists):
        return False
    if all(len(items) in widths and all(item in (0, 1) for item in items) for items in lists):
        return any(sum(items) != 1 for items in lists)
    are_classes = all(isinstance(item, str | int) for items in lists for item in items)
    return are_classes and len(set(map(len, lists))) > 1
