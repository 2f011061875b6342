"""How a search screens a classifier, on samples without labels."""

from collections.abc import Iterable
from typing import Any

import torch
from numpy.typing import NDArray

from pipeline.core.cache import Cache
from pipeline.data.dataset import Dataset
from pipeline.data.subset import Subset
from pipeline.tasks.common.class_scores import find_class_scores
from pipeline.tasks.common.closeness import Closeness, closeness_metric
from pipeline.tasks.common.task import Fit
from pipeline.workload import Workload


class Probabilities(Closeness):
    """Scores the probability mass that two classifiers' answers share.

    It tells two models apart long before a label would.
    """

    metrics = (closeness_metric("probability_match", "probability match"),)

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        if isinstance(dataset, Subset):
            dataset = dataset.spliced()
        self._scores = find_class_scores(model, dataset)
        super().__init__(dataset, model, cache, fit)

    def answers_in(self, outputs: Any, samples: int) -> Iterable[NDArray[Any]]:
        return self._scores.of(outputs, samples).float().numpy()

    def _closeness(self, got: NDArray[Any], wanted: NDArray[Any]) -> float:
        ours, theirs = torch.from_numpy(got), torch.from_numpy(wanted)
        if self._scores.threshold == 0.5:  # The single score is a sigmoid's, so it is a probability already.
            return 1 - float((ours - theirs).abs().sum().nan_to_num(1).clamp(max=1))
        if theirs.min() < 0 or abs(float(theirs.sum()) - 1) > 1e-3:  # The scores are still logits.
            ours, theirs = ours.softmax(dim=0), theirs.softmax(dim=0)
        return 1 - float(((ours - theirs).abs().sum() / 2).nan_to_num(1).clamp(max=1))
