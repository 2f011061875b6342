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
_Z = float(special.ndtri(1 - ALPHA / 2))


def paired_drop(right_before: ArrayLike, right_after: ArrayLike) -> Interval:
    """Points of accuracy lost, with Bonett and Price's interval for paired proportions."""
    before, after = np.asarray(right_before, dtype=bool), np.asarray(right_after, dtype=bool)
    lost, gained, count = int((before & ~after).sum()), int((after & ~before).sum()), len(before)
    p_lost, p_gained = (lost + 1) / (count + 2), (gained + 1) / (count + 2)
    centre, estimate = p_lost - p_gained, (lost - gained) / count
    half = _Z * math.sqrt((p_lost + p_gained - centre**2) / (count + 2))
    return Interval(100 * estimate, 100 * max(centre - half, -1), 100 * min(centre + half, 1))


def paired_change(before: ArrayLike, after: ArrayLike) -> Interval:
    """The mean of after less before, for two or more samples that were scored twice."""
    before, after = np.asarray(before, dtype=float), np.asarray(after, dtype=float)
    values = np.unique([0, *before, *after])
    if len(values) <= 2:
        # Right or wrong. Student's interval would have no width where the two happen to agree throughout.
        right = values[np.abs(values).argmax()] or 1
        drop = paired_drop(before == right, after == right)
        low, high = sorted(-right * end / 100 for end in (drop.low, drop.high))
        return Interval(float((after - before).mean()), float(low), float(high))
    change, error = float((after - before).mean()), mean_error(after - before)
    return Interval(change, change - error, change + error)


def error_rate_change(errors_before: ArrayLike, errors_after: ArrayLike, words: ArrayLike) -> Interval:
    """The change in all errors over all words. A sample's errors come together, so samples are the unit of evidence."""
    more, sizes = np.subtract(errors_after, errors_before, dtype=float), np.asarray(words, dtype=float)
    total = max(float(sizes.sum()), 1)
    change = float(more.sum()) / total
    spread = mean_error(more - change * sizes) * len(sizes) / total if len(sizes) > 1 else 1.0
    # As for shares, one made-up error each way, so that no difference in few words does not pass for certainty.
    half = math.hypot(spread, _Z * math.sqrt(2) / total)
    return Interval(change, change - half, change + half)


def share_interval(percent: float, count: int) -> Interval:
    """A share of `count` samples, with Agresti and Coull's interval."""
    centre, variance = _adjusted_share(percent, count, _Z**2 / 2)
    half = _Z * math.sqrt(variance)
    return Interval(percent, 100 * max(centre - half, 0), 100 * min(centre + half, 1))


def unpaired_drop(percent_before: float, percent_after: float, count: int) -> Interval:
    """Points lost between two scores of `count` samples each, with Agresti and Caffo's interval."""
    (before, one), (after, other) = (_adjusted_share(percent, count, 1) for percent in (percent_before, percent_after))
    half = _Z * math.sqrt(one + other)
    return Interval(percent_before - percent_after, 100 * (before - after - half), 100 * (before - after + half))


def _adjusted_share(percent: float, count: int, added: float) -> tuple[float, float]:
    share = (percent / 100 * count + added) / (count + 2 * added)
    return share, share * (1 - share) / (count + 2 * added)


def samples_to_settle(drop: Interval, count: int, limit: float, is_share: bool) -> int | None:
    """About how many samples would bring the interval under the limit, were the drop to stay as measured."""
    if not count or (room := limit - drop.estimate) <= 0:
        return None
    # A width is hypot(spread / sqrt(n), added / n): shares are given two made-up samples, which soon cease to count.
    added = 100 * _Z * math.sqrt(2) if is_share else 0
    spread_squared = max((drop.high - drop.estimate) ** 2 - (added / count) ** 2, 0) * count
    needed = max((spread_squared + math.hypot(spread_squared, 2 * room * added)) / (2 * room**2), count + 1)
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
    """Whether guessing among the classes could plausibly get this many right, where the samples can tell."""
    if right and (1 / classes) ** count > BY_LUCK:  # even a perfect score would pass for luck
        return False
    return right == 0 or bool(special.bdtrc(right - 1, count, 1 / classes) > BY_LUCK)
