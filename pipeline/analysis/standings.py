"""Results and races, put on one scale for each machine. Tables, reports and advice all start here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.analysis import links
from pipeline.analysis.candidates import Candidate
from pipeline.analysis.cells import configuration_of, grouped
from pipeline.analysis.loss import Loss, losses_of
from pipeline.analysis.machines import by_machine
from pipeline.analysis.scale import Scale
from pipeline.results.interval import Interval
from pipeline.results.race import Race
from pipeline.results.result import UNCHANGED, Result, is_same_machine


@dataclass(frozen=True)
class Standings:
    """A set of results with each machine's candidates and the races that bear on them."""

    results: list[Result]  # as given; those that are done have gained their `adjusted.*` figures and `machine` fact
    machines: dict[str, list[Candidate]]
    races: list[Race]  # oldest first

    @property
    def done(self) -> list[Result]:
        return [result for result in self.results if result.outcome == "done"]

    def rows(self, machine: str) -> list[tuple[Result, Candidate]]:
        """Each job of a machine, in the sweep's order, with the candidate that it is a repeat of."""
        candidates = {result.id: candidate for candidate in self.machines[machine] for result in candidate.results}
        return [(result, candidates[result.id]) for result in self.results if result.id in candidates]


def standings_of(results: Sequence[Result], races: Sequence[Race] = ()) -> Standings:
    """Put the results on one scale for each machine. Races that none of them entered are ignored."""
    done, ids = [result for result in results if result.outcome == "done"], {result.id for result in results}
    own_races = {race.id: race for race in races if any(entrant.result_id in ids for entrant in race.entrants)}
    races, losses = sorted(own_races.values(), key=lambda race: race.ended_at), losses_of(done)
    machines = {name: _candidates(here, races, losses) for name, here in by_machine(done).items()}
    placed = {
        result.id: _placed(result, candidate, name)
        for name, candidates in machines.items()
        for candidate in candidates
        for result in (*candidate.results, *candidate.screened)
    }
    return Standings([placed.get(result.id) or _with_machine(result, machines) for result in results], machines, races)


def timed_again(candidates: Sequence[Candidate], race: Race) -> list[Candidate]:
    """Those that ran in the race, with its times alone."""
    ran = [candidate for candidate in candidates if candidate.result.id in race.timings]
    if (process := links.of_race(race, {candidate.result.id: candidate for candidate in ran})) is None:
        return []
    scale = Scale([process])
    unoptimised = {_model_and_batch(c.result): c.result for c in ran if c.result.speedup == UNCHANGED}

    def speedup(result: Result) -> Interval | None:
        original = unoptimised.get(_model_and_batch(result))
        return scale.advantage(result, original, in_throughput=result.final.streams > 1) if original else None

    return [
        replace(c, scale=scale, races=[*c.races, race], confirmed=True, raced_speedup=speedup(c.result)) for c in ran
    ]


def _model_and_batch(result: Result) -> tuple[str, int]:
    return links.unoptimised_model(result), result.final.batch_size


def _candidates(done: Sequence[Result], races: Sequence[Race], losses: Mapping[str, Loss]) -> list[Candidate]:
    processes = links.of_jobs(done)
    finals = {id_: workload for process in processes for id_, workload in process.finals.items()}
    scale = Scale([*processes, *filter(None, (links.of_race(race, finals) for race in races))])
    candidates = []
    for alike in grouped(done, configuration_of).values():
        # A search's finalist stands for the trial that screened it.
        repeats = [result for result in alike if not result.settings.get("screening")] or alike
        repeats.sort(key=lambda result: result.server is None)
        loss = max((losses[result.id] for result in repeats), key=lambda loss: loss.points)
        own_races = [race for race in races if any(result.id in race.timings for result in repeats)]
        screened = [result for result in alike if repeats is not alike and result.settings.get("screening")]
        candidates.append(Candidate(repeats, scale, loss, own_races, screened=screened))
    return candidates


def _with_machine(unfinished: Result, machines: Mapping[str, Sequence[Candidate]]) -> Result:
    if "cpu" not in unfinished.hardware:  # it died before it could say where it ran
        return unfinished
    alike = [name for name, here in machines.items() if is_same_machine(here[0].result.hardware, unfinished.hardware)]
    return replace(unfinished, facts=unfinished.facts | {"machine": next(iter(alike or by_machine([unfinished])))})


def _placed(result: Result, candidate: Candidate, machine: str) -> Result:
    figures: dict[str, float] = {}
    for name, figure in (("latency_ms", candidate.latency_ms), ("throughput", candidate.throughput)):
        key = f"adjusted.{name}"
        figures |= {key: figure.estimate, f"{key}_low": figure.low, f"{key}_high": figure.high}
    facts = {"machine": machine} | ({"raced": "true"} if candidate.races else {})
    return replace(result, figures=result.figures | figures, facts=result.facts | facts)
