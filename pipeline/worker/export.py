"""The calls of an export that need a worker: writing a measured model, and checking and timing what was written."""

import pickle
from dataclasses import replace
from pathlib import Path

import torch

from pipeline.core import progress
from pipeline.core.results.result import Result
from pipeline.core.results.stored_settings import settings_of
from pipeline.export.check import check_export
from pipeline.export.contents import write_contents
from pipeline.export.end_to_end import time_end_to_end
from pipeline.export.manifest import Contents, EndToEnd
from pipeline.measure.machine.device_lock import device_to_itself, lock_names
from pipeline.measure.machine.hardware import as_first_gpu
from pipeline.stages.runtime import target_of
from pipeline.worker.steps.environment import prepare_process
from pipeline.worker.steps.rebuild import rebuild, rebuild_original

# `write_model` leaves what `check_model` needs in a file of this name.
_FOR_THE_CHECK = "expected.pickle"


def write_model(result: Result, folder: Path, scratch: Path, faults: dict[str, str]) -> Contents:
    """Build the result's model again and write it into the folder. What `check_model` needs is left in `scratch`."""
    stored = settings_of(result)
    settings, _ = prepare_process(replace(stored, device=as_first_gpu(stored.device)))
    device = torch.device(settings.device)
    with device_to_itself(device):
        workload = rebuild(result, settings.device, with_library=True)
        progress.report("writing the model")
        contents, expected = write_contents(
            workload, result, settings, target_of(settings, device), folder=folder, scratch=scratch, faults=faults
        )
    (scratch / _FOR_THE_CHECK).write_bytes(pickle.dumps((expected, lock_names(device))))
    return contents


def check_model(result: Result, folder: Path, scratch: Path) -> tuple[dict[str, float], dict[str, str]]:
    """Return the check's figures and faults. This starts no CUDA, so a GPU that admits one process stays free."""
    expected, locks = pickle.loads((scratch / _FOR_THE_CHECK).read_bytes())
    with device_to_itself(torch.device(as_first_gpu(settings_of(result).device)), locks):
        progress.report("checking it in a new process")
        return check_export(folder, expected, scratch)


def time_model(result: Result, folder: Path, contents: Contents) -> EndToEnd | None:
    """Time the export against the original, with the allocator that any program starts with."""
    stored = settings_of(result)
    settings, _ = prepare_process(replace(stored, device=as_first_gpu(stored.device), allocator="system"))
    with device_to_itself(torch.device(settings.device)):
        original = rebuild_original(result, settings.device)
        progress.report("timing it against the original")
        return time_end_to_end(original, settings, folder, takes_raw=contents.raw is not None)
