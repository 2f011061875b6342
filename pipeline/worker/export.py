"""The two calls of an export that need a worker: writing a measured model, and checking what was written."""

import pickle
from dataclasses import replace
from pathlib import Path

import torch

from pipeline.core import progress
from pipeline.core.results.result import Result
from pipeline.export.check import check_export
from pipeline.export.contents import write_contents
from pipeline.export.manifest import Contents
from pipeline.measure.machine.device_lock import device_to_itself, lock_names
from pipeline.measure.machine.hardware import as_first_gpu
from pipeline.stages.runtime import target_of
from pipeline.worker.steps.environment import prepare_process
from pipeline.worker.steps.rebuild import rebuild, settings_of

# These pin the allocator of a process that has none of our code, as allocator.py does for a job.
PINNED = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36)}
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
    (scratch / _FOR_THE_CHECK).write_bytes(pickle.dumps((expected, lock_names(device), settings.allocator)))
    return contents


def check_model(result: Result, folder: Path, scratch: Path) -> tuple[dict[str, float], dict[str, str]]:
    """Return the check's figures and faults. This starts no CUDA, so a GPU that admits one process stays free."""
    expected, locks, allocator = pickle.loads((scratch / _FOR_THE_CHECK).read_bytes())
    with device_to_itself(torch.device(as_first_gpu(settings_of(result).device)), locks):
        progress.report("checking it in a new process")
        return check_export(folder, expected, PINNED if allocator == "pinned" else {}, scratch)
