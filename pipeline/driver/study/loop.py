"""What a sweep and a search both do: run jobs and races, keep each result, and sum them up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from pipeline.core.errors import UserError
from pipeline.core.files import make_ignored_folder
from pipeline.core.identity import Identity
from pipeline.core.progress import Step
from pipeline.core.results.race import Race, write_race
from pipeline.core.results.result import Result
from pipeline.core.results.result_file import RESULT_FILE
from pipeline.core.settings.naming import with_removed_share
from pipeline.driver.config.grid import Grid, JobSpec
from pipeline.driver.config.launcher import JobFolder, Launcher
from pipeline.driver.decision.record import Decision
from pipeline.driver.report.decided import Decided
from pipeline.driver.report.files import write_report
from pipeline.driver.study.jobs import Job, run_job
from pipeline.driver.study.preflight import Content
from pipeline.driver.study.races import RacePlan, called_off, race_or_reason
from pipeline.driver.study.remote import race_remotely, run_remotely
from pipeline.driver.study.result_writer import ResultWriter
from pipeline.driver.study.resume import finished, races_on_disk, resume_key
from pipeline.driver.tracking.commands import export_commands
from pipeline.driver.tracking.reading import Reader, run_ids_of
from pipeline.driver.tracking.summary import attach_summary
from pipeline.driver.tracking.upload import mark_reused


class Watcher(Protocol):
    """The receiver of a study's progress, such as the command line's display."""

    def started(self, title: str) -> None: ...
    def step(self, step: Step) -> None: ...
    def ended(self, title: str, result: Result, folder: Path | None) -> None: ...
    def say(self, message: str) -> None: ...
    def warn(self, message: str) -> None: ...


Planned = tuple[JobSpec, Job]


@dataclass
class Study(ABC):
    """The base of a sweep and a search.

    `results` and `races` fill as it runs, so that an interrupted study can still be shown.
    """

    grid: Grid
    launcher: Launcher
    writer: ResultWriter
    watcher: Watcher
    id: str
    results: list[Result] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    report: Path | None = None
    # This is told the decision before any further upload, since a store that hangs must not hold the answer back.
    announce: Callable[[Decided], None] = lambda decided: None
    # The decision is kept once it is reported, so that later output agrees with the report.
    _decided: Decided | None = None

    @abstractmethod
    def run(self) -> None:
        """Check the settings, run the jobs and races, and write the report."""

    @abstractmethod
    def _title(self, index: int, name: str) -> str:
        """Return the title under which a job's progress is shown."""

    @abstractmethod
    def _decide(self) -> Decision:
        """Return the decision on the results and races so far."""

    def _kept(self, result: Result) -> Result:
        """Return what the driver keeps of a result in memory."""
        return _thinned(result)

    def decided(self) -> Decided:
        """Return the decision that was reported; or else that on what has been measured so far."""
        return self._decided or Decided.of(replace(self._decide(), sweep=self.id), self.results, self.races)

    def _job(self, spec: JobSpec, content: Content | None, index: int, name: str) -> Job:
        return Job(
            sweep=self.id,
            command=self.grid.sweep,
            experiment=self.grid.tracking.experiment,
            index=index,
            name=name,
            cell=resume_key(spec, content),
            identity=content.identity if content else Identity(),
            settings=spec.settings,
        )

    def _run_jobs(self, planned: Sequence[Planned]) -> None:
        """Run the jobs, one by one on this machine or together through the launcher, and keep their results."""
        make_ignored_folder(self.launcher.folder)
        if self.launcher.is_local:
            for spec, job in planned:
                self.watcher.started(self._title(job.index, job.name))
                result, folder = self.launcher.run_here(spec, job.index, partial(self._run_here, job))
                self._ended(result, folder)
                if result.interrupted:
                    raise KeyboardInterrupt
        elif planned:
            run_remotely(self.launcher, planned, self.watcher.say, self._ended)

    def _finished_already(self, planned: Sequence[Planned]) -> list[tuple[Job, Result]]:
        """Return the jobs that have a finished result already, each with its result. Read earlier races too."""
        store = self.writer.store
        keys = {job.cell: job.identity for _, job in planned if job.cell}
        reader = Reader(store, self.watcher.warn) if store else None
        found = {result.cell: self._kept(result) for result in finished(keys, self.launcher.folder, reader)}
        self.races += races_on_disk(self.launcher.folder)
        if reader:
            self.races += reader.races
        return [(job, found[job.cell]) for _, job in planned if job.cell in found]

    def _reuse(self, job: Job, result: Result) -> None:
        """Take an earlier result in place of running the job."""
        if self.writer.store and result.sweep != self.id:
            mark_reused(self.writer.store, result, self.id)
        name = with_removed_share(job.name, job.settings.prune, result.figures)
        self.results.append(replace(result, index=job.index, name=name))

    def _run_here(self, job: Job, place: JobFolder) -> tuple[Result, Path]:
        folder = place.folder
        if (folder / RESULT_FILE).exists():
            # hydra.sweep.subdir has given several jobs one folder.
            folder = folder / str(job.index)
            folder.mkdir()
        # The fork server's environment was fixed when it started.
        return run_job(job, folder, self.watcher.step, fresh=place.has_own_environment), folder

    def _ended(self, result: Result, folder: Path) -> None:
        """Keep the result of a job that has ended, and tell the watcher."""
        self.results.append(self._kept(result))
        self.results.sort(key=lambda result: result.index)
        self.watcher.step(Step("saving its result"))
        self.writer.keep(result, folder)
        self.watcher.ended(self._title(result.index, result.name), result, folder)

    def _race(self, plan: RacePlan, specs: Sequence[JobSpec]) -> Race:
        """Run the race, save it and return it.

        `specs` are those of the raced jobs. On a cluster, the race asks for a node as the first of them did.
        """
        self.watcher.started("race")
        if any(spec.environment for spec in specs):
            race = called_off(plan, "hydra.job.env_set gave it an environment that a race would not have.")
        elif self.launcher.is_local:
            race = race_or_reason(plan, self.watcher.step)
        else:
            race = race_remotely(self.launcher, specs[0], plan)
        self.races.append(race)
        self.launcher.folder.mkdir(parents=True, exist_ok=True)
        write_race(race, self.launcher.folder)
        return race

    def _sum_up(self, title: str) -> None:
        """Decide, write the report, and attach the summary to the store if the store has every result."""
        self._decided = self.decided()
        self.announce(self._decided)
        self.watcher.started("report")
        if self.writer.pending_uploads:
            self.watcher.say("Trying the store once more. Ctrl-C skips that; the results are on disk.")
        self.writer.catch_up()
        self._write_report(title)

    def _write_report(self, title: str) -> None:
        decided = self.decided()
        store = None if self.writer.pending_uploads else self.writer.store
        run_ids = {}
        if store:
            with suppress(UserError):  # Attaching the summary will say what is wrong.
                run_ids = run_ids_of(store, self.id)
        files = write_report(decided, title, self.launcher.folder, export_commands(store, run_ids))
        self.report = files[0]
        try:
            if store:
                attach_summary(store, self.id, decided, files, self.grid.specs[0].settings.resume)
        except UserError as error:
            self.watcher.warn(f"{error} The report is on disk only.")


def _thinned(result: Result) -> Result:
    """Return the result with percentiles in place of its samples, so that the driver's memory stays flat."""
    # Answers are few, and each is paired with the time of its first token.
    if result.outcome != "done" or result.final.new_tokens:
        return result
    timings = {}
    for name, timing in result.timings.items():
        percentiles = np.percentile(timing.calls_ms, range(0, 101, 5), method="lower").tolist()
        timings[name] = replace(timing, turns_ms=[percentiles], warmup_ms=[])
    return replace(result, timings=timings, curve=[], figures=result.figures | {"rounds": len(result.final.turns_ms)})
