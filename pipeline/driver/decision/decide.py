"""Makes a decision from results, races and limits. docs/deciding.md gives the rules."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.core.results.interval import Interval
from pipeline.core.results.race import Race
from pipeline.core.results.result import Result
from pipeline.core.stats.verdict import judged
from pipeline.driver.analysis.configuration import Configuration
from pipeline.driver.analysis.grouping import threshold_of
from pipeline.driver.analysis.standings import configurations_by_machine, races_of
from pipeline.driver.decision import reasons
from pipeline.driver.decision.choice import NEAR, Ranking
from pipeline.driver.decision.doubts import doubts_about
from pipeline.driver.decision.limits import Limits, with_own_load
from pipeline.driver.decision.load import load_figures
from pipeline.driver.decision.quality_checks import quality_reasons
from pipeline.driver.decision.reasons import Doubt, Reason
from pipeline.driver.decision.record import Decision, Gain, Judgement, MachineDecision, Order, Search, Status
from pipeline.driver.decision.speed_checks import memory_reasons, original_meets, overshoot, speed_reasons

_STATUS_ORDER: tuple[Status, ...] = ("ship", "tie", "slower", "unmeasured", "rejected")
# A search spares itself these measurements for a trial that is slower anyway.
_SPARED = (reasons.NotScored, reasons.NeverUnderLoad, reasons.FigureUnknown)


def decide(
    results: Sequence[Result], races: Sequence[Race] = (), limits: Limits = Limits(), search: Search | None = None
) -> Decision:
    """Return what to ship on each machine, and why each other job lost. The same inputs give the same decision."""
    limits = with_own_load(limits, results)
    machines = [
        decide_among(name, configurations, limits, search)
        for name, configurations in configurations_by_machine(results, races).items()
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


def reasons_against(configuration: Configuration, limits: Limits) -> list[Reason]:
    """Return every way in which the configuration fails the limits."""
    against = [*quality_reasons(configuration, limits), *memory_reasons(configuration, limits)]
    if configuration.rebuild_fault:
        against.append(reasons.NotRebuilt(configuration.rebuild_fault))
    if configuration.is_measured:
        against.extend(speed_reasons(configuration, limits))
    else:
        against.append(reasons.TooBusy())
    return against


def ranking_of(configurations: Sequence[Configuration], limits: Limits) -> Ranking:
    """Return the ranking by these limits, with the configurations' own threshold."""
    return Ranking(limits, threshold_of([configuration.result for configuration in configurations]))


def decide_among(
    machine: str, configurations: Sequence[Configuration], limits: Limits, search: Search | None = None
) -> MachineDecision:
    """Return the decision among one machine's configurations."""
    ranking = ranking_of(configurations, limits)
    against = {
        configuration: reasons_against(configuration, limits) for configuration in ranking.ranked(configurations)
    }
    qualified = [configuration for configuration in against if not against[configuration]]
    winner = ranking.winner(qualified) if qualified else None
    jobs = {
        configuration: _judgement(configuration, against[configuration], winner, ranking, is_search=search is not None)
        for configuration in against
    }
    in_order = sorted(jobs.values(), key=lambda job: _STATUS_ORDER.index(job.status))
    untried: list[Doubt] = []
    if search and search.short_of_time:
        untried.append(reasons.OutOfTime(search.short_of_time))
    if search and search.lacked_calibration:
        untried.append(reasons.NoCalibration())
    if winner is None:
        rejected = [configuration for configuration, job in jobs.items() if job.status == "rejected"]
        return MachineDecision(
            machine=machine,
            jobs=in_order,
            doubts=untried,
            nearest_miss=_nearest_miss(rejected, limits),
            keep_original=_original_would_do(configurations, limits),
        )

    ties = [configuration for configuration in qualified if jobs[configuration].status == "tie"]
    slower = [configuration for configuration in qualified if jobs[configuration].status == "slower"]
    order, rivals = _order(winner, ties, slower, ranking)
    unmeasured = [job.name for job in in_order if job.status == "unmeasured"]
    doubts: list[Doubt] = []
    if unmeasured:
        doubts.append(reasons.RivalsUnmeasured(unmeasured))
    checks = [race for race in winner.races if race.confirms]
    return MachineDecision(
        machine=machine,
        jobs=in_order,
        gain=_gain(winner, slower, ranking),
        order=order,
        rivals=[rival.name for rival in rivals],
        race_rounds=checks[-1].rounds if checks else None,
        doubts=[*doubts, *untried, *doubts_about(winner, configurations, limits, search)],
        lowest_latency=None if search else _lowest_latency(winner, qualified, ranking),
    )


def _judgement(
    configuration: Configuration, against: list[Reason], winner: Configuration | None, ranking: Ranking, is_search: bool
) -> Judgement:
    """Return the record of the configuration's status and figures. `against` says how it fails the limits."""
    limits = ranking.limits
    is_measured = configuration.is_measured
    serving = configuration.serving
    status, why = _status(configuration, against, winner, ranking, is_search)
    load = load_figures(serving, limits.rate, limits.max_latency_ms) if serving and limits.rate else None
    with_that_run = [
        result for result in configuration.results if load and result.server and load.run in result.server.runs
    ]
    return Judgement(
        name=configuration.name,
        batch_size=configuration.result.final.batch_size,
        streams=configuration.result.final.streams,
        result_id=(with_that_run or configuration.results)[0].id,
        result_ids=[result.id for result in configuration.results],
        too_busy_ids=[result.id for result in configuration.results if not configuration.scale.has_measured(result.id)],
        status=status,
        reasons=why,
        is_fit=not against or (against == [reasons.TooBusy()] and not limits.bounds_speed),
        latency_ms=configuration.latency_ms if is_measured else None,
        percentile_ms=configuration.percentile_ms(limits.percentile) if is_measured else None,
        throughput=configuration.throughput if is_measured else None,
        speedup=judged(configuration.speedup, ranking.threshold) if configuration.speedup else None,
        peak_memory_mb=configuration.peak_memory_mb,
        load=load if is_measured else None,
        tokens=configuration.tokens,
        loss=configuration.loss,
        is_original=configuration.is_original,
        was_raced=bool(configuration.races),
        is_confirmed=configuration.is_confirmed,
    )


def _status(
    configuration: Configuration, against: list[Reason], winner: Configuration | None, ranking: Ranking, is_search: bool
) -> tuple[Status, list[Reason]]:
    """Return the configuration's status, and the reasons why it did not win."""
    objective = ranking.limits.ranks_by
    if configuration is winner:
        return "ship", []
    if winner and not against:
        lead = ranking.lead(winner, configuration).estimate
        if not ranking.surely_beats(winner, configuration):
            return "tie", [reasons.Tie(lead)]
        if lead <= 1 + ranking.threshold:
            # This happens under load, where only their paired calls tell the two apart.
            return "slower", [reasons.Slower("throughput", winner.advantage(configuration).estimate)]
        return "slower", [reasons.Slower(objective, lead)]
    if not configuration.is_measured:
        is_otherwise_open = all(isinstance(reason, reasons.TooBusy | reasons.NotScored) for reason in against)
        if is_otherwise_open:
            return "unmeasured", against
        return "rejected", against
    if winner and is_search and all(isinstance(reason, _SPARED) for reason in against):
        lead = winner.advantage(configuration, in_throughput=objective != "latency").estimate
        if lead > 1:
            return "slower", [reasons.Slower("latency" if objective == "latency" else "throughput", lead), *against]
    return "rejected", against


def _order(
    winner: Configuration, ties: Sequence[Configuration], slower: Sequence[Configuration], ranking: Ranking
) -> tuple[Order, Sequence[Configuration]]:
    """Return how the winner stands against the other qualified jobs, and the rivals that this is about."""
    # Runs under load are never paired, and their intervals say so.
    if ranking.limits.ranks_by != "headroom":
        unlinked = [rival for rival in (*ties, *slower) if not winner.is_linked_to(rival)]
        if unlinked:
            return "unlinked", unlinked
    if unsettled := [tie for tie in ties if ranking.lead(winner, tie).estimate > NEAR]:
        return "unsettled", unsettled
    if ties:
        return "ties", ties
    if slower:
        return "leads", []
    return "alone", []


def _gain(winner: Configuration, slower: Sequence[Configuration], ranking: Ranking) -> Gain | None:
    """Return the winner's gain over the original, or over a slower job if it has no speed-up of its own."""
    if speedup := winner.speedup:
        return Gain(Interval(speedup.estimate, speedup.low, speedup.high))
    if not slower or ranking.limits.ranks_by == "headroom":
        return None
    rival = next((configuration for configuration in slower if configuration.is_original), slower[0])
    return Gain(ranking.lead(winner, rival), rival.name)


def _lowest_latency(winner: Configuration, qualified: Sequence[Configuration], ranking: Ranking) -> str | None:
    """Return the name of the job that would win on latency, if throughput is the objective and that is another job."""
    if ranking.limits.ranks_by != "throughput" or ranking.limits.rate:
        return None
    quickest = replace(ranking, limits=replace(ranking.limits, objective="latency")).winner(qualified)
    return None if quickest is winner else quickest.name


def _original_would_do(configurations: Sequence[Configuration], limits: Limits) -> bool:
    """Return whether the original model is known to meet the limits."""
    if any(configuration.is_original and quality_reasons(configuration, limits) for configuration in configurations):
        return False
    return any(original_meets(configuration, limits) for configuration in configurations)


def _nearest_miss(rejected: Sequence[Configuration], limits: Limits) -> str | None:
    """Return the name of the rejected job that is nearest to the limits: by accuracy, then by speed and memory."""

    def distance(configuration: Configuration) -> tuple[bool, float, float]:
        is_inaccurate = bool(quality_reasons(configuration, limits))
        return is_inaccurate, configuration.loss.points if is_inaccurate else 0, overshoot(configuration, limits)

    return min(rejected, key=distance).name if rejected else None


def _speed_of_winner(machine: MachineDecision) -> float:
    """Return the winner's highest rate under load, or else its throughput. It is 0 if that is unknown."""
    winner = machine.winner
    if winner is None:
        return 0.0
    speed = winner.load.highest_rate if winner.load else winner.throughput
    return speed.estimate if speed else 0.0
