"""Accuracy is a share of images, and two models are judged on the same ones."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pipeline.result import Interval
from pipeline.stats.location import ALPHA

# Accuracy that guessing reaches this often, or more, is at chance level.
BY_LUCK = 0.001


def paired_drop(right_before: ArrayLike, right_after: ArrayLike) -> Interval:
    """Points of accuracy lost, with Bonett and Price's interval for paired proportions."""
    before, after = np.asarray(right_before, dtype=bool), np.asarray(right_after, dtype=bool)
    lost, gained, count = int((before & ~after).sum()), int((after & ~before).sum()), len(before)
    p_lost, p_gained = (lost + 1) / (count + 2), (gained + 1) / (count + 2)
    centre, estimate = p_lost - p_gained, (lost - gained) / count
    half = float(special.ndtri(1 - ALPHA / 2)) * math.sqrt((p_lost + p_gained - centre**2) / (count + 2))
    return Interval(100 * estimate, 100 * max(centre - half, -1), 100 * min(centre + half, 1))


def is_chance_level(right: int, count: int, classes: int) -> bool:
    return right == 0 or bool(special.bdtrc(right - 1, count, 1 / classes) > BY_LUCK)
