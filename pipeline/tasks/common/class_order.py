"""Checking the order of classes against the unoptimised model's answers, where no name settles it."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from pipeline.core.errors import UserError
from pipeline.core.stats.proportions import BY_LUCK
from pipeline.data.dataset import NO_LABEL, Labels
from pipeline.data.labels import GIVE_A_LIST

# The order is judged on this many samples, before any long work.
SAMPLES = 128
# With fewer samples than this for each class, some other order would fit by chance.
SAMPLES_PER_CLASS = 4
# Another order counts against the usual one only if the model gets this share right by it.
CONVINCING_ACCURACY = 0.8


def confirmed(labels: Labels, answers: Callable[[], dict[int, int]], classes: int) -> Labels:
    """Return the labels in the order that the model has learnt. Raise UserError if that would take a guess.

    `answers` returns the unoptimised model's class for some samples, by their index.
    """
    if labels.other_reading is None and labels.mapped_by != "sorted order":
        return labels
    answered = {index: answer for index, answer in answers().items() if labels.classes[index] != NO_LABEL}
    indices = list(answered)
    predicted = np.array(list(answered.values()), dtype=np.int64)
    is_right = labels.classes[indices] == predicted
    if labels.other_reading:
        is_right_otherwise = labels.other_reading.classes[indices] == predicted
        if _surely_better(is_right, is_right_otherwise):
            return labels
        if _surely_better(is_right_otherwise, is_right):
            return labels.other_reading
        raise UserError(
            "The class folders of data.eval could be numbered by their names, or as ImageFolder sorts them, with 10 "
            f"before 2, and the model's answers do not show which. {GIVE_A_LIST}"
        )
    if indices and predicted.min() >= 0 and fits_another_order(labels.classes[indices], predicted, classes):
        at_best = _right_in_the_best_order(labels.classes[indices], predicted, classes)
        raise UserError(
            f"With the class folders of data.eval in sorted order the model gets {is_right.mean():.0%} right, and "
            f"in another order {at_best.mean():.0%}, so it was trained with that one. {GIVE_A_LIST}"
        )
    return labels


def fits_another_order(truth: NDArray[np.int64], predicted: NDArray[np.int64], classes: int) -> bool:
    """Return whether the answers are mostly right, and surely more often, if the classes are numbered otherwise."""
    if len(truth) < SAMPLES_PER_CLASS * classes:
        return False
    at_best = _right_in_the_best_order(truth, predicted, classes)
    return bool(at_best.mean() >= CONVINCING_ACCURACY) and _surely_better(at_best, truth == predicted)


def _right_in_the_best_order(truth: NDArray[np.int64], predicted: NDArray[np.int64], classes: int) -> NDArray[np.bool_]:
    """Return which samples are right once the classes are matched to the outputs so that the most are."""
    confusion = np.zeros((classes, classes))
    np.add.at(confusion, (truth, predicted), 1)
    _, output_of_class = optimize.linear_sum_assignment(confusion, maximize=True)
    return np.asarray(output_of_class[truth] == predicted)


def _surely_better(right: NDArray[np.bool_], right_otherwise: NDArray[np.bool_]) -> bool:
    """Return whether the first reading wins so many of the samples on which the two differ that luck is ruled out."""
    wins = int((right & ~right_otherwise).sum())
    losses = int((right_otherwise & ~right).sum())
    return wins > 0 and bool(special.bdtrc(wins - 1, wins + losses, 0.5) <= BY_LUCK)
