"""A result's figures, the same in every kind of output."""

from collections.abc import Sequence

from pipeline.core.results.interval import Interval
from pipeline.core.results.metrics import Metric
from pipeline.core.results.result import Result, Speedup


def speedup_words(speedup: Speedup | None) -> str:
    """Return the speed-up with its interval, or a dash if nothing changed."""
    return "–" if speedup is None or speedup.verdict == "unchanged" else ratio_words(speedup)


def ratio_words(ratio: Interval) -> str:
    """Return a ratio with its interval, such as `1.25× (1.21–1.30)`. Larger ratios get fewer decimals."""
    if ratio.high < 10:
        digits = 2
    elif ratio.high < 100:
        digits = 1
    else:
        digits = 0
    return f"{ratio.estimate:.{digits}f}× ({ratio.low:.{digits}f}–{ratio.high:.{digits}f})"


def adjusted_rate(result: Result) -> float:
    """Return the adjusted throughput that a decision gave the result, or 0 if the machine was too busy."""
    return result.figures.get("adjusted.throughput", 0.0)


def quality_metric(results: Sequence[Result]) -> Metric | None:
    """Return the one metric of quality that a table has room for, or None if nothing was scored.

    It is a headline metric if there is one, and otherwise the first that was measured.
    """
    measured = [metric for result in results for metric in result.metrics if metric.name in result.figures]
    # A metric that compares with labels goes before one that compares with the original model's answers.
    headline = sorted((metric for metric in measured if metric.is_headline), key=lambda metric: metric.is_relative)
    return next(iter(headline or measured), None)


def capitalised(text: str) -> str:
    """Return the text with a capital first letter, and the others as they are."""
    return text[:1].upper() + text[1:]


def samples_words(scored: float, left_out: float) -> str:
    """Return how many samples a score rests on, and how many more the data had, as part of a sentence."""
    if left_out:
        return f"{scored:,.0f} samples, with {left_out:,.0f} more left out"
    return f"{scored:,.0f} samples"


def samples_of(result: Result) -> str:
    """Return `samples_words` for a job that was scored."""
    return samples_words(result.figures["eval_images"], result.figures.get("eval_skipped", 0))
