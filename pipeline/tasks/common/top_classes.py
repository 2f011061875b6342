"""A classifier's likeliest classes, and the metrics that are scored on them."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

TOP = 5
NO_ANSWER = -1


@dataclass(frozen=True)
class Answers:
    """What a scorer is given, with a row per sample. It returns None where its metric does not apply."""

    top: NDArray[np.int32]  # the five likeliest classes, best first
    reference_top: NDArray[np.int32]  # the unoptimised model's
    labels: NDArray[np.int64] | None
    classes: int


def top1(answers: Answers) -> NDArray[np.bool_] | None:
    """Whether the likeliest class is the right one."""
    return None if answers.labels is None else answers.top[:, 0] == answers.labels


def top5(answers: Answers) -> NDArray[np.bool_] | None:
    """Whether the right class is among the five likeliest, for a model that has more."""
    if answers.labels is None or answers.classes <= TOP:
        return None
    return np.asarray((answers.top == answers.labels[:, None]).any(axis=1))


def agreement(answers: Answers) -> NDArray[np.bool_]:
    """Whether the likeliest class is the unoptimised model's."""
    return answers.top[:, 0] == answers.reference_top[:, 0]


def top_classes(scores: torch.Tensor) -> NDArray[np.int32]:
    """Each sample's five likeliest classes. NO_ANSWER fills the row of one with NaN, and places past the last class."""
    best = likeliest(scores)
    best[scores.isnan().any(dim=1)] = NO_ANSWER
    return np.pad(best.numpy().astype(np.int32), ((0, 0), (0, TOP - best.shape[1])), constant_values=NO_ANSWER)


def likeliest(scores: torch.Tensor) -> torch.Tensor:
    """Each row's five likeliest classes. int8 scores often tie; the lower class then wins, as with argmax."""
    return scores.argsort(dim=1, descending=True, stable=True)[:, :TOP]
