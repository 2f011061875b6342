"""A whole sweep: check every job, run those that need it, and race the jobs whose order is still open."""

from dataclasses import replace

from pipeline.core.cache import digest
from pipeline.core.settings.naming import without_removed_share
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
from pipeline.driver.study.preflight import check_jobs
from pipeline.driver.study.races import RacePlan


class Sweep(Study):
    """A study that runs every job of a grid, all of which are planned before the first one runs."""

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
        """Check the settings of every job, and return each spec with its job."""
        specs = self.grid.specs
        self.watcher.started("checking")
        contents = check_jobs([spec.settings for spec in specs], self.launcher.is_local, self.watcher.step)
        optimised = [spec for spec in specs if spec.settings.prune or "runtime" in spec.settings.active_stages]
        timed_by_optimised = {_unoptimised_key(spec) for spec in optimised}
        planned = []
        for index, (spec, content) in enumerate(zip(specs, contents, strict=True)):
            job = self._job(spec, content, index, spec.name)
            planned.append((spec, replace(job, pooled=_unoptimised_key(spec) in timed_by_optimised)))
        return planned

    def _without_finished(self, planned: list[Planned]) -> list[Planned]:
        """Reuse the results that are finished already, and return the jobs that still have to run."""
        reused = self._finished_already(planned)
        self.watcher.say(f"Resuming: {len(reused)} of {len(planned)} jobs are finished already")
        same_places = all(
            (job.index, job.name) == (result.index, without_removed_share(result.name)) for job, result in reused
        )
        earlier_sweeps = {result.sweep for _, result in reused}
        if same_places and len(earlier_sweeps) == 1:
            self.id = earlier_sweeps.pop()  # The same sweep goes on, so it keeps its id.
        for job, result in reused:
            self._reuse(job, result)
        done = {job.index for job, _ in reused}
        return [(spec, replace(job, sweep=self.id)) for spec, job in planned if job.index not in done]

    def _run_races(self) -> None:
        """Put jobs that share no workload on one scale, and then settle a winner's lead over simpler jobs."""
        for configurations in configurations_by_machine(self.results, self.races).values():
            for to_race in linking_races(configurations):
                self._race_among(to_race, "nothing else compares them")
        for configurations in configurations_by_machine(self.results, self.races).values():
            if to_race := settling_race(configurations, with_own_load(Limits(), self.results)):
                self._race_among(to_race, "they could not be told apart")

    def _race_among(self, to_race: list[Configuration], why: str) -> None:
        results = [configuration.result for configuration in to_race]
        specs = [self.grid.specs[result.index] for result in results]
        self.watcher.say(f"Timing {len(results)} jobs side by side, since {why}")
        self._race(RacePlan(results=results, min_entrants=2, timeout_seconds=specs[0].settings.timeout_seconds), specs)

    def _title(self, index: int, name: str) -> str:
        return f"[{index + 1}/{len(self.grid.specs)}] {brief(name)}"


def _unoptimised_key(spec: JobSpec) -> str:
    """Return a key that is equal for jobs that time the same unoptimised model in the same place."""
    return digest(values_in_effect(spec.settings.unoptimised().plain()), spec.launcher)
