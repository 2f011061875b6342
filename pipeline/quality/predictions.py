"""Putting data through the very workload that was timed."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils import _pytree as pytree

from pipeline import progress
from pipeline.cache import cached
from pipeline.data.image_preprocessing import Preprocessor
from pipeline.data.images import ImageFolder
from pipeline.errors import UserError
from pipeline.machine.hardware import describe_hardware
from pipeline.models.identity import workload_digest
from pipeline.settings import Settings
from pipeline.workload import Inputs, Workload, map_tensors, tensors_in

TOP = 5
UNREADABLE, NO_ANSWER = -2, -1


def predict(workload: Workload, inputs: Inputs) -> Any:
    """Outputs on the CPU for any number of samples. The workload itself sees only its timed shape."""
    count, size = len(tensors_in(inputs)[0]), workload.batch_size
    parts = []
    for start in range(0, count, size):
        rows = torch.arange(start, start + size).clamp(max=count - 1)  # the last batch is padded
        with workload.active():
            outputs = workload.bind(_as_timed(workload, inputs, rows))()
            # Copied, since an engine writes each call's outputs to the same place.
            parts.append(map_tensors(_on_host, outputs))
    return pytree.tree_map(lambda *pieces: _joined(pieces, count), *parts)


def _as_timed(workload: Workload, inputs: Inputs, rows: torch.Tensor) -> Inputs:
    def conform(timed: Any, given: Any) -> Any:
        if not isinstance(timed, torch.Tensor):
            return given
        if given.shape[1:] != timed.shape[1:]:
            raise UserError(
                f"The model is timed on samples of shape {list(timed.shape[1:])} and was given "
                f"{list(given.shape[1:])}. Make the data and input_shape (or inputs) agree."
            )
        return torch.empty_like(timed).copy_(given[rows])

    return pytree.tree_map(conform, workload.inputs, inputs)


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(
        "cpu", torch.float32 if tensor.element_size() == 2 and tensor.is_floating_point() else None, copy=True
    )


def _joined(pieces: tuple[Any, ...], count: int) -> Any:
    return torch.cat(pieces)[:count] if isinstance(pieces[0], torch.Tensor) and pieces[0].ndim else pieces[0]


def class_scores(outputs: Any) -> torch.Tensor:
    scores = outputs["logits"] if isinstance(outputs, dict) and "logits" in outputs else None
    scores = next(iter(tensors_in(outputs)), None) if scores is None else scores
    if scores is None or scores.ndim < 2 or scores.shape[1] < 2 or scores[0].numel() != scores.shape[1]:
        raise UserError(
            "data.eval needs a classifier, with a score for each class. For other outputs, add "
            "data.evaluate=file.py:callable."
        )
    return scores.flatten(1)


def likeliest(scores: torch.Tensor) -> torch.Tensor:
    """int8 scores often tie. The lower class then wins, as with the argmax that a shipped model gets."""
    return scores.argsort(dim=1, descending=True, stable=True)[:, :TOP]


def identity(workload: Workload) -> object:
    """All that a workload's answers depend on. The batch size is not part of it."""
    hardware = describe_hardware(workload.device)
    return workload_digest(workload), hardware["cpu_features"], hardware["gpu"]


def top_classes(
    workload: Workload, images: ImageFolder, preprocessor: Preprocessor, settings: Settings
) -> NDArray[np.int32]:
    """Each image's five likeliest classes, best first."""

    def fill(entry: Path) -> None:
        top = np.full((len(images.files), TOP), UNREADABLE, dtype=np.int32)
        for indices, batch in images.batches(preprocessor, workload.batch_size):
            scores = class_scores(predict(workload, batch))
            best = likeliest(scores)
            best[scores.isnan().any(dim=1)] = NO_ANSWER
            top[indices] = NO_ANSWER
            top[indices, : best.shape[1]] = best.numpy()
            progress.report("evaluating", indices[-1] + 1, len(images.files))
        np.save(entry / "top.npy", top)

    return np.load(
        cached(settings, "predictions", (identity(workload), preprocessor.key, images.digest), fill) / "top.npy"
    )
