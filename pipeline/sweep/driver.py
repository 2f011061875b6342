"""A whole sweep: check every cell, run each, and put its result on disk and then in the store."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from pipeline.progress import Step
from pipeline.result import Result
from pipeline.sweep.checking import check_cells
from pipeline.sweep.grid import Grid
from pipeline.sweep.jobs import Job, name_cells, run_job, save
from pipeline.sweep.launch import Launcher, Place
from pipeline.tracking.store import Store
from pipeline.tracking.upload import upload


class Watcher(Protocol):
    def started(self, title: str) -> None: ...
    def step(self, step: Step) -> None: ...
    def ended(self, title: str, result: Result, folder: Path | None) -> None: ...
    def warn(self, message: str) -> None: ...


@dataclass
class Sweep:
    grid: Grid
    launcher: Launcher
    store: Store | None
    watcher: Watcher
    results: list[Result] = field(default_factory=list)

    def run(self) -> None:
        cells = self.grid.cells
        check_cells([cell.settings for cell in cells], self.launcher.is_local, lambda message: None)
        names = name_cells([cell.settings for cell in cells])
        with self.launcher.session():
            for index, (cell, name) in enumerate(zip(cells, names, strict=True)):
                job = Job(
                    sweep=self.grid.sweep,
                    index=index,
                    name=name,
                    experiment=self.grid.tracking.experiment,
                    settings=cell.settings,
                )
                title = f"[{index + 1}/{len(cells)}] {name}"
                self.watcher.started(title)
                result, folder = self.launcher.run_here(cell, index, partial(self._run, job))
                save(result, folder)
                self.results.append(result)
                if self.store:
                    upload(self.store, result, folder)
                self.watcher.ended(title, result, folder)
                if result.interrupted:
                    raise KeyboardInterrupt

    def _run(self, job: Job, place: Place) -> tuple[Result, Path]:
        # The fork server's environment was fixed when it started.
        return run_job(job, place.folder, self.watcher.step, fresh=place.has_own_environment), place.folder
