"""Detecting whether a series of times is still rising or falling."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from pipeline.core.stats.location import MIN_ROUNDS, quantile_interval

# Warm-up is over once the latest calls are no more than this much quicker than those before.
LEVEL_TOLERANCE = 0.03


def recent_fall(times_ms: Sequence[float], window: int) -> float:
    """Return the share by which the last `window` calls were quicker than the `window` calls before them."""
    return 1 - median(times_ms[-window:]) / median(times_ms[-2 * window : -window])


def drift(times_ms: Sequence[float]) -> float:
    """Return the relative change from the first third of the times to the last, or 0 if noise could explain it."""
    third = len(times_ms) // 3
    if third < MIN_ROUNDS:
        return 0.0
    series = np.asarray(times_ms)
    first = quantile_interval(series[:third])
    last = quantile_interval(series[-third:])
    if last.low > first.high or last.high < first.low:
        return last.estimate / first.estimate - 1
    return 0.0


def at_one_length(times_ms: Sequence[float], lengths: Sequence[int]) -> Sequence[float]:
    """Return the times as they would be if every batch had the median length, going by a fitted power law."""
    if len(set(lengths)) < 2:
        return times_ms
    log_lengths = np.log(lengths)
    slope = np.polyfit(log_lengths, np.log(times_ms), 1)[0]
    return list(np.asarray(times_ms) * np.exp(slope * (np.median(log_lengths) - log_lengths)))
