"""A result's figures, the same in every kind of output."""

from collections.abc import Sequence

from pipeline.results.interval import Interval
from pipeline.results.metrics import OWN, QUALITY, Metric, metric_named
from pipeline.results.result import Result, Speedup


def speedup_words(speedup: Speedup | None) -> str:
    """The speed-up with its interval, or a dash if nothing changed."""
    if speedup is None or speedup.verdict == "unchanged":
        return "–"
    return ratio_words(speedup)


def ratio_words(ratio: Interval) -> str:
    """Such as `1.25× (1.21–1.30)`."""
    digits = 2 if ratio.high < 10 else 1 if ratio.high < 100 else 0
    return f"{ratio.estimate:.{digits}f}× ({ratio.low:.{digits}f}–{ratio.high:.{digits}f})"


def adjusted_rate(result: Result) -> float:
    """Return the adjusted throughput that a decision gave the result, or 0 if the machine was too busy."""
    return result.figures.get("adjusted.throughput", 0.0)


def quality_metric(results: Sequence[Result]) -> Metric | None:
    """The one metric of quality that a table has room for: a headline one, or else the user's first."""
    names = dict.fromkeys(name for result in results for name in result.figures)
    headline = [metric for metric in QUALITY if metric.is_headline and metric.name in names]
    return next(iter(headline or [metric_named(name) for name in names if name.startswith(OWN)]), None)


def quality_words(result: Result, metric: Metric) -> str:
    """A table's cell: the value, or a dash."""
    return metric.format(result.figures.get(metric.name))
