"""Tasks without labels: how close a workload's outputs stay to the unoptimised model's."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.core.results.interval import Interval
from pipeline.core.results.metrics import Metric
from pipeline.core.stats.location import mean_error
from pipeline.tasks.common.evaluation import Scores
from pipeline.tasks.common.task import Task
from pipeline.workload import Workload

# Of a larger output, a seeded choice of this many values is kept.
MOST_VALUES = 8192


class Closeness(Task):
    """A task that compares answers with the unoptimised model's.

    A subclass says what it keeps of an answer, and how close two answers are.
    """

    @classmethod
    def screening_task(cls) -> type[Task]:
        return cls

    @abstractmethod
    def _closeness(self, got: NDArray[Any], wanted: NDArray[Any]) -> float:
        """Return how close an answer is to the unoptimised model's, with 1 for the same."""

    def score(self, workload: Workload, reference: Workload) -> dict[Metric, Scores]:
        return {self.metrics[0]: self._closeness_by_sample(workload, reference)}

    def change(self, metric: Metric, final: Workload, reference: Workload) -> Interval:
        lost = 1 - self._closeness_by_sample(final, reference)
        mean = float(lost.mean())
        error = mean_error(lost) if len(lost) > 1 else 1.0
        return Interval(-mean, -mean - error, error - mean)

    def _closeness_by_sample(self, workload: Workload, reference: Workload) -> NDArray[np.float64]:
        pairs = zip(self.answers_of(workload), self.answers_of(reference), strict=True)
        scores = (1.0 if _same(got, wanted) else self._closeness(got, wanted) for (_, got), (_, wanted) in pairs)
        return np.fromiter(scores, np.float64)


def closeness_metric(name: str, label: str) -> Metric:
    """Return a headline metric in percent that is scored against the unoptimised model's answers."""
    return Metric(name, label, "%", "higher", is_headline=True, is_relative=True, digits=2)


def thinned(tensor: torch.Tensor) -> NDArray[np.float32]:
    """Return the tensor's values in a row, or a seeded choice of them if they are many."""
    values = tensor.flatten().float().numpy()
    if len(values) <= MOST_VALUES:
        return values
    return values[np.random.default_rng(0).integers(len(values), size=MOST_VALUES)]


def _same(got: NDArray[Any], wanted: NDArray[Any]) -> bool:
    return np.array_equal(got, wanted, equal_nan=True)
