"""The ratio of two times that were each measured in several separate processes."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from pipeline.core.results.interval import Interval
from pipeline.core.stats.location import ALPHA

# With fewer processes on each side, the spread between them is itself mostly a guess.
MIN_PROCESSES = 5


def across_processes(before_ms: ArrayLike, after_ms: ArrayLike) -> Interval:
    """Return before / after, with Welch's interval on the logarithms of each process's median."""
    before = np.log(np.asarray(before_ms, dtype=float))
    after = np.log(np.asarray(after_ms, dtype=float))
    low, high = stats.ttest_ind(before, after, equal_var=False).confidence_interval(1 - ALPHA)
    return Interval(math.exp(before.mean() - after.mean()), math.exp(low), math.exp(high))
