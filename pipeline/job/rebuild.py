"""Building again the very workload that a result measured, and timing several of them together."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import torch

from pipeline import progress
from pipeline.errors import Unsupported, UserError
from pipeline.job.chain import final_workload
from pipeline.job.device_lock import device_to_itself
from pipeline.job.process import prepare_process
from pipeline.measure.together import Rounds
from pipeline.models.code import forget_imports
from pipeline.models.fingerprint import workload_digest
from pipeline.result import Result, Timing, like_hardware
from pipeline.settings import MeasureSettings, Settings
from pipeline.workload import Workload

CONFIRM_SECONDS = 15.0


def settings_of(result: Result) -> Settings:
    settings = msgspec.convert(result.settings, Settings)
    # A project that has moved, or a result from another machine: its paths then start from here.
    return settings if Path(settings.start_folder).is_dir() else replace(settings, start_folder=str(Path.cwd()))


def rebuild(result: Result, device: str) -> Workload:
    settings = replace(settings_of(result), device=device)
    forget_imports()
    workload = final_workload(settings)
    if workload_digest(workload) != result.facts["model_sha256"]:
        raise UserError(
            f"The model of {result.name} is no longer the one that was measured: its code, weights, calibration images "
            f"or engine's version have changed, or {settings.cache_folder} was cleared. Measure it again."
        )
    return workload


def time_together(results: Sequence[Result], min_calls: int) -> list[Timing]:
    try:
        settings, surroundings = prepare_process(settings_of(results[0]))
    except UserError as error:
        raise Unsupported(str(error)) from None
    if any(like_hardware(result.hardware) != like_hardware(surroundings.hardware) for result in results):
        raise Unsupported("They were measured on other hardware than this.")
    with device_to_itself(torch.device(settings.device)):
        workloads = [rebuild(result, settings.device) for result in results]
        progress.report("timing")
        # No early stop, since every pair matters, and so do the absolute times.
        seconds = min(CONFIRM_SECONDS, 2 * settings.measure.max_seconds)
        rounds = Rounds(workloads, MeasureSettings(seconds, 1e-9, min_calls, settings.measure.cold_cache))
        rounds.run()
        return [rounds.timing(workload) for workload in workloads]
