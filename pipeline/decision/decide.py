"""From results, races and limits to a decision. docs/deciding.md gives the rules."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.cells import threshold_of
from pipeline.analysis.standings import candidates_by_machine, races_of
from pipeline.decision import reasons
from pipeline.decision.choice import NEAR, Ranking
from pipeline.decision.doubts import doubts_about
from pipeline.decision.limits import Limits, with_own_load
from pipeline.decision.load import load_figures
from pipeline.decision.quality_checks import quality_reasons
from pipeline.decision.reasons import Doubt, Reason
from pipeline.decision.record import Decision, Gain, Judgement, MachineDecision, Order, Search, Status
from pipeline.decision.speed_checks import memory_reasons, original_meets, overshoot, speed_reasons
from pipeline.results.interval import Interval
from pipeline.results.race import Race
from pipeline.results.result import Result
from pipeline.stats.verdict import judged

_STATUS_ORDER: tuple[Status, ...] = ("ship", "tie", "slower", "unmeasured", "rejected")
# A search spares itself these measurements for a trial that is slower anyway.
_SPARED = (reasons.NotScored, reasons.NeverUnderLoad, reasons.FigureUnknown)


def decide(
    results: Sequence[Result], races: Sequence[Race] = (), limits: Limits = Limits(), search: Search | None = None
) -> Decision:
    """Return what to ship on each machine, and why each other job lost. The same inputs give the same decision."""
    limits = with_own_load(limits, results)
    machines = [
        decide_among(name, candidates, limits, search)
        for name, candidates in candidates_by_machine(results, races).items()
    ]
    machines.sort(key=_speed_of_winner, reverse=True)
    race_ids = [race.id for race in races_of(results, races)]
    return Decision(limits=limits, machines=machines, race_ids=race_ids, search=search)


def is_current(decision: Decision, results: Sequence[Result], races: Sequence[Race]) -> bool:
    """Return whether the decision was made on just these results and races."""
    done = {result.id for result in results if result.outcome == "done"}
    return decision.result_ids == done and set(decision.race_ids) == {race.id for race in races_of(results, races)}


def up_to_date(stored: Decision | None, results: Sequence[Result], races: Sequence[Race]) -> Decision:
    """Return the stored decision; or, if jobs or races have been added or removed since, a new one by its limits."""
    if stored is None:
        return decide(results, races)
    if is_current(stored, results, races):
        return stored
    return replace(decide(results, races, stored.limits, stored.search), sweep=stored.sweep)


def reasons_against(candidate: Candidate, limits: Limits) -> list[Reason]:
    """Return every way in which the candidate fails the limits."""
    against = [*quality_reasons(candidate, limits), *memory_reasons(candidate, limits)]
    if candidate.rebuild_fault:
        against.append(reasons.NotRebuilt(candidate.rebuild_fault))
    return [*against, *(speed_reasons(candidate, limits) if candidate.is_measured else [reasons.TooBusy()])]


def ranking_of(candidates: Sequence[Candidate], limits: Limits) -> Ranking:
    """Return the ranking by these limits, with the candidates' own threshold."""
    return Ranking(limits, threshold_of([candidate.result for candidate in candidates]))


def decide_among(
    machine: str, candidates: Sequence[Candidate], limits: Limits, search: Search | None = None
) -> MachineDecision:
    """Return the decision among one machine's candidates."""
    ranking = ranking_of(candidates, limits)
    against = {candidate: reasons_against(candidate, limits) for candidate in ranking.ranked(candidates)}
    qualified = [candidate for candidate in against if not against[candidate]]
    winner = ranking.winner(qualified) if qualified else None
    jobs = {c: _judgement(c, against[c], winner, ranking, is_search=search is not None) for c in against}
    in_order = sorted(jobs.values(), key=lambda job: _STATUS_ORDER.index(job.status))
    out_of_time: list[Doubt] = [reasons.OutOfTime(search.short_of_time)] if search and search.short_of_time else []
    if winner is None:
        return MachineDecision(
            machine=machine,
            jobs=in_order,
            doubts=out_of_time,
            nearest_miss=_nearest_miss([c for c in jobs if jobs[c].status == "rejected"], limits),
            keep_original=_original_would_do(candidates, limits),
        )

    ties, slower = ([c for c in qualified if jobs[c].status == status] for status in ("tie", "slower"))
    order, rivals = _order(winner, ties, slower, ranking)
    unmeasured = [job.name for job in in_order if job.status == "unmeasured"]
    doubts: list[Doubt] = [reasons.RivalsUnmeasured(unmeasured)] if unmeasured else []
    checks = [race for race in winner.races if race.confirms]
    return MachineDecision(
        machine=machine,
        jobs=in_order,
        gain=_gain(winner, slower, ranking),
        order=order,
        rivals=[rival.name for rival in rivals],
        race_rounds=checks[-1].rounds if checks else None,
        doubts=[*doubts, *out_of_time, *doubts_about(winner, candidates, limits, search)],
        lowest_latency=None if search else _lowest_latency(winner, qualified, ranking),
    )


def _judgement(
    candidate: Candidate, against: list[Reason], winner: Candidate | None, ranking: Ranking, is_search: bool
) -> Judgement:
    limits, is_measured, serving = ranking.limits, candidate.is_measured, candidate.serving
    status, why = _status(candidate, against, winner, ranking, is_search)
    load = load_figures(serving, limits.rate, limits.max_latency_ms) if serving and limits.rate else None
    with_that_run = [r for r in candidate.results if load and r.server and load.run in r.server.runs]
    return Judgement(
        name=candidate.name,
        batch_size=candidate.result.final.batch_size,
        streams=candidate.result.final.streams,
        result_id=(with_that_run or candidate.results)[0].id,
        result_ids=[result.id for result in candidate.results],
        too_busy_ids=[result.id for result in candidate.results if not candidate.scale.has_measured(result.id)],
        status=status,
        reasons=why,
        is_fit=not against or (against == [reasons.TooBusy()] and not limits.bounds_speed),
        latency_ms=candidate.latency_ms if is_measured else None,
        percentile_ms=candidate.percentile_ms(limits.percentile) if is_measured else None,
        throughput=candidate.throughput if is_measured else None,
        speedup=judged(candidate.speedup, ranking.threshold) if candidate.speedup else None,
        peak_memory_mb=candidate.peak_memory_mb,
        load=load if is_measured else None,
        loss=candidate.loss,
        is_original=candidate.is_original,
        was_raced=bool(candidate.races),
        is_confirmed=candidate.is_confirmed,
    )


def _status(
    candidate: Candidate, against: list[Reason], winner: Candidate | None, ranking: Ranking, is_search: bool
) -> tuple[Status, list[Reason]]:
    objective = ranking.limits.ranks_by
    if candidate is winner:
        return "ship", []
    if winner and not against:
        lead = ranking.lead(winner, candidate).estimate
        if not ranking.surely_beats(winner, candidate):
            return "tie", [reasons.Tie(lead)]
        if lead <= 1 + ranking.threshold:  # under load, where only their paired calls tell them apart
            return "slower", [reasons.Slower("throughput", winner.advantage(candidate).estimate)]
        return "slower", [reasons.Slower(objective, lead)]
    if not candidate.is_measured:
        is_otherwise_open = all(isinstance(reason, reasons.TooBusy | reasons.NotScored) for reason in against)
        return "unmeasured" if is_otherwise_open else "rejected", against
    if winner and is_search and all(isinstance(reason, _SPARED) for reason in against):
        lead = winner.advantage(candidate, in_throughput=objective != "latency").estimate
        if lead > 1:
            return "slower", [reasons.Slower("latency" if objective == "latency" else "throughput", lead), *against]
    return "rejected", against


def _order(
    winner: Candidate, ties: Sequence[Candidate], slower: Sequence[Candidate], ranking: Ranking
) -> tuple[Order, Sequence[Candidate]]:
    # Runs under load are never paired, and their intervals say so.
    if ranking.limits.ranks_by != "headroom":
        unlinked = [rival for rival in (*ties, *slower) if not winner.is_linked_to(rival)]
        if unlinked:
            return "unlinked", unlinked
    if unsettled := [tie for tie in ties if ranking.lead(winner, tie).estimate > NEAR]:
        return "unsettled", unsettled
    if ties:
        return "ties", ties
    return "leads" if slower else "alone", []


def _gain(winner: Candidate, slower: Sequence[Candidate], ranking: Ranking) -> Gain | None:
    """The winner is set against the original; or, if it is the original, against a slower job."""
    if speedup := winner.speedup:
        return Gain(Interval(speedup.estimate, speedup.low, speedup.high))
    if not slower or ranking.limits.ranks_by == "headroom":
        return None
    rival = next((candidate for candidate in slower if candidate.is_original), slower[0])
    return Gain(ranking.lead(winner, rival), rival.name)


def _lowest_latency(winner: Candidate, qualified: Sequence[Candidate], ranking: Ranking) -> str | None:
    if ranking.limits.ranks_by != "throughput" or ranking.limits.rate:
        return None
    quickest = replace(ranking, limits=replace(ranking.limits, objective="latency")).winner(qualified)
    return None if quickest is winner else quickest.name


def _original_would_do(candidates: Sequence[Candidate], limits: Limits) -> bool:
    if any(candidate.is_original and quality_reasons(candidate, limits) for candidate in candidates):
        return False
    return any(original_meets(candidate, limits) for candidate in candidates)


def _nearest_miss(rejected: Sequence[Candidate], limits: Limits) -> str | None:
    """Accuracy comes first, and then the way to the limits on speed and memory."""

    def distance(candidate: Candidate) -> tuple[bool, float, float]:
        is_inaccurate = bool(quality_reasons(candidate, limits))
        return is_inaccurate, candidate.loss.points if is_inaccurate else 0, overshoot(candidate, limits)

    return min(rejected, key=distance).name if rejected else None


def _speed_of_winner(machine: MachineDecision) -> float:
    winner = machine.winner
    speed = winner and (winner.load.highest_rate if winner.load else winner.throughput)
    return speed.estimate if speed else 0.0
