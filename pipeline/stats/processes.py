"""The ratio of two times that were each measured in several separate processes."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pipeline.results.result import Interval
from pipeline.stats.location import ALPHA, around

# With fewer a side, the spread between processes is itself mostly a guess.
MIN_PROCESSES = 5


def across_processes(before_ms: ArrayLike, after_ms: ArrayLike) -> Interval:
    """before / after, with Welch's interval on the logarithms of each process's median."""
    sides = [np.log(np.asarray(times, dtype=float)) for times in (before_ms, after_ms)]
    variances = [max(float(side.var(ddof=1)), 1e-18) / len(side) for side in sides]
    freedom = sum(variances) ** 2 / sum(v**2 / (len(side) - 1) for v, side in zip(variances, sides, strict=True))
    centre = float(sides[0].mean() - sides[1].mean())
    half = float(special.stdtrit(freedom, 1 - ALPHA / 2)) * math.sqrt(sum(variances))
    return around(centre, half)
