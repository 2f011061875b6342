"""The task of tagging each word, as in finding named entities."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.cache import Cache
from pipeline.core.errors import UserError, some
from pipeline.core.raw import entities
from pipeline.core.raw.entities import Tag, entities_in, parsed_tags, word_probabilities
from pipeline.core.raw.windows import Window
from pipeline.core.results.result import Measurement
from pipeline.data.dataset import Dataset
from pipeline.data.forms.tagged_words import TaggedWords
from pipeline.data.subset import Subset
from pipeline.tasks.common import class_order
from pipeline.tasks.common.class_names import matched_names
from pipeline.tasks.common.closeness import Closeness, closeness_metric
from pipeline.tasks.common.found_sets import Found, FoundSets
from pipeline.tasks.common.task import Fit, Task
from pipeline.tasks.common.windowed import Windowed
from pipeline.workload import Workload
from pipeline.workload.model_info import Architecture, TaskTraits, are_placeholders

# A tagger with a lower F1 than this has found next to nothing.
CHANCE_F1 = 0.05
# This stands for the class of a word that has no token, or whose scores are not finite.
NO_CLASS = -1
# Training scripts give this number to a word that is to be ignored.
_IGNORED = "-100"
_NAME_THE_TAGS = "Give data.classes, a file with the tag that each number stands for, one a line."


class Tagging(Windowed, FoundSets):
    """Scores the F1 of whole entities, as seqeval does, by the class of each word's first token."""

    traits = TaskTraits(
        label_columns=("ner_tags", "tags", "labels", "label", "ner", "upos", "pos_tags"),
        takes_pairs=False,
        answers_each_position=True,
        window_tokens=math.inf,
        table_form=TaggedWords('{"tokens": ["Ada", "saw", "Oslo"], "ner_tags": ["B-PER", "O", "B-LOC"]}'),
    )
    label_word = "tags"
    what_to_check = "the weights, and the names of the tags in data.classes"
    decode = staticmethod(entities.decode)  # type: ignore[assignment]

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        super().__init__(dataset, model, cache, fit)
        used = sorted({str(tag) for target in self._targets() for tag in target["tags"]} - {_IGNORED})
        are_numbers = bool(used) and all(tag.isdecimal() for tag in used)
        classes = list(model.source.classes)
        names_of_numbers = list(dataset.class_names)
        if dataset.class_list:
            # Beside a model's own names, the list says what the data's numbers mean. Otherwise it names the outputs.
            names_the_data = are_numbers and not are_placeholders(classes) and not names_of_numbers
            listed = [names[0] for names in dataset.model_classes(0 if names_the_data else len(classes), ()).names()]
            classes = classes if names_the_data else listed
            names_of_numbers = names_of_numbers or listed
        elif are_placeholders(classes) and len(names_of_numbers) == len(classes):
            classes = names_of_numbers
        if used and are_placeholders(classes) and not set(used) <= set(classes):
            raise UserError(f"The model does not name its tags, so no entity can be told. {_NAME_THE_TAGS}")
        self._decoding = {"classes": classes}
        self._model_tags = parsed_tags(classes)
        names = used
        if are_numbers:
            if max(map(int, used)) >= len(names_of_numbers or classes):
                raise UserError(f"data.eval has a tag {max(map(int, used))}, which nothing names. {_NAME_THE_TAGS}")
            if not names_of_numbers:
                self._check_order(model)
            names = [(names_of_numbers or classes)[int(tag)] for tag in used]
        self._data_tags = dict(zip(used, self._as_the_model_names_them(names), strict=True))

    @classmethod
    def recognises(cls, architecture: Architecture) -> bool:
        return "ForTokenClassification" in architecture.name

    @classmethod
    def check_architecture(cls, architecture: Architecture) -> None:
        if not cls.recognises(architecture):
            raise UserError(f"task=tagging does not suit a {architecture.name}. Drop task, or give a token classifier.")

    @classmethod
    def decoding_of(cls, model: Workload) -> dict[str, Any]:
        return {"classes": list(model.source.classes)}

    @classmethod
    def screening_task(cls) -> type[Task]:
        return TagProbabilities

    def _as_the_model_names_them(self, names: Sequence[str]) -> list[Tag]:
        """Return the data's tags, with each type of entity spelt as the model spells it."""
        types = sorted({tag[1] for tag in self._model_tags if tag})
        # The O is added so that tags without a position are read as the model's are, even if the data have no O.
        tags = parsed_tags([*names, "O"] if None in self._model_tags else names)[: len(names)]
        places = matched_names((tag[1] for tag in tags if tag), [[kind] for kind in types])
        return [(tag[0], types[places[tag[1]]]) if tag and tag[1] in places else tag for tag in tags]

    def _check_order(self, model: Workload) -> None:
        """Raise UserError if the model's answers show that the data number their tags otherwise than it does."""
        chosen = [index for index in self.dataset.order(0) if self._is_labelled[index]][: class_order.SAMPLES]
        truth: list[str] = []
        answered: list[int] = []
        for place, answer in self._answers_on(Subset(self.dataset, chosen, with_labels=True), model):
            truth += self._tags_of(chosen[place])
            answered += answer.tolist()
        pairs = [(int(tag), got) for tag, got in zip(truth, answered, strict=True) if tag.isdecimal() and got >= 0]
        if pairs and class_order.fits_another_order(
            np.array(pairs)[:, 0], np.array(pairs)[:, 1], len(self._model_tags)
        ):
            raise UserError(
                f"The model's answers show that data.eval numbers the tags in another order. {_NAME_THE_TAGS}"
            )

    def _answer_of(self, windows: Sequence[Window], sample: Any, target: Any) -> NDArray[np.int16]:
        spans = None
        if target:
            ends = np.cumsum(np.add(target["lengths"], 1)) - 1
            spans = np.stack([ends - target["lengths"], ends], axis=1)
        probabilities = word_probabilities(windows, sample, spans)[1]
        if target:
            probabilities = probabilities[[tag != _IGNORED for tag in target["tags"]]]
        return np.where(probabilities.sum(axis=1) > 0, probabilities.argmax(axis=1), NO_CLASS).astype(np.int16)

    def _tags_of(self, index: int) -> list[str]:
        """Return the tags of a sample's words, as the data write them, but for the words that are to be ignored."""
        return [str(tag) for tag in self._target(index)["tags"] if tag != _IGNORED]

    def _found_in(self, answer: NDArray[Any]) -> Found:
        return set(entities_in([None if index == NO_CLASS else self._model_tags[index] for index in answer]))

    def _true_in(self, index: int) -> Found:
        return set(entities_in([self._data_tags.get(tag) for tag in self._tags_of(index)]))

    def _is_at_chance(self, workload: Workload, reference: Workload) -> bool:
        return self._headline(workload, reference) < CHANCE_F1

    def _more_remarks(self, final: Workload, reference: Workload) -> Measurement:
        about = super()._more_remarks(final, reference)
        return replace(about, notes=[*about.notes, *self._notes_on_types(reference)]) if self.has_labels else about

    def _notes_on_types(self, reference: Workload) -> list[str]:
        """Return notes on the types of entity that only the model has, or only the data, since both lower its F1."""
        found: Counter[Any] = Counter()
        true: Counter[Any] = Counter()
        for got, wanted in self._sets(reference, reference, True):
            found.update(entity[0] for entity in got)
            true.update(entity[0] for entity in wanted)
        notes = []
        if extra := sorted(set(found) - set(true)):
            others = found.total() + true.total() - sum(found[kind] for kind in extra)
            without = 200 * self._right_by_class(reference, reference).total() / max(others, 1)
            notes.append(
                f"The model also predicts {some(extra)}, which data.eval never has. That counts against it: "
                f"without those, the unoptimised model's F1 would be {without:.2f}."
            )
        if unknown := sorted(set(true) - {tag[1] for tag in self._model_tags if tag}):
            notes.append(f"data.eval has {some(unknown)}, for which the model has no tag. Those count as missed.")
        return notes


class TagProbabilities(Windowed, Closeness):
    """Scores the probability that two taggers share, as a part of all that they give to entities in a text."""

    metrics = (closeness_metric("probability_match", "probability match"),)

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        super().__init__(dataset, model, cache, fit)
        self._is_entity = np.array([tag is not None for tag in parsed_tags(model.source.classes)])

    def _answer_of(self, windows: Sequence[Window], sample: Any, target: Any) -> NDArray[np.float32]:
        return word_probabilities(windows, sample)[1].astype(np.float32)

    def _closeness(self, got: NDArray[Any], wanted: NDArray[Any]) -> float:
        moved = np.nan_to_num(np.abs(got - wanted), nan=1).sum() / 2
        return max(1 - float(moved / max(wanted[:, self._is_entity].sum(), 1)), 0)
