"""A whole sweep: check every cell, run those that need it, keep each result, and sum them up."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from pipeline.analysis.cells import cell_of, name_cells
from pipeline.analysis.recommend import heats_to_link
from pipeline.analysis.standings import Standings, standings_of
from pipeline.config.grid import Cell, Grid
from pipeline.config.launcher import JobFolder, Launcher
from pipeline.errors import UserError
from pipeline.identity import Identity
from pipeline.progress import Step
from pipeline.report.files import write_report
from pipeline.report.text import without_defaults
from pipeline.results.race import Race, write_race
from pipeline.results.result import RESULT_FILE, Result
from pipeline.study.jobs import Job, run_job
from pipeline.study.preflight import check_cells
from pipeline.study.races import Heat, called_off, race_or_reason
from pipeline.study.remote import race_remotely, run_remotely
from pipeline.study.result_writer import ResultWriter
from pipeline.study.resume import cell_key, finished, races_on_disk
from pipeline.tracking.reading import Reader
from pipeline.tracking.summary import attach_summary
from pipeline.tracking.upload import mark_reused


class Watcher(Protocol):
    """Is told of a sweep's progress. The command line's display is one."""

    def started(self, title: str) -> None: ...
    def step(self, step: Step) -> None: ...
    def ended(self, title: str, result: Result, folder: Path | None) -> None: ...
    def say(self, message: str) -> None: ...
    def warn(self, message: str) -> None: ...


@dataclass
class Sweep:
    """`results` and `races` fill as it runs, so that an interrupted sweep can still be shown."""

    grid: Grid
    launcher: Launcher
    writer: ResultWriter
    watcher: Watcher
    id: str
    results: list[Result] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    report: Path | None = None

    def run(self) -> None:
        """Check every cell, run the jobs and races, and write the report."""
        planned = self._plan()
        if resumed := self.grid.cells[0].settings.resume:
            planned = self._without_finished(planned)
        with self.launcher.session():
            if self.launcher.is_local:
                for cell, job in planned:
                    self.watcher.started(self._title(job.index, job.name))
                    result, folder = self.launcher.run_here(cell, job.index, partial(self._run_here, job))
                    self._ended(result, folder)
                    if result.interrupted:
                        raise KeyboardInterrupt
            elif planned:
                run_remotely(self.launcher, planned, self.watcher.say, self._ended)
            self._race_unlinked()
        self.writer.catch_up()
        self._sum_up(resumed)

    def standings(self) -> Standings:
        """What has been measured so far, on one scale."""
        return standings_of(self.results, self.races)

    def _plan(self) -> list[tuple[Cell, Job]]:
        cells = self.grid.cells
        contents = check_cells([cell.settings for cell in cells], self.launcher.is_local)
        told_apart = [cell_of(cell.settings.plain()) for cell in cells]
        if len(cells) > 1:
            for keys, cell in zip(told_apart, cells, strict=True):
                keys |= {key.removeprefix("hydra.launcher."): value for key, value in cell.launcher.items()}
        optimised = {_unoptimised(c) for c in cells if c.settings.prune or "runtime" in c.settings.active_stages}
        job = partial(Job, sweep=self.id, command=self.grid.sweep, experiment=self.grid.tracking.experiment)
        return [
            (
                c,
                job(
                    index=index,
                    name=name,
                    cell=cell_key(c, content),
                    identity=content.identity if content else Identity(),
                    settings=c.settings,
                    pooled=_unoptimised(c) in optimised,
                ),
            )
            for index, (c, name, content) in enumerate(zip(cells, name_cells(told_apart), contents, strict=True))
        ]

    def _without_finished(self, planned: list[tuple[Cell, Job]]) -> list[tuple[Cell, Job]]:
        store, keys = self.writer.store, {job.cell: job.identity for _, job in planned if job.cell}
        reader = Reader(store, self.watcher.warn) if store else None
        found = {result.cell: _thinned(result) for result in finished(keys, self.launcher.folder, reader)}
        self.races += [*races_on_disk(self.launcher.folder), *(reader.races if reader else ())]
        reused = [(job, found[job.cell]) for _, job in planned if job.cell in found]
        self.watcher.say(f"Resuming: {len(reused)} of {len(planned)} jobs are finished already")
        same_places = all((job.index, job.name) == (result.index, result.name) for job, result in reused)
        if same_places and len(earlier := {result.sweep for _, result in reused}) == 1:
            self.id = earlier.pop()  # the same sweep goes on
        for job, result in reused:
            if store and result.sweep != self.id:
                mark_reused(store, result, self.id)
            self.results.append(replace(result, index=job.index, name=job.name))
        return [(cell, replace(job, sweep=self.id)) for cell, job in planned if job.cell not in found]

    def _run_here(self, job: Job, place: JobFolder) -> tuple[Result, Path]:
        folder = place.folder
        if (folder / RESULT_FILE).exists():  # hydra.sweep.subdir gives several jobs one name
            (folder := folder / str(job.index)).mkdir()
        # The fork server's environment was fixed when it started.
        return run_job(job, folder, self.watcher.step, fresh=place.has_own_environment), folder

    def _ended(self, result: Result, folder: Path) -> None:
        self.results.append(_thinned(result))
        self.results.sort(key=lambda result: result.index)
        self.writer.keep(result, folder)
        self.watcher.ended(self._title(result.index, result.name), result, folder)

    def _race_unlinked(self) -> None:
        """Cells that share no workload get onto one scale by a race between the best of each group."""
        for candidates in self.standings().machines.values():
            for entrants in heats_to_link(candidates):
                cell = self.grid.cells[entrants[0].result.index]
                results = [candidate.result for candidate in entrants]
                heat = Heat(results=results, min_entrants=2, timeout_seconds=cell.settings.timeout_seconds)
                self.watcher.say(f"Racing {len(results)} jobs that share no workload")
                self.watcher.started("race")
                if any(self.grid.cells[result.index].environment for result in results):
                    race = called_off(heat, "hydra.job.env_set gave it an environment that a race would not have.")
                elif self.launcher.is_local:
                    race = race_or_reason(heat, self.watcher.step)
                else:
                    race = race_remotely(self.launcher, cell, heat)
                self.races.append(race)
                self.launcher.folder.mkdir(parents=True, exist_ok=True)
                write_race(race, self.launcher.folder)

    def _title(self, index: int, name: str) -> str:
        return f"[{index + 1}/{len(self.grid.cells)}] {without_defaults(name)}"

    def _sum_up(self, resumed: bool) -> None:
        standings = self.standings()
        files = write_report(standings, f"Sweep {self.id}", self.launcher.folder)
        self.report = files[0]
        if (store := self.writer.store) and not self.writer.pending_uploads:
            try:
                attach_summary(store, self.id, standings, files, resumed)
            except UserError as error:
                self.watcher.warn(f"{error} The report is on disk only.")


def _unoptimised(cell: Cell) -> str:
    return repr((cell.settings.unoptimised(), cell.launcher))


def _thinned(result: Result) -> Result:
    """With percentiles in place of the samples, so that the driver's memory stays flat."""
    if result.outcome != "done":
        return result
    timings = {name: replace(timing, turns_ms=[], warmup_ms=[]) for name, timing in result.timings.items()}
    final, percentiles = result.stages[-1].timing, np.percentile(result.final.calls_ms, range(0, 101, 5)).tolist()
    timings[final] = replace(timings[final], turns_ms=[percentiles])
    return replace(result, timings=timings, curve=[], figures=result.figures | {"rounds": len(result.final.turns_ms)})
