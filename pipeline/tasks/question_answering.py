"""The task of finding the answer to a question in its context."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.cache import Cache
from pipeline.core.errors import UserError
from pipeline.core.raw import answer_spans
from pipeline.core.raw.windows import Window
from pipeline.core.results.metrics import Metric
from pipeline.core.stats.bootstrap import Aggregate
from pipeline.data.dataset import Dataset
from pipeline.data.forms.questions import Questions
from pipeline.tasks.common.closeness import Closeness, closeness_metric
from pipeline.tasks.common.evaluation import Scores
from pipeline.tasks.common.found_sets import F1
from pipeline.tasks.common.targets import TargetTask
from pipeline.tasks.common.task import Fit, Task
from pipeline.tasks.common.windowed import Windowed
from pipeline.workload import Workload
from pipeline.workload.model_info import Architecture, TaskTraits

EXACT_MATCH = Metric("exact_match", "exact match", "%", "higher", is_share=True)
# Models are trained on SQuAD, and their scores reported, with windows of this many tokens.
WINDOW_TOKENS = 384
# A span that is picked at random shares about this much with the right answer.
CHANCE_F1 = 0.1
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


class QuestionAnswering(Windowed, TargetTask):
    """Scores the best span by SQuAD's F1 and exact match, against the best fitting of a question's right answers."""

    traits = TaskTraits(
        label_columns=("answers", "answer", "answer_text"),
        needs_pairs=True,
        answers_each_position=True,
        window_tokens=WINDOW_TOKENS,
        table_form=Questions('{"question": "Where is Ada?", "context": "Ada is in Oslo.", "answers": ["Oslo"]}'),
    )
    metrics = (F1, EXACT_MATCH)
    label_word = "answers"
    decode = staticmethod(answer_spans.decode)  # type: ignore[assignment]

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        # A test split has no answer to any question. In SQuAD 2, some questions truly have none.
        self._has_any_answer = any(dataset.target(index) for index in range(len(dataset)))
        super().__init__(dataset, model, cache, fit)
        if not all(self._targets()):
            self._decoding = {"may_be_empty": True}

    @classmethod
    def recognises(cls, architecture: Architecture) -> bool:
        return "ForQuestionAnswering" in architecture.name

    @classmethod
    def check_architecture(cls, architecture: Architecture) -> None:
        if not cls.recognises(architecture):
            raise UserError(
                f"task=question_answering does not suit a {architecture.name}. "
                "Drop task, or give a model that finds a span of its context."
            )

    @classmethod
    def screening_task(cls) -> type[Task]:
        return SpanProbabilities

    def _target(self, index: int) -> Any:
        return self.dataset.target(index) if self._has_any_answer else None

    def _answer_of(self, windows: Sequence[Window], sample: Any, target: Any) -> NDArray[np.str_]:
        return np.array(answer_spans.decode(windows, sample, None, **self._decoding)["answer"])

    def _kind_of_answers(self) -> object:
        return super()._kind_of_answers(), self._decoding

    def _score_by(self, workload: Workload, reference: Workload, by_labels: bool) -> Sequence[Scores]:
        overlaps = []
        matches = []
        for index, got, before in self._answer_pairs(workload, reference):
            words = _words_of(str(got))
            right = [_words_of(answer) for answer in (self._target(index) if by_labels else [str(before)])]
            right = [answer for answer in right if answer] or [[]]
            overlaps.append(max(_f1(words, answer) for answer in right))
            matches.append(words in right)
        return Aggregate(np.mean, np.array(overlaps)), np.array(matches, dtype=float)

    def _is_at_chance(self, workload: Workload, reference: Workload) -> bool:
        return self._headline(workload, reference) < CHANCE_F1


class SpanProbabilities(Windowed, Closeness):
    """Scores the probability that two models share for where the answer starts, and for where it ends."""

    metrics = (closeness_metric("probability_match", "probability match"),)

    def _answer_of(self, windows: Sequence[Window], sample: Any, target: Any) -> NDArray[np.float32]:
        return np.hstack([answer_spans.probabilities_in(window) / len(windows) for window in windows]).astype(
            np.float32
        )

    def _closeness(self, got: NDArray[Any], wanted: NDArray[Any]) -> float:
        return float(np.nan_to_num(np.minimum(got, wanted)).sum() / 2)


def _words_of(answer: str) -> list[str]:
    """Return an answer's words as SQuAD compares them: in lower case, and without punctuation and articles."""
    return re.sub(r"\b(a|an|the)\b", " ", answer.lower().translate(_WITHOUT_PUNCTUATION)).split()


def _f1(words: list[str], right: list[str]) -> float:
    shared = (Counter(words) & Counter(right)).total()
    return 2 * shared / (len(words) + len(right)) if words or right else 1.0
