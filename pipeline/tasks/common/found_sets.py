"""Tasks whose answer for a sample is a set, such as of labels or entities, and which are scored by F1."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.results.metrics import Metric
from pipeline.core.results.result import ClassCount, Measurement
from pipeline.core.stats.bootstrap import Aggregate
from pipeline.tasks.common.evaluation import Scores
from pipeline.tasks.common.targets import AGREEMENT, TargetTask
from pipeline.workload import Workload

F1 = Metric("f1", "F1", "%", "higher", is_headline=True)
# Each thing that is found is its class's name, followed by whatever else tells it apart, such as its place.
Found = set[tuple[Hashable, ...]]


class FoundSets(TargetTask):
    """A task that is scored by micro-averaged F1. A subclass turns an answer, and a label, into a set."""

    metrics = (F1,)

    @abstractmethod
    def _found_in(self, answer: NDArray[Any]) -> Found:
        """Return what the model has found in a sample."""

    @abstractmethod
    def _true_in(self, index: int) -> Found:
        """Return what the sample's label says there is to find."""

    def _sets(self, workload: Workload, reference: Workload, by_labels: bool) -> Iterator[tuple[Found, Found]]:
        """Yield for each sample what the workload found, and what it should have."""
        for index, got, before in self._answer_pairs(workload, reference):
            yield self._found_in(got), self._true_in(index) if by_labels else self._found_in(before)

    def _score_by(self, workload: Workload, reference: Workload, by_labels: bool) -> Sequence[Scores]:
        counts = [(len(got & true), len(got) + len(true)) for got, true in self._sets(workload, reference, by_labels)]
        return [Aggregate(micro_f1, *np.array(counts).T)]

    def telling_samples(self, metric: Metric, reference: Workload) -> int:
        sets = self._sets(reference, reference, self.has_labels and metric != AGREEMENT)
        return sum(bool(got or true) for got, true in sets)

    def _more_remarks(self, final: Workload, reference: Workload) -> Measurement:
        before, after = (self._right_by_class(workload, reference) for workload in (reference, final))
        classes = [ClassCount(str(name), count, after[name]) for name, count in sorted(before.items(), key=str)]
        if before or self.has_labels:
            return Measurement(classes=classes)
        return Measurement(notes=["The unoptimised model finds nothing in these samples, so they can show no loss."])

    def _right_by_class(self, workload: Workload, reference: Workload) -> Counter[Hashable]:
        right: Counter[Hashable] = Counter()
        for got, true in self._sets(workload, reference, self.has_labels):
            right.update(found[0] for found in got & true)
        return right


def micro_f1(right: NDArray[Any], found_and_true: NDArray[Any]) -> float:
    """Return F1 from each sample's count of right finds, and its count of all finds plus all true ones."""
    total = found_and_true.sum()
    return float(2 * right.sum() / total) if total else 1.0
