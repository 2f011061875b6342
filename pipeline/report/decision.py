"""Each machine's choice, and where every other configuration stands against it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.limits import non_timing_violations
from pipeline.analysis.recommend import Advice, default_advice
from pipeline.analysis.standings import Standings
from pipeline.report.answer import named
from pipeline.report.names import label
from pipeline.results.interval import Interval
from pipeline.search.outcome import Outcome

Status = Literal["ship", "tie", "slower", "cannot ship"]


@dataclass(frozen=True)
class Alternative:
    """One configuration on one machine."""

    candidate: Candidate
    machine: str
    status: Status
    reason: str
    speed: Interval | None  # samples per second; under load, the highest rate that holds the limit

    @property
    def label(self) -> str:
        return label(named(self.candidate))


@dataclass(frozen=True)
class Decision:
    """The alternatives are in order, the best first."""

    machine: str
    advice: Advice
    alternatives: list[Alternative]
    search: Outcome | None = None

    @property
    def is_under_load(self) -> bool:
        return bool(self.advice.limits.rate)

    @property
    def chosen(self) -> Alternative | None:
        return next((one for one in self.alternatives if one.status == "ship"), None)


def decisions_of(standings: Standings, search: Outcome | None = None) -> list[Decision]:
    """The fastest machine's first. They are `recommend`'s for no limits, unless a search has made its own."""
    decisions = []
    for place, (machine, candidates) in enumerate(standings.machines.items()):
        own = search if place == 0 else None  # a search keeps to the machine of its first trial
        advice = own.advice if own else default_advice(candidates)
        decisions.append(Decision(machine, advice, _alternatives(machine, candidates, advice, own), own))
    return sorted(decisions, key=lambda one: -one.chosen.speed.estimate if one.chosen and one.chosen.speed else 0)


def _alternatives(
    machine: str, candidates: Sequence[Candidate], advice: Advice, search: Outcome | None
) -> list[Alternative]:
    judged: list[tuple[Candidate, Status, str]] = []
    if advice.best:
        judged.append((advice.best, "cannot ship" if advice.warning else "ship", advice.warning or ""))
    judged += [(tie, "cannot ship" if advice.warning else "tie", "it ties with the best") for tie in advice.ties]
    judged += [(candidate, "cannot ship" if advice.warning else "slower", why) for candidate, why in advice.slower]
    judged += [(candidate, "cannot ship", why) for candidate, why in advice.rejected]
    seen, dropped = {candidate.result.id for candidate, _, _ in judged}, search.dropped if search else {}
    for trial in (candidate for candidate in candidates if candidate.result.id not in seen):
        against = "; ".join(non_timing_violations(trial, advice.limits))
        judged.append((trial, "cannot ship" if against else "slower", against))
    return [
        Alternative(candidate, machine, status, dropped.get(candidate.result.id, why), _speed(candidate, advice))
        for candidate, status, why in judged
    ]


def _speed(candidate: Candidate, advice: Advice) -> Interval | None:
    if not advice.limits.rate:
        return candidate.throughput
    serving, limit_ms = candidate.serving, advice.limits.max_latency_ms
    if serving is None:
        return None
    return serving.max_rate(limit_ms) if limit_ms else serving.capacity


def speed_heading(decisions: Sequence[Decision]) -> str:
    """What the alternatives' `speed` is, for a column or an axis."""
    kinds = (
        ("highest rate, /s" if one.advice.limits.max_latency_ms else "capacity, /s")
        if one.is_under_load
        else "samples/s"
        for one in decisions
    )
    return " or ".join(dict.fromkeys(kinds))


def all_alternatives(decisions: Sequence[Decision]) -> list[Alternative]:
    """Machine by machine."""
    return [alternative for decision in decisions for alternative in decision.alternatives]
