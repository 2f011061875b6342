"""A classifier's likeliest classes, and the metrics that are scored on them."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

# This many classes are kept for each sample, which is what top-5 accuracy needs.
TOP = 5
# This stands in for a class where the model gave none.
NO_ANSWER = -1


@dataclass(frozen=True)
class Answers:
    """What a scorer is given, with a row per sample. A scorer returns None where its metric does not apply."""

    # The five likeliest classes, with the best first.
    top: NDArray[np.int32]
    # The unoptimised model's five likeliest classes.
    reference_top: NDArray[np.int32]
    labels: NDArray[np.int64] | None
    classes: int


def top1(answers: Answers) -> NDArray[np.bool_] | None:
    """Return, for each sample, whether the likeliest class is the right one."""
    return None if answers.labels is None else answers.top[:, 0] == answers.labels


def top5(answers: Answers) -> NDArray[np.bool_] | None:
    """Return, for each sample, whether the right class is among the five likeliest, if the model has more than five."""
    if answers.labels is None or answers.classes <= TOP:
        return None
    return np.asarray((answers.top == answers.labels[:, None]).any(axis=1))


def agreement(answers: Answers) -> NDArray[np.bool_]:
    """Return, for each sample, whether the likeliest class is the same as the unoptimised model's."""
    return answers.top[:, 0] == answers.reference_top[:, 0]


def top_classes(scores: torch.Tensor) -> NDArray[np.int32]:
    """Return each sample's five likeliest classes.

    NO_ANSWER fills the row of a sample whose scores hold a NaN, and any places past the model's last class.
    """
    best = likeliest(scores)
    best[scores.isnan().any(dim=1)] = NO_ANSWER
    return np.pad(best.numpy().astype(np.int32), ((0, 0), (0, TOP - best.shape[1])), constant_values=NO_ANSWER)


def likeliest(scores: torch.Tensor) -> torch.Tensor:
    """Return each row's five likeliest classes.

    int8 scores often tie, and then the lower class wins, as with argmax.
    """
    return scores.argsort(dim=1, descending=True, stable=True)[:, :TOP]
