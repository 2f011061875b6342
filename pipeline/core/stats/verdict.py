"""Whether a difference is real, and whether it is large enough to matter: two questions."""

from pipeline.core.results.interval import Interval
from pipeline.core.results.result import Gate, Speedup, Verdict


def verdict(ratio: Interval, threshold: float) -> Verdict:
    """`faster` or `slower` if the ratio surely is not 1 and passes the threshold; `same` if surely within it."""
    lower, upper = 1 / (1 + threshold), 1 + threshold
    if ratio.low > 1 and ratio.estimate > upper:
        return "faster"
    if ratio.high < 1 and ratio.estimate < lower:
        return "slower"
    return "same" if lower <= ratio.low and ratio.high <= upper else "unclear"


def judged(ratio: Interval, threshold: float, scale: float = 1.0) -> Speedup:
    """A ratio of call times as a speed-up; `scale` turns time per call into time per sample."""
    scaled = Interval(ratio.estimate * scale, ratio.low * scale, ratio.high * scale)
    return Speedup(scaled.estimate, scaled.low, scaled.high, verdict(scaled, threshold))


def unpaired(before: Interval, after: Interval, scale: float = 1.0) -> Speedup:
    """The ratio of two times taken apart. The machine may have changed in between, so no verdict."""
    return Speedup(
        scale * before.estimate / after.estimate,
        scale * before.low / after.high,
        scale * before.high / after.low,
        "unpaired",
    )


def gate(speedup: Interval | None, tolerance: float) -> Gate:
    """Return whether the interval rules a slow-down beyond the tolerance out, or in. Without one it is undecided."""
    if speedup is None:
        return "undecided"
    slowest = 1 / (1 + tolerance)
    return "pass" if speedup.low >= slowest else "regression" if speedup.high < slowest else "undecided"
