"""One job at a time on a device, whichever user, sweep or launcher started it."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from pipeline.core import progress
from pipeline.core.errors import UserError
from pipeline.measure.machine.host import usable_cores

# The wait wakes this seldom, since it shares the CPU with the job that it waits for.
POLL_S = 0.5


@contextmanager
def device_to_itself(device: torch.device, names: Sequence[str] = ()) -> Iterator[None]:
    """Wait until no other job of this tool uses the device, and keep them off it meanwhile.

    If `names` holds the device's `lock_names`, this does not start CUDA.
    """
    folder = _lock_folder()
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(PermissionError):  # Another user may have made it.
                folder.chmod(0o777)
            for name in names or lock_names(device):
                lock = FileLock(folder / f"{name}.lock", mode=0o666)
                try:
                    held.enter_context(lock.acquire(blocking=False))
                except Timeout:
                    progress.send(progress.Step(f"waiting for another job on {device}", waiting=True))
                    held.enter_context(lock.acquire(poll_interval=POLL_S))
        except OSError as error:
            raise UserError(
                f"The device's lock cannot be taken in {folder}: {error.strerror}. Set PIPELINE_LOCK_FOLDER."
            ) from None
        yield


def _lock_folder() -> Path:
    # TMPDIR would not do, since it differs between users and between Slurm jobs.
    shared = Path(tempfile.gettempdir() if sys.platform == "win32" else "/tmp", "inference-pipeline-locks")
    return Path(os.environ.get("PIPELINE_LOCK_FOLDER") or shared)


def lock_names(device: torch.device) -> list[str]:
    """Return the names of the device's locks: one for each usable core of a CPU, or one for an accelerator.

    They are always in one order, so that two jobs cannot each hold what the other waits for.
    """
    if device.type == "cpu":
        return [f"cpu-{core}" for core in sorted(usable_cores())]
    if device.type == "cuda":
        # The UUID names the lock, because an index depends on CUDA_VISIBLE_DEVICES.
        return [f"cuda-{torch.cuda.get_device_properties(device).uuid}"]
    return [f"{device.type}-{device.index}"]
