"""Judging a configuration's runs under load against a rate and a limit, which need not be those that it ran with."""

from collections.abc import Iterator
from typing import Literal

from pipeline.results.formatting import number
from pipeline.results.interval import Interval
from pipeline.results.load import LoadRun, Serving

Rate = float | Literal["max"]
# It ranks below every rate that was measured.
_NONE = Interval(1e-9, 1e-9, 1e-9)


def highest_rate(serving: Serving | None, limit_ms: float | None) -> Interval:
    """For ranking: the highest rate that holds the limit, or with no limit the capacity."""
    if serving is None:
        return _NONE
    return (serving.max_rate(limit_ms) or _NONE) if limit_ms else serving.capacity


def deciding_run(serving: Serving | None, rate: Rate, limit_ms: float | None) -> LoadRun | None:
    """The run that shows the rate to hold, or else None."""
    if serving is None:
        return None
    return next(reversed(serving.held(limit_ms)), None) if rate == "max" else serving.vouching_for(rate, limit_ms)


def telling_run(serving: Serving | None, rate: Rate, limit_ms: float | None) -> LoadRun | None:
    """The deciding run; or, if the rate does not hold, that at the lowest rate which missed."""
    return deciding_run(serving, rate, limit_ms) or (serving.first_miss(limit_ms) if serving else None)


def load_violations(serving: Serving | None, rate: Rate, limit_ms: float | None) -> Iterator[str]:
    """Why it is not known to hold the rate; nothing if it is."""
    asked = "max" if rate == "max" else f"{rate:g}"
    if serving is None:
        yield f"it never ran under load; sweep it with scenario=server rate={asked}"
    elif deciding_run(serving, rate, limit_ms) is None:
        miss, held = serving.first_miss(limit_ms), serving.held(limit_ms)
        if miss and (rate == "max" or miss.rate <= rate):
            yield _miss_words(miss, serving, limit_ms) + (
                ", while other work disturbed it" if miss.is_disturbed else ""
            )
        elif held:
            yield f"the highest rate that it is known to hold is {number(held[-1].rate)}/s, under {asked}"
        elif miss:
            yield f"{_miss_words(miss, serving, limit_ms)}, and it ran at no lower rate; sweep it with rate={asked}"
        else:
            yield "its jobs found no rate that holds their own limit; sweep it with a higher latency_limit_ms"


def _miss_words(run: LoadRun, serving: Serving, limit_ms: float | None) -> str:
    at = f"at {number(run.rate)}/s"
    if serving.is_past_capacity(run):
        return f"it is overloaded {at} (its capacity is {number(serving.capacity.estimate)}/s)"
    if run.overloaded:
        return f"{at} its queue grew too long for {limit_ms:g} ms"
    if run.latency_p99_ms > (limit_ms or 0):
        return f"p99 {at} is {number(run.latency_p99_ms)} ms, over {limit_ms:g}"
    return f"p99 {at} is {number(run.latency_p99_ms)} ms but could be {number(run.p99_bound_ms)}, over {limit_ms:g}"
