"""An answer's time, split into its first token and each later one."""

from dataclasses import replace

from pipeline.core.results.interval import Interval
from pipeline.core.results.result import Timing
from pipeline.core.stats.location import quantile_interval
from pipeline.core.stats.paired import ratio_of_timings
from pipeline.core.stats.stopping import undisturbed

FIRST_TOKEN = "first_token"
LATER_TOKEN = "token"
# A stall can make a round's first token take longer than its whole answer. Such a round counts as the fastest of the
# others. Where more than this share of the rounds are like that, the later tokens are lost in the noise.
MAX_STALLED_SHARE = 0.2


def token_timings(timing: Timing) -> dict[str, Timing]:
    """Return the rounds of the first token and of a later one, as timings of their own, by their metrics' prefixes.

    There are none for a model that does not generate, and no later token where an answer took no longer than its first.
    """
    if not timing.new_tokens:
        return {}
    parts = {FIRST_TOKEN: timing.first_tokens_ms}
    if timing.new_tokens > 1:
        pairs = zip(timing.rounds_ms, timing.first_tokens_ms, strict=True)
        later = [(whole - first) / (timing.new_tokens - 1) for whole, first in pairs]
        positive = [one for one in later if one > 0]
        if len(later) - len(positive) <= MAX_STALLED_SHARE * len(later):
            fastest = min(positive)
            parts[LATER_TOKEN] = [max(one, fastest) for one in later]
    return {name: _with_rounds(timing, rounds_ms) for name, rounds_ms in parts.items()}


def token_figures(final: Timing, reference: Timing | None) -> dict[str, float]:
    """Return the times of the first and the later tokens, and their paired speed-ups, as a job's figures."""
    figures = {}
    before = token_timings(reference) if reference and reference.device == final.device else {}
    for name, timing in token_timings(final).items():
        figures[f"{name}_ms"] = timing.steady_latency_ms.estimate
        if name in before:
            ratio = Interval(1, 1, 1) if reference is final else ratio_of_timings(before[name], timing)
            figures |= ratio.figures(f"{name}.speedup") if ratio and not final.was_too_busy else {}
    if f"{LATER_TOKEN}_ms" in figures:
        figures["tokens_per_second"] = 1000 * final.batch_size / figures[f"{LATER_TOKEN}_ms"]
    return figures


def _with_rounds(timing: Timing, rounds_ms: list[float]) -> Timing:
    quiet = undisturbed(rounds_ms, timing.disturbed_rounds)
    return replace(
        timing,
        turns_ms=[[one] for one in rounds_ms],
        latency_ms=quantile_interval(rounds_ms),
        undisturbed_latency_ms=quantile_interval(quiet) if quiet else None,
    )
