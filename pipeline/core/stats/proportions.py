"""Intervals for scores. Accuracy is a share of samples, and two models are judged on the same ones."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pipeline.core.results.interval import Interval
from pipeline.core.stats.location import ALPHA, mean_error

# Accuracy that guessing reaches this often, or more, is at chance level.
BY_LUCK = 0.001
# A 95% interval reaches this many standard errors to either side.
_Z = float(special.ndtri(1 - ALPHA / 2))


def paired_drop(right_before: ArrayLike, right_after: ArrayLike) -> Interval:
    """Return the points of accuracy lost, with Bonett and Price's interval for paired proportions."""
    before = np.asarray(right_before, dtype=bool)
    after = np.asarray(right_after, dtype=bool)
    lost = int((before & ~after).sum())
    gained = int((after & ~before).sum())
    count = len(before)
    # The method adds two made-up samples, one lost and one gained.
    p_lost = (lost + 1) / (count + 2)
    p_gained = (gained + 1) / (count + 2)
    centre = p_lost - p_gained
    estimate = (lost - gained) / count
    half = _Z * math.sqrt((p_lost + p_gained - centre**2) / (count + 2))
    return Interval(100 * estimate, 100 * max(centre - half, -1), 100 * min(centre + half, 1))


def paired_change(before: ArrayLike, after: ArrayLike) -> Interval:
    """Return the mean of after minus before, with its interval, for two or more samples that were scored twice."""
    before = np.asarray(before, dtype=float)
    after = np.asarray(after, dtype=float)
    values = np.unique([0, *before, *after])
    if len(values) <= 2:
        # Each sample is right or wrong. Student's interval would have no width if the two models always agreed.
        right = values[np.abs(values).argmax()] or 1
        drop = paired_drop(before == right, after == right)
        low, high = sorted(-right * end / 100 for end in (drop.low, drop.high))
        return Interval(float((after - before).mean()), float(low), float(high))
    change = float((after - before).mean())
    error = mean_error(after - before)
    return Interval(change, change - error, change + error)


def error_rate_change(errors_before: ArrayLike, errors_after: ArrayLike, words: ArrayLike) -> Interval:
    """Return the change in the error rate, which is all errors over all words, with its interval.

    The errors within one sample are not independent, so the interval treats a whole sample as one observation.
    """
    added_errors = np.subtract(errors_after, errors_before, dtype=float)
    sizes = np.asarray(words, dtype=float)
    total = max(float(sizes.sum()), 1)
    change = float(added_errors.sum()) / total
    spread = mean_error(added_errors - change * sizes) * len(sizes) / total if len(sizes) > 1 else 1.0
    # As for shares, one made-up error is added each way, so that no difference in a few words does not pass for
    # certainty.
    half = math.hypot(spread, _Z * math.sqrt(2) / total)
    return Interval(change, change - half, change + half)


def share_interval(percent: float, count: int) -> Interval:
    """Return a percentage of `count` samples with Agresti and Coull's interval."""
    centre, variance = _adjusted_share(percent, count, _Z**2 / 2)
    half = _Z * math.sqrt(variance)
    return Interval(percent, 100 * max(centre - half, 0), 100 * min(centre + half, 1))


def unpaired_drop(percent_before: float, percent_after: float, count: int) -> Interval:
    """Return the points lost between two scores of `count` samples each, with Agresti and Caffo's interval."""
    before, variance_before = _adjusted_share(percent_before, count, 1)
    after, variance_after = _adjusted_share(percent_after, count, 1)
    half = _Z * math.sqrt(variance_before + variance_after)
    return Interval(percent_before - percent_after, 100 * (before - after - half), 100 * (before - after + half))


def _adjusted_share(percent: float, count: int, added: float) -> tuple[float, float]:
    """Return the share and its variance, after adding `added` made-up samples that are right and as many wrong."""
    share = (percent / 100 * count + added) / (count + 2 * added)
    return share, share * (1 - share) / (count + 2 * added)


def samples_to_settle(drop: Interval, count: int, limit: float, is_share: bool) -> int | None:
    """Return about how many samples would bring the interval under the limit, if the drop stayed as measured.

    Return None if there are no samples, or if the estimate itself is not under the limit.
    """
    room = limit - drop.estimate
    if not count or room <= 0:
        return None
    # A width is hypot(spread / sqrt(n), added / n): shares are given two made-up samples, which soon cease to count.
    added = 100 * _Z * math.sqrt(2) if is_share else 0
    spread_squared = max((drop.high - drop.estimate) ** 2 - (added / count) ** 2, 0) * count
    needed = max((spread_squared + math.hypot(spread_squared, 2 * room * added)) / (2 * room**2), count + 1)
    # The answer is rough, so it is rounded up to two significant digits.
    step = 10 ** max(len(str(int(needed))) - 2, 0)
    return math.ceil(needed / step) * step


def samples_to_bound(points: float) -> int:
    """Return how many samples with no changed answer it takes for `paired_drop` to rule out a loss of `points`."""
    return math.ceil(100 * _Z * math.sqrt(2) / points) - 2


def surely_halved(counts: Sequence[tuple[int, int]]) -> list[int]:
    """Return which of the classes have surely lost over half of their right answers.

    `counts` has each class's right answers before and after, on the same samples. The test asks how often a coin
    would lose so many. Its level is shared among the classes that have enough right answers to fail it at all.
    """
    testable = [index for index, (before, _) in enumerate(counts) if 0.5**before <= ALPHA]
    halved = []
    for index in testable:
        before, after = counts[index]
        if after < before / 2 and special.bdtr(after, before, 0.5) <= ALPHA / len(testable):
            halved.append(index)
    return halved


def is_chance_level(right: int, count: int, classes: int) -> bool:
    """Return whether guessing among the classes could plausibly get this many right, where the samples can tell."""
    if right and (1 / classes) ** count > BY_LUCK:
        # With so few samples, even a perfect score would pass for luck.
        return False
    if right / max(count, 1) > (1 + 1 / classes) / 2:
        # Nearer to perfect than to chance is no cause for complaint, even where so few samples cannot prove it.
        return False
    return right == 0 or bool(special.bdtrc(right - 1, count, 1 / classes) > BY_LUCK)
