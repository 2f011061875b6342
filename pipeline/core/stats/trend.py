"""Whether a series of times is still on its way somewhere."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from pipeline.core.stats.location import MIN_ROUNDS, quantile_interval

# Warm-up is over once the latest calls are no more than this much quicker than those before.
LEVEL_TOLERANCE = 0.03


def recent_fall(times_ms: Sequence[float], window: int) -> float:
    """By what share the last `window` calls were quicker than the `window` calls before."""
    return 1 - median(times_ms[-window:]) / median(times_ms[-2 * window : -window])


def drift(times_ms: Sequence[float]) -> float:
    """The change from the first third to the last, as a share; 0 where noise could explain it."""
    third = len(times_ms) // 3
    if third < MIN_ROUNDS:
        return 0.0
    series = np.asarray(times_ms)
    first, last = quantile_interval(series[:third]), quantile_interval(series[-third:])
    return last.estimate / first.estimate - 1 if last.low > first.high or last.high < first.low else 0.0


def at_one_length(times_ms: Sequence[float], lengths: Sequence[int]) -> Sequence[float]:
    """The times without the part that their batches' lengths explain, by a power law."""
    if len(set(lengths)) < 2:
        return times_ms
    sizes = np.log(lengths)
    slope = np.polyfit(sizes, np.log(times_ms), 1)[0]
    return list(np.asarray(times_ms) * np.exp(slope * (np.median(sizes) - sizes)))
