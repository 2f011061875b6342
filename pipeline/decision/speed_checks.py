"""What stands against a configuration's speed and memory. A figure that was not measured never passes."""

from collections.abc import Iterator
from dataclasses import replace

from pipeline.analysis.candidates import Candidate
from pipeline.decision import reasons
from pipeline.decision.limits import Limits
from pipeline.decision.load import highest_rate, load_reason
from pipeline.decision.reasons import Figure, Reason
from pipeline.results.interval import Interval

_TINY = 1e-9


def memory_reasons(candidate: Candidate, limits: Limits) -> Iterator[Reason]:
    """Yield what stands against the candidate's peak memory."""
    if limits.max_memory_mb is not None:
        yield from _at_most("memory", candidate.peak_memory_mb, limits.max_memory_mb, candidate)


def speed_reasons(candidate: Candidate, limits: Limits) -> Iterator[Reason]:
    """Yield what stands against the speed of a candidate that was measured."""
    if limits.rate:
        if reason := load_reason(candidate.serving, limits.rate, limits.max_latency_ms):
            yield reason
    elif limits.percentile:
        tail = candidate.percentile_ms(limits.percentile)
        yield from _at_most("percentile", tail, limits.max_latency_ms, candidate, limits.percentile)
    else:
        yield from _at_most("latency", candidate.latency_ms, limits.max_latency_ms, candidate)
    if limits.min_throughput is not None and candidate.throughput.low < limits.min_throughput:
        yield reasons.LimitMissed(
            "throughput", candidate.throughput, limits.min_throughput, None, candidate.is_confirmed
        )


def _at_most(
    figure: Figure, value: Interval | None, limit: float | None, candidate: Candidate, percentile: float | None = None
) -> Iterator[Reason]:
    if value is None:
        yield reasons.FigureUnknown(figure, percentile)
    elif limit is not None and value.high > limit:
        yield reasons.LimitMissed(figure, value, limit, percentile, candidate.is_confirmed)


def is_surely_too_slow(candidate: Candidate, limits: Limits) -> bool:
    """Return whether timing it again could not bring it within the limits on latency and throughput."""
    if not candidate.is_measured or candidate.scale.was_slowed(candidate.workloads.final):
        return False
    latency = candidate.percentile_ms(limits.percentile) or candidate.latency_ms
    if limits.max_latency_ms is not None and latency.low > limits.max_latency_ms:
        return True
    return limits.min_throughput is not None and candidate.throughput.high < limits.min_throughput


def overshoot(candidate: Candidate, limits: Limits) -> float:
    """Return about how many times over the limits on speed and memory it is at worst, or 1 if it is within them."""
    if limits.rate:
        of_calls = overshoot(candidate, replace(limits, rate=None, max_latency_ms=None))
        if limits.rate == "max":
            return of_calls
        most = highest_rate(candidate.serving, limits.max_latency_ms)
        return max(of_calls, limits.rate / (most.estimate if most else _TINY))
    ratios = [1.0]
    if limits.max_latency_ms is not None:
        ratios.append(candidate.rough_latency_ms(limits.percentile) / max(limits.max_latency_ms, _TINY))
    if limits.max_memory_mb is not None and candidate.peak_memory_mb:
        ratios.append(candidate.peak_memory_mb.estimate / max(limits.max_memory_mb, _TINY))
    if limits.min_throughput is not None:
        ratios.append(limits.min_throughput / candidate.rough_throughput)
    return max(ratios)


def original_meets(candidate: Candidate, limits: Limits) -> bool:
    """Return whether the original, as it was timed beside this candidate, is known to meet the limits."""
    if limits.rate or limits.percentile or limits.max_memory_mb is not None:
        return False
    if not limits.bounds_speed:
        return True
    scale, original = candidate.scale, candidate.workloads.original
    if not scale.has(original):
        return False
    is_quick = limits.max_latency_ms is None or scale.latency_ms(original).high <= limits.max_latency_ms
    return is_quick and scale.throughput(original).low >= (limits.min_throughput or 0)
