"""A whole sweep: check every cell, run those that need it, and race what they leave open."""

from dataclasses import replace

from pipeline.core.cache import digest
from pipeline.core.settings.values import values_in_effect
from pipeline.driver.analysis.configuration import Configuration
from pipeline.driver.analysis.standings import configurations_by_machine
from pipeline.driver.config.grid import JobSpec
from pipeline.driver.decision.decide import decide
from pipeline.driver.decision.limits import Limits, with_own_load
from pipeline.driver.decision.races import linking_races, settling_race
from pipeline.driver.decision.record import Decision
from pipeline.driver.report.names import brief
from pipeline.driver.study.loop import Planned, Study
from pipeline.driver.study.preflight import check_cells
from pipeline.driver.study.races import RacePlan


class Sweep(Study):
    """Its grid is planned once."""

    def run(self) -> None:
        planned = self._plan()
        if self.grid.specs[0].settings.resume:
            planned = self._without_finished(planned)
        with self.launcher.session():
            self._run_jobs(planned)
            self._run_races()
        self._sum_up(f"Sweep {self.id}")

    def _decide(self) -> Decision:
        return decide(self.results, self.races)

    def _plan(self) -> list[Planned]:
        cells = self.grid.specs
        self.watcher.started("checking")
        contents = check_cells([cell.settings for cell in cells], self.launcher.is_local, self.watcher.step)
        optimised = {_unoptimised(c) for c in cells if c.settings.prune or "runtime" in c.settings.active_stages}
        return [
            (cell, replace(self._job(cell, content, index, cell.name), pooled=_unoptimised(cell) in optimised))
            for index, (cell, content) in enumerate(zip(cells, contents, strict=True))
        ]

    def _without_finished(self, planned: list[Planned]) -> list[Planned]:
        reused = self._finished(planned)
        self.watcher.say(f"Resuming: {len(reused)} of {len(planned)} jobs are finished already")
        same_places = all((job.index, job.name) == (result.index, result.name) for job, result in reused)
        if same_places and len(earlier := {result.sweep for _, result in reused}) == 1:
            self.id = earlier.pop()  # the same sweep goes on
        for job, result in reused:
            self._reuse(job, result)
        done = {job.index for job, _ in reused}
        return [(cell, replace(job, sweep=self.id)) for cell, job in planned if job.index not in done]

    def _run_races(self) -> None:
        """Put jobs that share no workload on one scale, and then settle a winner's lead over simpler jobs."""
        for configurations in configurations_by_machine(self.results, self.races).values():
            for entrants in linking_races(configurations):
                self._race_among(entrants, "that share no workload")
        for configurations in configurations_by_machine(self.results, self.races).values():
            if entrants := settling_race(configurations, with_own_load(Limits(), self.results)):
                self._race_among(entrants, "that could not be told apart")

    def _race_among(self, entrants: list[Configuration], which: str) -> None:
        results = [configuration.result for configuration in entrants]
        cells = [self.grid.specs[result.index] for result in results]
        self.watcher.say(f"Racing {len(results)} jobs {which}")
        self._race(RacePlan(results=results, min_entrants=2, timeout_seconds=cells[0].settings.timeout_seconds), cells)

    def _title(self, index: int, name: str) -> str:
        return f"[{index + 1}/{len(self.grid.specs)}] {brief(name)}"


def _unoptimised(cell: JobSpec) -> str:
    return digest(values_in_effect(cell.settings.unoptimised().plain()), cell.launcher)
