"""The task of giving each sample a vector."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.cache import Cache
from pipeline.core.errors import UserError
from pipeline.core.results.result import Measurement
from pipeline.data.dataset import Dataset
from pipeline.tasks.common.closeness import Closeness, closeness_metric, thinned
from pipeline.tasks.common.predictions import Predictor
from pipeline.tasks.common.task import Fit
from pipeline.workload import Workload
from pipeline.workload.model_info import SENTENCE_EMBEDDER, USUAL_EMBEDDING_NAMES, Architecture, TaskTraits
from pipeline.workload.tensors import tensor_names, tensors_in


class Embedding(Closeness):
    """Scores each sample by the cosine between its embedding and the unoptimised model's."""

    traits = TaskTraits(
        label_columns=(),
        takes_pairs=False,
        output_names=USUAL_EMBEDDING_NAMES,
        pools_to_a_vector=True,
    )
    metrics = (closeness_metric("cosine", "cosine"),)

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        super().__init__(dataset, model, cache, fit)
        outputs = Predictor(model)(dataset.at_length(model.length).example(1))
        names = tensor_names(outputs, "output")
        tensors = tensors_in(outputs)
        vectors = [index for index, tensor in enumerate(tensors) if tensor.is_floating_point() and tensor.numel() > 1]
        if not vectors:
            raise UserError("task=embedding needs a vector for each sample, and this model returns none. Drop task.")
        self._index = next((index for index in vectors if names[index] in self.traits.output_names), vectors[0])
        self._notes = []
        if len(vectors) > 1:
            self._notes.append(f"Of the model's outputs, {names[self._index]} was taken for its embedding.")
        axes = model.source.probe.output_axes
        has_a_row_per_sample = tensors[self._index].ndim == 2 and axes and axes[self._index].axis == 0
        if not has_a_row_per_sample:
            self._one_by_one = True

    @classmethod
    def recognises(cls, architecture: Architecture) -> bool:
        name = architecture.name
        is_bare_encoder = name.endswith("Model") and "LMHead" not in name and not name.endswith("LMModel")
        return name == SENTENCE_EMBEDDER or is_bare_encoder

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        facts = {"scored_output": str(self._index)} if self._index else {}
        return super().remarks(final, reference).plus(Measurement(facts=facts, notes=self._notes))

    def answers_in(self, outputs: Any, samples: int) -> Iterable[NDArray[Any]]:
        return map(thinned, tensors_in(outputs)[self._index].reshape(samples, -1))

    def _closeness(self, got: NDArray[Any], wanted: NDArray[Any]) -> float:
        ours, theirs = got.astype(np.float64), wanted.astype(np.float64)
        norms = np.linalg.norm(ours) * np.linalg.norm(theirs)
        return min(float(ours @ theirs / norms), 1.0) if 0 < norms < np.inf else 0.0
