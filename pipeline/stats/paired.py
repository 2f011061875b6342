"""The ratio of two workloads' times, from rounds in which each had one turn."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pipeline.result import Interval
from pipeline.stats.location import ALPHA, MIN_ROUNDS


def paired_ratio(before_ms: ArrayLike, after_ms: ArrayLike) -> Interval:
    """before / after: the Hodges-Lehmann estimate of the log ratios, with the signed-rank interval."""
    ratios = np.log(np.asarray(before_ms, dtype=float) / np.asarray(after_ms, dtype=float))
    count = len(ratios)
    if count < MIN_ROUNDS:
        raise ValueError(f"a 95% interval needs {MIN_ROUNDS} rounds, not {count}")
    i, j = np.triu_indices(count)
    walsh = np.sort((ratios[i] + ratios[j]) / 2)
    z = special.ndtri(1 - ALPHA / 2)
    cut = max(int(len(walsh) / 2 - z * math.sqrt(count * (count + 1) * (2 * count + 1) / 24) - 0.5), 0)
    return Interval(math.exp(np.median(walsh)), math.exp(walsh[cut]), math.exp(walsh[-1 - cut]))
