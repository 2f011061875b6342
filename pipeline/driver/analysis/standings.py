"""Pools results and races into the configurations of each machine. A decision starts here."""

from collections.abc import Mapping, Sequence

from pipeline.core.results.race import Entrant, Race
from pipeline.core.results.result import Result
from pipeline.driver.analysis import links
from pipeline.driver.analysis.configuration import Configuration
from pipeline.driver.analysis.grouping import configuration_names, configuration_of, grouped
from pipeline.driver.analysis.loss import Loss, losses_of
from pipeline.driver.analysis.machines import by_machine
from pipeline.driver.analysis.scale import Scale


def races_of(results: Sequence[Result], races: Sequence[Race]) -> list[Race]:
    """Return the races that any of the results entered, each once and the oldest first."""
    ids = {result.id for result in results}
    entered = {race.id: race for race in races if any(entrant.result_id in ids for entrant in race.entrants)}
    return sorted(entered.values(), key=lambda race: race.ended_at)


def configurations_by_machine(results: Sequence[Result], races: Sequence[Race] = ()) -> dict[str, list[Configuration]]:
    """Return the configurations that the finished jobs measured, under the name of their machine."""
    done = [result for result in results if result.outcome == "done"]
    losses = losses_of(results)
    return {name: _configurations(here, races_of(here, races), losses) for name, here in by_machine(done).items()}


def _configurations(done: Sequence[Result], races: Sequence[Race], losses: Mapping[str, Loss]) -> list[Configuration]:
    """Return the configurations that one machine's finished jobs measured, all on one scale."""
    workloads = links.workloads_of(done)
    of_jobs = [links.of_job(result, workloads[result.id]) for result in done if not result.was_too_busy]
    of_races = []
    for race in races:
        if process := links.of_race(race, workloads):
            of_races.append(process)
    scale = Scale.of([*of_jobs, *of_races])

    def precedence(result: Result) -> tuple[bool, ...]:
        """Return a key that sorts scored jobs first, then those that ran as a server, then those whose times count."""
        return result.settings["screening"], result.server is None, not scale.has_measured(result.id)

    repeats = [sorted(alike, key=precedence) for alike in grouped(done, configuration_of).values()]
    names = configuration_names([results[0] for results in repeats])
    configurations = []
    for name, results in zip(names, repeats, strict=True):
        scored = [result for result in results if not result.settings["screening"]] or results
        timed = next((result for result in results if scale.has_measured(result.id)), results[0])
        ids = {result.id for result in results}
        configuration = Configuration(
            name=name,
            results=results,
            workloads=workloads[timed.id],
            scale=scale,
            loss=max((losses[result.id] for result in scored), key=lambda loss: (len(loss.lost_classes), loss.points)),
            races=[race for race in races if scale.rests_on(race.id) and not ids.isdisjoint(race.timings)],
            rebuild_fault=_rebuild_fault(results, races),
        )
        configurations.append(configuration)
    return configurations


def _rebuild_fault(results: Sequence[Result], races: Sequence[Race]) -> str | None:
    """Return why the latest confirming race that these jobs entered left them out, or None if it did not.

    If no confirming race could time anything, the fault is not theirs, and the answer is None too.
    """
    checks = [race for race in races if race.confirms]
    ids = {result.id for result in results}
    if not any(race.timings for race in checks):
        return None
    entrants: list[Entrant] = []
    for race in checks:
        entrants += [entrant for entrant in race.entrants if entrant.result_id in ids]
    return entrants[-1].reason if entrants else None
