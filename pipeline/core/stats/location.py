"""Medians, means and percentiles of one series of times, with 95% intervals."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from pipeline.core.results.interval import Interval

# A 95% interval misses the true value this often.
ALPHA = 0.05
# With fewer rounds, not even their whole range holds the median 95% of the time.
MIN_ROUNDS = 6
# A series is cut into this many blocks to see how far it wanders. They are few and long, because other load on a
# machine lasts a while.
BLOCKS = 6


def quantile_interval(values: ArrayLike, share: float = 0.5, alpha: float = ALPHA) -> Interval:
    """Return a quantile with an interval between two order statistics, widened by how much the series wanders."""
    series = np.asarray(values, dtype=float)
    ordered = np.sort(series)
    count = len(series)
    # Item k is the probability that at most k of the values lie below the true quantile.
    probabilities = special.bdtr(np.arange(count), count, share)
    low = ordered[max(int(np.searchsorted(probabilities, alpha / 2, side="right")) - 1, 0)]
    high = ordered[min(int(np.searchsorted(probabilities, 1 - alpha / 2)), count - 1)]
    estimate = float(np.quantile(series, share))
    if count >= 2 * BLOCKS:
        # Order statistics assume independent samples; blocks do not.
        wander = mean_error(block_means(series <= estimate))
        wide_low, wide_high = np.quantile(series, np.clip([share - wander, share + wander], 0, 1))
        low = min(low, wide_low)
        high = max(high, wide_high)
    return Interval(estimate, float(low), float(high))


def percentile(values: ArrayLike, percent: float) -> Interval | None:
    """Return a tail percentile with its interval, or None if there are too few calls to support it."""
    series = np.asarray(values, dtype=float)
    return quantile_interval(series, percent / 100) if len(series) >= calls_needed(percent) else None


def percentile_bound(values: ArrayLike, percent: float) -> float | None:
    """Return the least of the values that is 99% sure to lie above the percentile, or None if there are too few."""
    ordered = np.sort(np.asarray(values, dtype=float))
    # Item k is the probability that at most k of the values lie above the true percentile.
    probabilities = special.bdtr(np.arange(len(ordered)), len(ordered), 1 - percent / 100)
    # If that is 1% or less, the k + 1 highest values are 99% sure to lie above it.
    surely_above = int(np.count_nonzero(probabilities <= 0.01))
    return float(ordered[-surely_above]) if surely_above else None


def calls_needed(percent: float) -> int:
    """Return how many calls make it 99% sure that one lies beyond the percentile: 44 for p90, 459 for p99."""
    return math.ceil(math.log(0.01) / math.log(max(percent, 100 - percent) / 100))


def rate_interval(times_ms: ArrayLike, samples_per_call: int) -> Interval:
    """Return the samples per second over all the calls, with a 95% interval."""
    series = np.asarray(times_ms, dtype=float)
    rate = 1000 * samples_per_call / float(series.mean())
    spread = math.exp(mean_error(np.log(block_means(series))))
    return Interval(rate, rate / spread, rate * spread)


def half_width(interval: Interval) -> float:
    """Return half the interval's width on a logarithmic scale, which is about its relative error to either side."""
    return math.log(interval.high / interval.low) / 2


def around(log_estimate: float, log_error: float) -> Interval:
    """Return the interval of a positive figure, from its logarithm and that logarithm's 95% half-width."""
    return Interval(math.exp(log_estimate), math.exp(log_estimate - log_error), math.exp(log_estimate + log_error))


def block_means(series: NDArray[np.generic]) -> NDArray[np.float64]:
    """Return the means of up to BLOCKS consecutive parts of the series."""
    return np.array([block.mean() for block in np.array_split(series, min(BLOCKS, len(series)))])


def mean_error(values: NDArray[np.float64]) -> float:
    """Return the half-width of Student's 95% interval for the mean of the values."""
    count = len(values)
    return float(special.stdtrit(count - 1, 1 - ALPHA / 2) * values.std(ddof=1) / math.sqrt(count))
