"""The best configuration that meets the limits on one machine, and why the others lost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pipeline.analysis.candidates import Candidate, Limits, may_qualify, objections
from pipeline.result import Interval, Timing
from pipeline.settings import MeasureSettings
from pipeline.stats.paired import paired_ratio
from pipeline.stats.verdict import judged

Objective = Literal["throughput", "latency"]
# So many are timed together at once: all of them must fit in memory.
FINALISTS = 4


@dataclass(frozen=True)
class Advice:
    best: Candidate | None
    ties: list[Candidate]
    losers: list[tuple[Candidate, str]]
    confirmed: bool = False


def objective_for(limits: Limits) -> Objective:
    """Whichever the limits leave free."""
    return "latency" if limits.min_throughput is not None and limits.max_latency_ms is None else "throughput"


def recommend(field: Sequence[Candidate], limits: Limits, objective: Objective, paired: bool = False) -> Advice:
    """`paired` says that their timings come from the same rounds."""
    ranked = sorted(field, key=lambda candidate: -_score(candidate, objective, paired).estimate)
    best, ties, losers = None, [], []
    for candidate in ranked:
        if reasons := objections(candidate, limits):
            losers.append((candidate, "; ".join(reasons)))
        elif best is None:
            best = candidate
        elif (lead := _lead(best, candidate, objective, paired)) is None:
            ties.append(candidate)
        elif objective == "throughput":
            losers.append((candidate, f"{1 - 1 / lead:.0%} less throughput"))
        else:
            losers.append((candidate, f"{lead:.2f} times the latency"))
    return Advice(best, ties, losers, paired)


def confirm(
    field: Sequence[Candidate],
    limits: Limits,
    objective: Objective,
    time_together: Callable[[Sequence[Candidate]], Sequence[Timing]],
) -> Advice:
    """Time the likeliest few again; if none of them holds, the next few."""
    hopeful = [candidate for candidate in field if may_qualify(candidate, limits)]
    hopeful.sort(key=lambda candidate: -_score(candidate, objective, False).estimate)
    advice, losers = Advice(None, [], [], True), []
    while hopeful and advice.best is None:
        finalists, hopeful = hopeful[:FINALISTS], hopeful[FINALISTS:]
        again = [Candidate(c.results, [timing]) for c, timing in zip(finalists, time_together(finalists), strict=True)]
        advice = recommend(again, limits, objective, paired=True)
        losers += advice.losers
    losers += [(candidate, "behind the finalists") for candidate in hopeful]
    losers += recommend([c for c in field if not may_qualify(c, limits)], limits, objective).losers
    return Advice(advice.best, advice.ties, losers, True)


def _score(candidate: Candidate, objective: Objective, paired: bool) -> Interval:
    """Higher is better."""
    timing = candidate.timings[0]
    if objective == "throughput" and not (paired and not timing.bursts_ms):
        return candidate.throughput
    # In paired rounds the median is the steadier guide, to throughput too.
    work, latency = timing.batch_size if objective == "throughput" else 1, candidate.median_ms
    return Interval(work / latency.estimate, work / latency.high, work / latency.low)


def _lead(best: Candidate, other: Candidate, objective: Objective, paired: bool) -> float | None:
    """How many times better the best is; None where the two cannot be told apart."""
    first, second = best.timings[0], other.timings[0]
    if paired and (objective == "latency" or not first.bursts_ms):
        scale = first.batch_size / second.batch_size if objective == "throughput" else 1
        speedup = judged(paired_ratio(second.rounds_ms, first.rounds_ms), MeasureSettings.threshold, scale)
        return speedup.estimate if speedup.verdict == "faster" else None
    ahead, behind = (_score(candidate, objective, paired) for candidate in (best, other))
    lead = ahead.estimate / behind.estimate
    return lead if ahead.low > behind.high and lead > 1 + MeasureSettings.threshold else None
