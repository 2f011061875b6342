"""Verdicts on two separate questions: whether a difference is real, and whether it is large enough to matter."""

from pipeline.core.results.interval import Interval
from pipeline.core.results.result import Gate, Speedup, Verdict


def verdict(ratio: Interval, threshold: float) -> Verdict:
    """Return the verdict on a speed-up.

    It is `faster` or `slower` if the interval excludes 1 and the estimate passes the threshold. Otherwise it is `same`
    if the whole interval lies within the threshold, and `unclear` if not.
    """
    lower = 1 / (1 + threshold)
    upper = 1 + threshold
    if ratio.low > 1 and ratio.estimate > upper:
        return "faster"
    if ratio.high < 1 and ratio.estimate < lower:
        return "slower"
    return "same" if lower <= ratio.low and ratio.high <= upper else "unclear"


def judged(ratio: Interval, threshold: float, scale: float = 1.0) -> Speedup:
    """Return a ratio of call times as a speed-up with its verdict. `scale` converts it to time per sample."""
    scaled = Interval(ratio.estimate * scale, ratio.low * scale, ratio.high * scale)
    return Speedup(scaled.estimate, scaled.low, scaled.high, verdict(scaled, threshold))


def unpaired(before: Interval, after: Interval, scale: float = 1.0) -> Speedup:
    """Return the ratio of two times that were measured separately.

    The machine may have changed in between, so the verdict is always `unpaired`.
    """
    return Speedup(
        scale * before.estimate / after.estimate,
        scale * before.low / after.high,
        scale * before.high / after.low,
        "unpaired",
    )


def gate(speedup: Interval | None, tolerance: float) -> Gate:
    """Return `pass` if the interval rules out a slow-down beyond the tolerance, and `regression` if it proves one.

    Return `undecided` if it does neither, or if there is no interval.
    """
    if speedup is None:
        return "undecided"
    slowest = 1 / (1 + tolerance)
    if speedup.low >= slowest:
        return "pass"
    if speedup.high < slowest:
        return "regression"
    return "undecided"
