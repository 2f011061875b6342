"""The best configuration that meets the limits on one machine, and why the others lost."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.cells import grouped, threshold_of
from pipeline.analysis.limits import (
    DEFAULT_DROP,
    HEADLINE,
    Limits,
    is_accurate,
    may_qualify,
    overshoot,
    violations,
    with_own_load,
)
from pipeline.analysis.load import highest_rate
from pipeline.analysis.standings import timed_again
from pipeline.errors import UserError
from pipeline.results.interval import Interval
from pipeline.results.race import Race
from pipeline.results.result import Result
from pipeline.stats.verdict import verdict

Objective = Literal["throughput", "latency", "headroom"]
# So many are timed together at once: all of them must fit in memory.
FINALISTS = 4


@dataclass(frozen=True)
class Advice:
    """The choice on one machine. Each candidate is the best, a tie, slower or rejected."""

    objective: Objective
    limits: Limits
    best: Candidate | None
    ties: list[Candidate]
    slower: list[tuple[Candidate, str]]  # they meet the limits, and this says how far behind they are
    rejected: list[tuple[Candidate, str]]
    confirmed: bool = False
    # Set if nothing was known to be accurate enough, and the best is only the least bad: what stands against it.
    warning: str | None = None
    unraced: Sequence[Candidate] = ()  # after a race, those outside it that the best is not known to beat

    @property
    def shipped(self) -> Result | None:
        """The job to export."""
        return self.best.result_at(self.limits.rate, self.limits.max_latency_ms) if self.best else None

    @property
    def losers(self) -> list[tuple[Candidate, str]]:
        return [*self.slower, *self.rejected]


def objective_for(limits: Limits) -> Objective:
    """Headroom under load; latency if only throughput is limited; and else throughput."""
    if limits.rate:
        return "headroom"
    return "latency" if limits.min_throughput is not None and limits.max_latency_ms is None else "throughput"


def advantage(candidate: Candidate, other: Candidate, objective: Objective, limits: Limits) -> Interval:
    """How many times better the candidate is than the other, by the objective."""
    if objective == "headroom":  # each ran alone, so neither's error cancels
        one, two = (highest_rate(c.serving, limits.max_latency_ms) for c in (candidate, other))
        below = math.hypot(math.log(one.estimate / one.low), math.log(two.high / two.estimate))
        above = math.hypot(math.log(one.high / one.estimate), math.log(two.estimate / two.low))
        ratio = one.estimate / two.estimate
        return Interval(ratio, ratio / math.exp(below), ratio * math.exp(above))
    return candidate.scale.advantage(candidate.result, other.result, in_throughput=objective == "throughput")


def default_advice(candidates: Sequence[Candidate]) -> Advice:
    """What `recommend` says when it is given no flag."""
    limits = with_own_load(Limits(), [result for candidate in candidates for result in candidate.results])
    return recommend(candidates, limits, objective_for(limits))


def recommend(candidates: Sequence[Candidate], limits: Limits, objective: Objective) -> Advice:
    """Choose among one machine's candidates by the times that are known, running nothing."""
    return _with_last_resort(lambda limits, among: _choose(among, limits, objective), candidates, limits)


def confirm(
    candidates: Sequence[Candidate], limits: Limits, objective: Objective, race: Callable[[Sequence[Candidate]], Race]
) -> Advice:
    """Race the likeliest few, and judge them by their new times; if none of them holds, the next few.

    Raises UserError if none could be built again.
    """
    return _with_last_resort(lambda limits, among: _race_for_it(among, limits, objective, race), candidates, limits)


def nearest_miss(advice: Advice) -> tuple[Candidate, str] | None:
    """Of the rejected, the one nearest to the limits, with what stands against it. Accuracy comes first."""

    def distance(rejected: tuple[Candidate, str]) -> tuple[float, float]:
        candidate, limits = rejected[0], advice.limits
        return 0 if is_accurate(candidate, limits) else 1 + candidate.loss.points, overshoot(candidate, limits)

    return min(advice.rejected, key=distance, default=None)


def not_surely_beaten(advice: Advice, others: Sequence[Candidate], before: Sequence[Candidate]) -> list[Candidate]:
    """Of those outside a race, the ones that its winner is not known to beat. `before` has it as it was before."""
    if advice.best is None:
        return []
    winner = next(candidate for candidate in before if candidate.result is advice.best.result)
    threshold = threshold_of([candidate.result for candidate in (*before, *others)])
    return [
        other
        for other in others
        if not winner.is_linked_to(other)
        or verdict(advantage(winner, other, advice.objective, advice.limits), threshold) != "faster"
    ]


def heats_to_link(candidates: Sequence[Candidate]) -> Iterator[list[Candidate]]:
    """Races that would put a machine's candidates on one scale: each has the leader, and the best of other groups."""
    unlimited = Limits(max_drop={HEADLINE: None})
    groups = grouped(candidates, lambda candidate: candidate.scale.group(candidate.result)).values()
    bests = [recommend(g, Limits(), "throughput").best or recommend(g, unlimited, "throughput").best for g in groups]
    for leader, *others in grouped(
        _ranked([*filter(None, bests)], "throughput", unlimited), _process_settings
    ).values():
        for start in range(0, len(others), FINALISTS - 1):
            yield [leader, *others[start : start + FINALISTS - 1]]


def _with_last_resort(
    choose: Callable[[Limits, Sequence[Candidate]], Advice], candidates: Sequence[Candidate], limits: Limits
) -> Advice:
    """If only the default limit on the drop leaves nothing, name the smallest loss, with a warning."""
    advice = choose(limits, candidates)
    may_yet = not advice.confirmed and any(may_qualify(candidate, limits) for candidate in candidates)
    if advice.best or limits.max_drop or may_yet:
        return advice
    unlimited = replace(limits, max_drop={HEADLINE: None})
    lossy = [c for c in candidates if any(violations(c, Limits())) and not violations(c, unlimited)]
    least = min((candidate.loss.points for candidate in lossy), default=None)
    tried = [candidate for candidate in lossy if candidate.loss.points == least]
    if not tried or (fallback := choose(unlimited, tried)).best is None:
        return advice
    ids = {candidate.result.id for candidate in tried}
    rejected = [*fallback.rejected, *(loser for loser in advice.rejected if loser[0].result.id not in ids)]
    return replace(fallback, limits=limits, rejected=rejected, warning="; ".join(violations(fallback.best, Limits())))


def _choose(candidates: Sequence[Candidate], limits: Limits, objective: Objective) -> Advice:
    reasons = {candidate: violations(candidate, limits) for candidate in _ranked(candidates, objective, limits)}
    rejected = [(candidate, "; ".join(against)) for candidate, against in reasons.items() if against]
    if not (qualified := [candidate for candidate, against in reasons.items() if not against]):
        return Advice(objective, limits, None, [], [], rejected)
    threshold = threshold_of([candidate.result for candidate in candidates])
    leads = {candidate: advantage(qualified[0], candidate, objective, limits) for candidate in qualified}
    # One that is surely slower still ties if a tie's estimate is worse, or the noisier measurement would win.
    last = max(place for place, c in enumerate(qualified) if verdict(leads[c], threshold) != "faster")
    best, *ties = _by_loss(qualified[: last + 1])
    slower = [(c, _behind(advantage(best, c, objective, limits).estimate, objective)) for c in qualified[last + 1 :]]
    return Advice(objective, limits, best, ties, slower, rejected)


def _by_loss(tied: Sequence[Candidate]) -> list[Candidate]:
    """Where several models or checkpoints are swept, being the less accurate one is a loss too."""

    def loss(candidate: Candidate) -> tuple[float, int]:
        behind = max(candidate.loss.behind(other.loss)[0] for other in tied)
        return candidate.loss.points + (behind if behind > DEFAULT_DROP else 0), candidate.loss.changes

    return sorted(tied, key=loss)


def _race_for_it(
    candidates: Sequence[Candidate], limits: Limits, objective: Objective, race: Callable[[Sequence[Candidate]], Race]
) -> Advice:
    hopeful = [candidate for candidate in candidates if may_qualify(candidate, limits)]
    hopeless = _choose([candidate for candidate in candidates if candidate not in hopeful], limits, objective).rejected
    # What would be chosen without a race is always a finalist, so that a tie can go to it again.
    favourite = _choose(hopeful, limits, objective).best
    hopeful = sorted(_ranked(hopeful, objective, limits), key=lambda candidate: candidate is not favourite)
    advice, rejected, ran = Advice(objective, limits, None, [], [], []), [], False
    while hopeful and advice.best is None:
        finalists = [c for c in hopeful if _process_settings(c) == _process_settings(hopeful[0])][:FINALISTS]
        hopeful = [candidate for candidate in hopeful if candidate not in finalists]
        outcome = race(finalists)
        ran |= bool(outcome.timings)
        advice = _choose(timed_again(finalists, outcome), limits, objective)
        absent = {entrant.result_id: entrant.reason for entrant in outcome.entrants if not entrant.timing}
        rejected += advice.rejected
        rejected += [(c, f"it could not be raced. {absent[c.result.id]}") for c in finalists if c.result.id in absent]
    if not ran and rejected:
        raise UserError(rejected[0][1].partition(". ")[2])
    slower = [*advice.slower, *((candidate, "not among the finalists") for candidate in hopeful)]
    unraced = not_surely_beaten(advice, hopeful, candidates)
    return replace(advice, slower=slower, rejected=[*rejected, *hopeless], confirmed=True, unraced=unraced)


def _ranked(candidates: Sequence[Candidate], objective: Objective, limits: Limits) -> list[Candidate]:
    if objective == "headroom":
        return sorted(candidates, key=lambda c: -highest_rate(c.serving, limits.max_latency_ms).estimate)
    return sorted(
        candidates, key=lambda c: -c.throughput.estimate if objective == "throughput" else c.latency_ms.estimate
    )


def _behind(lead: float, objective: Objective) -> str:
    return f"{lead:.2f} times the latency" if objective == "latency" else f"{1 - 1 / lead:.0%} less {objective}"


def _process_settings(candidate: Candidate) -> tuple[str, bool, bool]:
    """These hold for a whole process, so candidates that differ in them cannot be raced."""
    settings = candidate.result.settings
    # cuDNN keeps the plan of a shape's first call, tuned or not.
    return settings["allocator"], settings["measure"]["cold_cache"], settings["cudnn_benchmark"]
