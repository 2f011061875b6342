"""Handing jobs to Hydra's launcher, which makes their folders and honours the `hydra.*` settings."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Launchers need this class, and Hydra has no public name for it.
from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import run_job
from hydra.types import HydraContext
from omegaconf import DictConfig

from pipeline.core.errors import UserError
from pipeline.core.redaction import HIDDEN, is_secret_key, redact
from pipeline.core.results.result_file import RESULT_FILE
from pipeline.driver.config.grid import Composer, Grid, JobSpec, hydra_errors
from pipeline.driver.config.overrides import quoted


@dataclass(frozen=True)
class JobFolder:
    """The folder that Hydra has given a job, and whether hydra.job.env_set has changed the job's environment."""

    folder: Path
    has_own_environment: bool

    @classmethod
    def current(cls) -> "JobFolder":
        """Return the folder of the job that Hydra is running in this process."""
        hydra = HydraConfig.get()
        return cls(Path(hydra.runtime.output_dir), bool(hydra.job.env_set))


class Launcher:
    """Where a grid's jobs run and write. Making it checks that the output folder can be written."""

    def __init__(self, composer: Composer, grid: Grid) -> None:
        self._composer = composer
        self._grid = grid
        self._folder_key = "hydra.sweep.dir" if grid.multirun else "hydra.run.dir"
        self._extra: list[str] = []
        with hydra_errors():
            first = self.config_of(grid.specs[0])
            self.folder = Path(first.hydra.sweep.dir if grid.multirun else first.hydra.run.dir).absolute()
        if any(self.folder.rglob(RESULT_FILE)):  # A folder that is used again keeps its earlier results.
            self.folder /= grid.sweep
        if len({spec.launcher.get("hydra/launcher") for spec in grid.specs}) > 1:
            raise UserError("A sweep has one launcher. Give hydra/launcher one value.")
        self.is_local = first.hydra.launcher._target_.endswith(".BasicLauncher")
        if not self.is_local and not grid.multirun:
            raise UserError("Hydra uses a launcher only for a sweep. Add -m.")
        try:
            nearest = next(folder for folder in (self.folder, *self.folder.parents) if folder.exists())
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise UserError(
                f"{self.folder} cannot be written: {error.strerror}. Run elsewhere, or set {self._folder_key}."
            ) from None
        self._extra = [f"++{self._folder_key}={quoted(str(self.folder))}"]
        self._first = first
        self._context = HydraContext(composer.hydra.config_loader, Callbacks(first))

    def overrides_of(self, spec: JobSpec) -> list[str]:
        """Return the job's overrides with credentials hidden, since Hydra saves them.

        The job itself gets its settings by another way.
        """
        words = []
        for word in spec.overrides:
            key = word.partition("=")[0]
            words.append(f"{key}={quoted(HIDDEN)}" if is_secret_key(key) else redact(word))
        if uri := self._grid.tracking.uri:
            words.append(f"tracking.uri={quoted(redact(uri))}")
        return [*words, *self._extra]

    def config_of(self, spec: JobSpec) -> DictConfig:
        """Return the job's config as Hydra will save it, without credentials."""
        return self._composer.job_config(self.overrides_of(spec))

    @contextmanager
    def session(self) -> Iterator[None]:
        """Call Hydra's start callbacks before the block, and its end callbacks if the block raises nothing."""
        callbacks = self._context.callbacks
        name = self._composer.config_name
        if self._grid.multirun:
            callbacks.on_multirun_start(config=self._first, config_name=name)
            yield
            callbacks.on_multirun_end(config=self._first, config_name=name)
        else:
            callbacks.on_run_start(config=self._first, config_name=name)
            yield
            callbacks.on_run_end(config=self._first, config_name=name, job_return=None)

    def run_here(self, spec: JobSpec, index: int, task: Callable[[JobFolder], Any]) -> Any:
        """Call `task` in this process, inside the folder and environment that Hydra gives the job."""
        config = self.config_of(spec)
        config.hydra.job.id = config.hydra.job.num = index
        subfolder_key = "hydra.sweep.subdir" if self._grid.multirun else None
        done = run_job(
            lambda _: task(JobFolder.current()), config, self._folder_key, subfolder_key, self._context, False
        )
        return done.return_value

    def folder_of(self, spec: JobSpec, index: int) -> Path:
        """Return the folder where a job is to run. It is fixed here, since a launcher numbers jobs in its own way."""
        config = self.config_of(spec)
        config.hydra.job.id = config.hydra.job.num = index
        return self.folder / str(config.hydra.sweep.subdir)

    def launch(self, placed: Sequence[tuple[JobSpec, Path]], task: Callable[[DictConfig], Any]) -> None:
        """Run `task` for each job, in its folder, through Hydra's launcher plugin.

        The jobs must share their launcher's settings.
        """
        config = self.config_of(placed[0][0])
        plugin = Plugins.instance().instantiate_launcher(hydra_context=self._context, task_function=task, config=config)
        lines = [
            [*self.overrides_of(spec), f"hydra.sweep.subdir={quoted(str(folder.relative_to(self.folder)))}"]
            for spec, folder in placed
        ]
        plugin.launch(lines, initial_job_idx=0)
