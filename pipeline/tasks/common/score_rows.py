"""Tasks that keep a model's row of scores as it is."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.cache import Cache
from pipeline.data.dataset import Dataset
from pipeline.tasks.common.class_scores import find_class_scores
from pipeline.tasks.common.closeness import Closeness
from pipeline.tasks.common.task import Fit, Task
from pipeline.workload import Workload


class ScoreRows(Task):
    """A task whose answer for a sample is its row of the output that holds the scores."""

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        self._output = find_class_scores(model, dataset, as_they_are=True)
        super().__init__(dataset, model, cache, fit)

    def answers_in(self, outputs: Any, samples: int) -> Iterable[NDArray[Any]]:
        return self._output.of(outputs, samples).double().numpy()

    def _kind_of_answers(self) -> object:
        return "rows", self._output.index


class ScoresAmongOthers(ScoreRows, Closeness):
    """A closeness for scores that have no scale of their own, so that a difference counts against their spread."""

    @abstractmethod
    def _closeness_among(self, got: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.float64]:
        """Return the closeness of each sample, from the rows of all of them."""

    def _closeness(self, got: NDArray[Any], wanted: NDArray[Any]) -> float:
        return float(self._closeness_among(got[None], wanted[None])[0])

    def _closeness_by_sample(self, workload: Workload, reference: Workload) -> NDArray[np.float64]:
        got, wanted = (np.array([row for _, row in self.answers_of(one)]) for one in (workload, reference))
        return self._closeness_among(got, wanted)
