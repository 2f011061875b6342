"""A search's progress and its answer, in words."""

from dataclasses import replace
from statistics import geometric_mean
from typing import Any

from rich.console import Console
from rich.text import Text

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.limits import non_timing_violations
from pipeline.analysis.recommend import nearest_miss
from pipeline.analysis.standings import Standings
from pipeline.report.answer import answer, caveats, loss_words, name_of, pace_words, race_words
from pipeline.report.figures import quality_metric, quality_words, ratio_words
from pipeline.report.names import brief, label
from pipeline.report.remarks import reference_words
from pipeline.report.terminal_table import print_table
from pipeline.results.formatting import number
from pipeline.results.metrics import metric_named
from pipeline.results.result import Result
from pipeline.search.outcome import Outcome
from pipeline.stats.proportions import samples_to_settle

_SCREENING = " screening=true"
_HOW_TO_READ = (
    "These times are adjusted to one scale; those shown during the search were raw. "
    "Speed-up is against the unoptimised model at the same batch size and threads."
)


def trial_words(name: str) -> str:
    """A job's name for the line of progress."""
    return brief(name.removesuffix(_SCREENING)) + ("" if name.endswith(_SCREENING) else ", scored")


def best_so_far(best: Candidate, seconds_left: float, meets_the_limits: bool) -> str:
    """One line, for when the leader changes."""
    gain = f"{ratio_words(best.speedup)} as fast" if best.speedup else pace_words(best)
    minutes, seconds = divmod(max(int(seconds_left), 0), 60)
    rank = "Best" if meets_the_limits else "Nearest"
    return f"{rank} so far, with {minutes}:{seconds:02} left: {name_of(best)}, {gain}, {loss_words(best)}"


def search_sentences(outcome: Outcome) -> list[str]:
    """The answer first, and then how sure it is; or else the nearest miss."""
    advice, best = outcome.advice, outcome.advice.best
    if best is None:
        miss = nearest_miss(advice)
        nearest = [f"The nearest miss is {name_of(miss[0])}, at {pace_words(miss[0])}: {miss[1]}."] if miss else []
        return [answer(advice), *nearest, *_lack_of_time(outcome)]
    said = [answer(advice)]
    is_limited = best.loss.headline and None not in outcome.limits.max_drop.values()
    if not outcome.limits.rate and (best.is_unoptimised or (best.speedup and best.speedup.low <= 1)):
        said.insert(0, "Nothing within the limits is faster than the original model.")
    if doubts := _beyond_the_estimate(outcome):
        said.append(
            f"The limit holds for the estimate, but not for its whole interval: {doubts}. --strict demands that."
        )
    elif is_limited and not best.loss.is_exact and all(drop.samples for drop in best.loss.headline):
        said.append("The whole 95% interval of its loss is within the limit.")
    if not (advice.confirmed or outcome.limits.rate):
        said.append("The finalists were not raced, so these are each job's own brief times.")
    return [*said, *_lack_of_time(outcome), *caveats(advice)]


def _lack_of_time(outcome: Outcome) -> list[str]:
    stages = ", ".join(dict.fromkeys(outcome.short_of_time))
    return (
        [f"There was no time for some trials ({stages}), so more --minutes may find a better answer."] if stages else []
    )


def certainty_json(outcome: Outcome) -> dict[str, Any]:
    """What `optimize --json` adds to a machine's entry."""
    best, limits = outcome.advice.best, outcome.limits
    if best is None:
        miss = nearest_miss(outcome.advice)
        return {"nearest_miss": miss and {"name": miss[0].name, "reason": miss[1]}, "caveats": _lack_of_time(outcome)}
    doubts, needed = _beyond_the_estimate(outcome), None
    if doubts and (drop := best.loss.headline[0] if best.loss.headline else None):
        limit = limits.max_drop.get(drop.metric) or limits.points * drop.point
        needed = samples_to_settle(drop.amount, drop.samples or 0, limit, metric_named(drop.metric).is_share)
    return {
        "interval_within_limit": not doubts,
        "samples_needed": needed,
        "caveats": [*_lack_of_time(outcome), *caveats(outcome.advice)],
    }


def print_search(console: Console, standings: Standings, outcome: Outcome) -> None:
    """A row for each trial that was measured, and then the answer."""
    advice, rows = outcome.advice, [row for machine in standings.machines for row in standings.rows(machine)]
    judged = (*filter(None, [advice.best]), *advice.ties, *(candidate for candidate, _ in advice.losers))
    raced = {candidate.result.id: candidate for candidate in judged if candidate.confirmed}
    done, shown = [result for result, _ in rows], [raced.get(result.id, candidate) for result, candidate in rows]
    # The machine may have been faster or slower in the race. The other rows move with it, so that rows compare.
    shifts = [raced[r.id].latency_ms.estimate / c.latency_ms.estimate for r, c in rows if r.id in raced]
    shift = geometric_mean(shifts or [1])
    columns = {
        "trial": [label(replace(result, name=result.name.removesuffix(_SCREENING))) for result in done],
        "ms": [number(c.latency_ms.estimate * (1 if c.confirmed else shift)) for c in shown],
        "speed-\nup": [f"{candidate.speedup.estimate:.2f}×" if candidate.speedup else "–" for candidate in shown],
    }
    if metric := quality_metric(done):
        columns[f"{metric.label.split()[-1][:9]}\n{metric.unit}".strip()] = [
            quality_words(result, metric) for result in done
        ]
    if done:
        reasons = {"why not": [_why(result, outcome) for result in done]}
        print_table(console, columns | reasons, prose=list(reasons))
        for line in (*reference_words(done), _HOW_TO_READ):
            console.print(Text(line))
    for result in (result for result in standings.results if result.outcome != "done"):
        console.print(Text(f"{result.outcome.capitalize()}: {trial_words(result.name)}. {result.reason}"))
    first, *rest = search_sentences(outcome)
    console.print()
    console.print(Text(first), style="bold green" if outcome.advice.best else "bold red")
    everyone = [candidate for here in standings.machines.values() for candidate in here]
    notes = outcome.advice.best.result.notes if outcome.advice.best else []
    for line in (*rest, *race_words(standings.races[-1:], everyone), *(f"Note: {note}" for note in notes)):
        console.print(Text(line))


def _why(result: Result, outcome: Outcome) -> str:
    return outcome.dropped.get(result.id, "– the best").removeprefix("it is ").removeprefix("it ")


def _beyond_the_estimate(outcome: Outcome) -> str:
    best = outcome.advice.best
    return "; ".join(non_timing_violations(best, replace(outcome.limits, strict=True))) if best else ""
