"""Judging a configuration's runs under load against a rate and a limit, which need not be those that it ran with."""

from dataclasses import dataclass

from pipeline.core.results.interval import Interval
from pipeline.core.results.load import LoadRun, Serving
from pipeline.driver.decision import reasons
from pipeline.driver.decision.limits import Rate
from pipeline.driver.decision.reasons import Reason


@dataclass(frozen=True, kw_only=True)
class LoadFigures:
    """What a configuration does at the rate that is asked for, and how much more it takes."""

    holds: bool
    # This run shows that the rate holds. If there is none, it is the run at the lowest rate that missed.
    run: LoadRun | None
    # This is the highest rate that holds the latency limit, or the capacity if there is no limit.
    highest_rate: Interval | None
    # No higher rate was seen to miss, so `highest_rate` is a lower bound.
    never_missed: bool
    # This is `highest_rate` divided by the rate that is asked for.
    headroom: Interval | None


def load_figures(serving: Serving, rate: Rate, limit_ms: float | None) -> LoadFigures:
    """Return what the runs say about this rate and limit."""
    deciding = _deciding_run(serving, rate, limit_ms)
    miss = serving.first_miss(limit_ms)
    most = highest_rate(serving, limit_ms)
    return LoadFigures(
        holds=deciding is not None,
        run=deciding or miss,
        highest_rate=most,
        never_missed=bool(limit_ms and most) and miss is None,
        headroom=most.times(1 / rate) if most and limit_ms and rate != "max" else None,
    )


def highest_rate(serving: Serving | None, limit_ms: float | None) -> Interval | None:
    """Return the highest rate that holds the limit, or with no limit the capacity. None if no rate is known to hold."""
    if serving is None:
        return None
    return serving.max_rate(limit_ms) if limit_ms else serving.capacity


def load_reason(serving: Serving | None, rate: Rate, limit_ms: float | None) -> Reason | None:
    """Return why the configuration is not known to hold the rate, or None if it is."""
    if serving is None:
        return reasons.NeverUnderLoad(rate)
    if _deciding_run(serving, rate, limit_ms):
        return None
    miss = serving.first_miss(limit_ms)
    held = serving.held(limit_ms)
    untried_rate = rate if miss and rate != "max" and miss.rate > rate else None
    if miss is None or (untried_rate and held):
        return reasons.RateNotReached(rate, held[-1].rate if held else None)
    capacity = serving.capacity.estimate if serving.is_past_capacity(miss) else None
    return reasons.RateMissed(miss, limit_ms, capacity, untried_rate)


def _deciding_run(serving: Serving, rate: Rate, limit_ms: float | None) -> LoadRun | None:
    """Return the run that shows the rate to hold within the limit, or None if there is none."""
    if rate == "max":
        return next(reversed(serving.held(limit_ms)), None)
    return serving.vouching_for(rate, limit_ms)
