"""Medians, means and percentiles of one series of times, with 95% intervals."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from pipeline.core.results.interval import Interval

ALPHA = 0.05
# With fewer rounds, not even their whole range holds the median 95% of the time.
MIN_ROUNDS = 6
# A series is cut into this many blocks to see how far it wanders. Few and long, because load lasts.
BLOCKS = 6


def quantile_interval(values: ArrayLike, share: float = 0.5, alpha: float = ALPHA) -> Interval:
    """A quantile between two order statistics, widened to cover how much the series wanders."""
    series = np.asarray(values, dtype=float)
    ordered, count = np.sort(series), len(series)
    at_most = special.bdtr(np.arange(count), count, share)
    low = ordered[max(int(np.searchsorted(at_most, alpha / 2, side="right")) - 1, 0)]
    high = ordered[min(int(np.searchsorted(at_most, 1 - alpha / 2)), count - 1)]
    estimate = float(np.quantile(series, share))
    if count >= 2 * BLOCKS:
        # Order statistics assume independent samples; blocks do not.
        wander = mean_error(block_means(series <= estimate))
        wide_low, wide_high = np.quantile(series, np.clip([share - wander, share + wander], 0, 1))
        low, high = min(low, wide_low), max(high, wide_high)
    return Interval(estimate, float(low), float(high))


def percentile(values: ArrayLike, percent: float) -> Interval | None:
    """A tail percentile, or None where there are too few calls to support it."""
    series = np.asarray(values, dtype=float)
    return quantile_interval(series, percent / 100) if len(series) >= calls_needed(percent) else None


def percentile_bound(values: ArrayLike, percent: float) -> float | None:
    """The least of the values that is 99% sure to lie above the percentile; None if there are too few for that."""
    ordered = np.sort(np.asarray(values, dtype=float))
    # Were the percentile higher than the value with this many above it, so few would lie there under once in 100.
    rare = int(np.count_nonzero(special.bdtr(np.arange(len(ordered)), len(ordered), 1 - percent / 100) <= 0.01))
    return float(ordered[-rare]) if rare else None


def calls_needed(percent: float) -> int:
    """How many calls make it 99% sure that one lies beyond the percentile: 44 for p90, 459 for p99."""
    return math.ceil(math.log(0.01) / math.log(max(percent, 100 - percent) / 100))


def rate_interval(times_ms: ArrayLike, samples_per_call: int) -> Interval:
    """Samples per second, over all the calls."""
    series = np.asarray(times_ms, dtype=float)
    rate = 1000 * samples_per_call / float(series.mean())
    spread = math.exp(mean_error(np.log(block_means(series))))
    return Interval(rate, rate / spread, rate * spread)


def half_width(interval: Interval) -> float:
    """Half the interval's width on a logarithmic scale: about the share that it reaches to either side."""
    return math.log(interval.high / interval.low) / 2


def around(log_estimate: float, log_error: float) -> Interval:
    """The interval of a positive figure, from its logarithm and that logarithm's 95% half-width."""
    return Interval(math.exp(log_estimate), math.exp(log_estimate - log_error), math.exp(log_estimate + log_error))


def block_means(series: NDArray[np.generic]) -> NDArray[np.float64]:
    """The means of up to BLOCKS consecutive parts of the series."""
    return np.array([block.mean() for block in np.array_split(series, min(BLOCKS, len(series)))])


def mean_error(values: NDArray[np.float64]) -> float:
    """The half-width of Student's interval for their mean."""
    count = len(values)
    return float(special.stdtrit(count - 1, 1 - ALPHA / 2) * values.std(ddof=1) / math.sqrt(count))
