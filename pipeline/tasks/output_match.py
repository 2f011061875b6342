"""The task of any model that no other task recognises."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.core.results.result import Measurement
from pipeline.tasks.common.closeness import Closeness, closeness_metric, thinned
from pipeline.workload import Workload
from pipeline.workload.model_info import Architecture, TaskTraits
from pipeline.workload.tensors import relative_error, tensors_in


class OutputMatch(Closeness):
    """Scores each sample as one minus the relative error of its worst output."""

    # Nothing tells which part of an output is padding.
    traits = TaskTraits(label_columns=(), answers_each_position=True)
    metrics = (closeness_metric("output_match", "output match"),)
    precedence = -2

    @classmethod
    def recognises(cls, architecture: Architecture) -> bool:
        return True

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        note = (
            "No task suits this model and its data, so only its raw outputs were compared with the original's. That "
            "cannot tell whether its answers changed or got worse; task or data.evaluate can."
        )
        return super().remarks(final, reference).plus(Measurement(notes=[note]))

    def answers_in(self, outputs: Any, samples: int) -> Iterable[NDArray[Any]]:
        """Return the single sample's answer: an array with a row for each output, padded with NaN."""
        rows = [torch.from_numpy(thinned(tensor)) for tensor in tensors_in(outputs)]
        return [torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=np.nan).numpy()]

    def _closeness(self, got: NDArray[Any], wanted: NDArray[Any]) -> float:
        error = relative_error(list(torch.from_numpy(got)), list(torch.from_numpy(wanted))) or 0
        return max(1 - error, 0)
