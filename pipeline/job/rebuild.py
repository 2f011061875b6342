"""Building again the very workload that a result measured."""

from dataclasses import replace
from pathlib import Path

import msgspec

from pipeline.errors import UserError
from pipeline.job.chain import final_workload
from pipeline.models.code import forget_imports
from pipeline.models.identity import workload_digest
from pipeline.results.result import Result
from pipeline.settings import Settings
from pipeline.workload import Workload


def settings_of(result: Result) -> Settings:
    """The settings that a result was measured with. Keys that it lacks get their defaults."""
    settings = msgspec.convert(result.settings, Settings)
    # A project that has moved, or a result from another machine: its paths then start from here.
    return settings if Path(settings.start_folder).is_dir() else replace(settings, start_folder=str(Path.cwd()))


def rebuild(result: Result, device: str) -> Workload:
    """The result's final workload on this device. Raises UserError if it is not the very one that was measured."""
    settings = replace(settings_of(result), device=device)
    forget_imports()
    workload = final_workload(settings)
    if workload_digest(workload) != result.facts["model_sha256"]:
        raise UserError(
            f"The model of {result.name} is no longer the one that was measured: its code, weights, calibration images "
            f"or engine's version have changed, or {settings.cache_folder} was cleared. Measure it again."
        )
    return workload
