"""The ratio of two workloads' times, from rounds in which each had one turn."""

import math
from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike

from pipeline.core.results.interval import Interval
from pipeline.core.results.result import Timing
from pipeline.core.stats.location import MIN_ROUNDS, quantile_interval
from pipeline.core.stats.stopping import undisturbed

# Two copies of one model differ by up to about this share, through where their tensors lie in
# memory. That is the same in every round, so no number of rounds can reveal it.
PLACEMENT = 0.004
# A short call works within the nearest caches, where placement counts for more.
SHORT_CALL_MS = 1.0
SHORT_CALL_PLACEMENT = 0.01
# Where noise dwarfs the threshold, every interval that misses is a wrong verdict. To keep those
# under 2%, the order statistics are chosen more strictly than a 95% interval needs.
WRONG_VERDICTS = 0.02


def paired_ratio(before_ms: ArrayLike, after_ms: ArrayLike, disturbed: Collection[int] | None = None) -> Interval:
    """Return before / after with its interval, from the median of the rounds' log ratios.

    The disturbed rounds are left out if enough others remain. When other processes run in bursts, the ratios have a
    sharp peak and long tails. The median follows the peak, with a narrower interval than the signed-rank test gives,
    and it assumes no symmetry.
    """
    before = np.asarray(before_ms, dtype=float)
    after = np.asarray(after_ms, dtype=float)
    log_ratios = np.log(before / after)
    if len(log_ratios) < MIN_ROUNDS:
        raise ValueError(f"a 95% interval needs {MIN_ROUNDS} rounds, not {len(log_ratios)}")
    kept = undisturbed(log_ratios.tolist(), disturbed) or log_ratios
    median = quantile_interval(kept, alpha=WRONG_VERDICTS)
    is_short_call = min(np.median(before), np.median(after)) < SHORT_CALL_MS
    placement = SHORT_CALL_PLACEMENT if is_short_call else PLACEMENT
    below = math.hypot(median.low - median.estimate, placement)
    above = math.hypot(median.high - median.estimate, placement)
    return Interval(math.exp(median.estimate), math.exp(median.estimate - below), math.exp(median.estimate + above))


def ratio_of_timings(before: Timing, after: Timing) -> Interval | None:
    """Return before / after for two workloads of the same rounds, or None if the machine was too busy to tell.

    Where slowed rounds had to be kept, the interval also covers that the two sides lost unequal shares of their time.
    """
    if before.was_too_busy or after.was_too_busy:
        return None
    ratio = paired_ratio(before.rounds_ms, after.rounds_ms, after.disturbed_rounds)
    inequality = math.exp(abs(math.log((1 - before.waiting_share) / (1 - after.waiting_share))))
    return Interval(ratio.estimate, ratio.low / inequality, ratio.high * inequality)
