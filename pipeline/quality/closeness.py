"""Tasks without labels: how close a workload's outputs stay to the unoptimised model's."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.cache import Cache
from pipeline.data.dataset import Dataset
from pipeline.errors import UserError
from pipeline.quality.class_scores import find_class_scores
from pipeline.quality.dataset_task import DatasetTask, Fit
from pipeline.quality.predictions import Predictor
from pipeline.quality.task import Scores
from pipeline.results.interval import Interval
from pipeline.results.metrics import METRICS, Metric
from pipeline.results.result import Measurement
from pipeline.stats.location import mean_error
from pipeline.tensors import relative_error, tensor_names, tensors_in
from pipeline.workload import Workload

# Of a larger output, a seeded choice of this many values is kept.
MOST_VALUES = 8192
EMBEDDING_NAMES = ("embedding", "embeddings", "sentence_embedding", "pooler_output")


class Closeness(DatasetTask):
    """A subclass says what it keeps of an answer, and how close two are, with 1 for the same."""

    metric: Metric

    @abstractmethod
    def _closeness(self, got: NDArray[Any], wanted: NDArray[Any]) -> float: ...

    def score(self, workload: Workload, reference: Workload) -> dict[Metric, Scores]:
        pairs = zip(self._answers_of(workload), self._answers_of(reference), strict=True)
        scores = (1.0 if _same(got, wanted) else self._closeness(got, wanted) for (_, got), (_, wanted) in pairs)
        return {self.metric: np.fromiter(scores, np.float64)}

    def change(self, metric: Metric, final: Workload, reference: Workload) -> Interval:
        lost = 1 - self.score(final, reference)[metric]
        mean, error = float(lost.mean()), mean_error(lost) if len(lost) > 1 else 1.0
        return Interval(-mean, -mean - error, min(error - mean, 0))

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        readable = self._readable(reference)
        return self._on_samples(final, readable, readable)


class Embedding(Closeness):
    """The cosine between the two embeddings of each sample."""

    metric = METRICS["cosine"]

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        super().__init__(dataset, model, cache, fit)
        outputs = Predictor(model)(dataset.at_length(model.length).example(1))
        names, tensors = tensor_names(outputs, "output"), tensors_in(outputs)
        vectors = [index for index, tensor in enumerate(tensors) if tensor.is_floating_point() and tensor.numel() > 1]
        if not vectors:
            raise UserError("task=embedding needs a vector for each sample, and this model returns none. Drop task.")
        self._index = next((index for index in vectors if names[index] in EMBEDDING_NAMES), vectors[0])
        self._notes = [f"Of the model's outputs, {names[self._index]} was taken for its embedding."] * (
            len(vectors) > 1
        )
        axes = model.source.probe.output_axes
        is_a_row_each = tensors[self._index].ndim == 2 and axes and axes[self._index].axis == 0
        self._one_by_one |= not is_a_row_each

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        facts = {"scored_output": str(self._index)} if self._index else {}
        return super().remarks(final, reference).plus(Measurement(facts=facts, notes=self._notes))

    def _reduce(self, outputs: Any, samples: int) -> Iterable[NDArray[Any]]:
        return map(_thinned, tensors_in(outputs)[self._index].reshape(samples, -1))

    def _closeness(self, got: NDArray[Any], wanted: NDArray[Any]) -> float:
        ours, theirs = got.astype(np.float64), wanted.astype(np.float64)
        norms = np.linalg.norm(ours) * np.linalg.norm(theirs)
        return min(float(ours @ theirs / norms), 1.0) if 0 < norms < np.inf else 0.0


class Probabilities(Closeness):
    """The probability that a classifier's two answers share. It tells two models apart long before a label would."""

    metric = Metric("probability_match", "probability match", "%", "higher", is_relative=True)

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        self._scores = find_class_scores(model, dataset)
        super().__init__(dataset, model, cache, fit)

    def _reduce(self, outputs: Any, samples: int) -> Iterable[NDArray[Any]]:
        return self._scores.of(outputs, samples).float().numpy()

    def _closeness(self, got: NDArray[Any], wanted: NDArray[Any]) -> float:
        ours, theirs = torch.from_numpy(got), torch.from_numpy(wanted)
        if self._scores.threshold == 0.5:
            return 1 - float((ours - theirs).abs().sum().nan_to_num(1).clamp(max=1))
        if theirs.min() < 0 or abs(float(theirs.sum()) - 1) > 1e-3:  # they are no probabilities yet
            ours, theirs = ours.softmax(dim=0), theirs.softmax(dim=0)
        return 1 - float(((ours - theirs).abs().sum() / 2).nan_to_num(1).clamp(max=1))


class OutputMatch(Closeness):
    """For any other model: one less the relative error of each sample's worst output."""

    metric = METRICS["output_match"]

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        super().__init__(dataset, model, cache, fit)
        self._one_by_one = True  # nothing tells which part of an output is padding

    def _reduce(self, outputs: Any, samples: int) -> Iterable[NDArray[Any]]:
        """A row for each output, filled up with NaN."""
        rows = [torch.from_numpy(_thinned(tensor)) for tensor in tensors_in(outputs)]
        return [torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=np.nan).numpy()]

    def _closeness(self, got: NDArray[Any], wanted: NDArray[Any]) -> float:
        return max(1 - (relative_error([*torch.from_numpy(got)], [*torch.from_numpy(wanted)]) or 0), 0)


def _thinned(tensor: torch.Tensor) -> NDArray[np.float32]:
    values = tensor.flatten().float().numpy()
    if len(values) <= MOST_VALUES:
        return values
    return values[np.random.default_rng(0).integers(len(values), size=MOST_VALUES)]


def _same(got: NDArray[Any], wanted: NDArray[Any]) -> bool:
    return np.array_equal(got, wanted, equal_nan=True)
