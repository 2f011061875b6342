"""What stands against a configuration's speed and memory. A figure that was not measured never passes."""

from collections.abc import Iterator
from dataclasses import replace

from pipeline.core.results.interval import Interval
from pipeline.driver.analysis.configuration import Configuration
from pipeline.driver.decision import reasons
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.load import highest_rate, load_reason
from pipeline.driver.decision.reasons import Figure, Reason

# This stands in for a zero that would be divided by.
_TINY = 1e-9


def memory_reasons(configuration: Configuration, limits: Limits) -> Iterator[Reason]:
    """Yield what stands against the configuration's peak memory."""
    if limits.max_memory_mb is not None:
        yield from _upper_limit_reasons("memory", configuration.peak_memory_mb, limits.max_memory_mb, configuration)


def speed_reasons(configuration: Configuration, limits: Limits) -> Iterator[Reason]:
    """Yield what stands against the speed of a configuration that was measured."""
    if limits.rate:
        if reason := load_reason(configuration.serving, limits.rate, limits.max_latency_ms):
            yield reason
    elif limits.percentile:
        tail = configuration.percentile_ms(limits.percentile)
        yield from _upper_limit_reasons("percentile", tail, limits.max_latency_ms, configuration, limits.percentile)
    else:
        yield from _upper_limit_reasons("latency", configuration.latency_ms, limits.max_latency_ms, configuration)
    if limits.min_throughput is not None and configuration.throughput.low < limits.min_throughput:
        yield reasons.LimitMissed(
            "throughput", configuration.throughput, limits.min_throughput, None, configuration.is_confirmed
        )
    tokens = configuration.tokens
    if limits.max_first_token_ms is not None:
        first = tokens.first_token_ms if tokens else None
        yield from _upper_limit_reasons("first_token", first, limits.max_first_token_ms, configuration)
    if (least := limits.min_tokens_per_second) is not None:
        rate = tokens.tokens_per_second if tokens else None
        if rate is None:
            yield reasons.FigureUnknown("token_rate")
        elif rate.low < least:
            yield reasons.LimitMissed("token_rate", rate, least, None, configuration.is_confirmed)


def _upper_limit_reasons(
    figure: Figure,
    value: Interval | None,
    limit: float | None,
    configuration: Configuration,
    percentile: float | None = None,
) -> Iterator[Reason]:
    """Yield a reason if the figure is unknown, or if its interval reaches over the limit."""
    if value is None:
        yield reasons.FigureUnknown(figure, percentile)
    elif limit is not None and value.high > limit:
        yield reasons.LimitMissed(figure, value, limit, percentile, configuration.is_confirmed)


def is_surely_too_slow(configuration: Configuration, limits: Limits) -> bool:
    """Return whether timing it again could not bring it within the limits on latency and throughput."""
    if not configuration.is_measured or configuration.scale.was_slowed(configuration.workloads.final):
        return False
    latency = configuration.percentile_ms(limits.percentile) or configuration.latency_ms
    if limits.max_latency_ms is not None and latency.low > limits.max_latency_ms:
        return True
    if tokens := configuration.tokens:
        if limits.max_first_token_ms is not None and tokens.first_token_ms.low > limits.max_first_token_ms:
            return True
        if tokens.tokens_per_second and tokens.tokens_per_second.high < (limits.min_tokens_per_second or 0):
            return True
    return limits.min_throughput is not None and configuration.throughput.high < limits.min_throughput


def overshoot(configuration: Configuration, limits: Limits) -> float:
    """Return about how many times the configuration exceeds its worst limit on speed or memory, or 1 if none."""
    if limits.rate:
        of_calls = overshoot(configuration, replace(limits, rate=None, max_latency_ms=None))
        if limits.rate == "max":
            return of_calls
        most = highest_rate(configuration.serving, limits.max_latency_ms)
        return max(of_calls, limits.rate / (most.estimate if most else _TINY))
    ratios = [1.0]
    if limits.max_latency_ms is not None:
        ratios.append(configuration.rough_latency_ms(limits.percentile) / max(limits.max_latency_ms, _TINY))
    if limits.max_memory_mb is not None and configuration.peak_memory_mb:
        ratios.append(configuration.peak_memory_mb.estimate / max(limits.max_memory_mb, _TINY))
    if limits.min_throughput is not None:
        ratios.append(limits.min_throughput / configuration.rough_throughput)
    if tokens := configuration.tokens:
        if limits.max_first_token_ms is not None:
            ratios.append(tokens.first_token_ms.estimate / max(limits.max_first_token_ms, _TINY))
        if limits.min_tokens_per_second is not None and tokens.tokens_per_second:
            ratios.append(limits.min_tokens_per_second / tokens.tokens_per_second.estimate)
    return max(ratios)


def original_meets(configuration: Configuration, limits: Limits) -> bool:
    """Return whether the original, as it was timed beside this configuration, is known to meet the limits."""
    if limits.rate or limits.percentile or limits.max_memory_mb is not None or limits.bounds_tokens:
        return False
    if not limits.bounds_speed:
        return True
    scale = configuration.scale
    original = configuration.workloads.original
    if not scale.has(original):
        return False
    is_quick = limits.max_latency_ms is None or scale.latency_ms(original).high <= limits.max_latency_ms
    return is_quick and scale.throughput(original).low >= (limits.min_throughput or 0)
