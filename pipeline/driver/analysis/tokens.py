"""The first and the later tokens of a configuration that generates, pooled over its jobs and races."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from pipeline.core.results.interval import Interval
from pipeline.core.results.result import Result, Timing
from pipeline.core.stats.location import quantile_interval
from pipeline.core.stats.stopping import undisturbed
from pipeline.core.stats.tokens import FIRST_TOKEN, LATER_TOKEN, token_timings


@dataclass(frozen=True, kw_only=True)
class TokenTimes:
    """The adjusted times of an answer's parts, and their speed-ups over the unoptimised model."""

    first_token_ms: Interval
    token_ms: Interval | None
    # These are the later tokens of all answers in a batch together.
    tokens_per_second: Interval | None
    first_token_speedup: Interval | None
    token_speedup: Interval | None


def token_times(results: Sequence[Result], timings: Sequence[Timing], latency_ms: Interval) -> TokenTimes:
    """Return the parts of these timings, scaled as their whole answers were to give `latency_ms`."""

    def pooled(name: str) -> Interval | None:
        rounds_ms: list[float] = []
        for timing in timings:
            if part := token_timings(timing).get(name):
                scale = latency_ms.estimate / timing.steady_latency_ms.estimate
                quiet = undisturbed(part.rounds_ms, part.disturbed_rounds) or part.rounds_ms
                rounds_ms += [scale * one for one in quiet]
        return quantile_interval(rounds_ms) if rounds_ms else None

    def speedup(name: str) -> Interval | None:
        ends = [f"{name}.speedup{end}" for end in ("", "_low", "_high")]
        known = [[result.figures[end] for end in ends] for result in results if ends[0] in result.figures]
        return Interval(*map(median, zip(*known, strict=True))) if known else None

    first, later = pooled(FIRST_TOKEN), pooled(LATER_TOKEN)
    assert first
    tokens = 1000 * timings[0].batch_size
    return TokenTimes(
        first_token_ms=first,
        token_ms=later,
        tokens_per_second=later and Interval(tokens / later.estimate, tokens / later.high, tokens / later.low),
        first_token_speedup=speedup(FIRST_TOKEN),
        token_speedup=speedup(LATER_TOKEN),
    )
