"""Following submitted jobs with squeue. Submitit asks sacct, and waits for ever on a cluster without accounting."""

import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from pipeline.core import temporarily

# squeue is run at most this often, to spare the cluster's controller.
ASK_EVERY_S = 3.0
# A result may take this long to show on a network file system after its job has gone.
GRACE_S = 10.0


@contextmanager
def without_waiting(submitted: list[Any]) -> Iterator[None]:
    """Make Hydra's submitit launcher return at once, and add the jobs that it submits to the list."""
    if find_spec("submitit") is None:
        yield
        return
    import submitit

    submit = submitit.AutoExecutor.map_array

    def submit_only(executor: Any, *args: Any) -> list[Any]:
        submitted.extend(submit(executor, *args))
        return []

    with temporarily.attribute(submitit.AutoExecutor, "map_array", submit_only):
        yield


def _is_slurm(job: Any) -> bool:
    return type(job).__name__ == "SlurmJob"


@dataclass
class Queue:
    """A view of the jobs that Slurm still lists. It asks squeue at most once in ASK_EVERY_S seconds."""

    # This holds the node on which each job was last seen, by the job's id.
    nodes: dict[str, str] = field(default_factory=dict)
    _listed: set[str] | None = None
    _asked_at: float = float("-inf")
    _gone_since: dict[str, float] = field(default_factory=dict)

    def has_ended(self, job: Any) -> bool:
        """Return whether the job has ended. A Slurm job counts once its files have had the time to show."""
        if not _is_slurm(job):
            return bool(job.done())
        now = time.monotonic()
        if now - self._asked_at > ASK_EVERY_S:
            self._listed = self._ask()
            self._asked_at = now
        if self._listed is None or job.job_id in self._listed:
            self._gone_since.pop(job.job_id, None)
            return False
        return now - self._gone_since.setdefault(job.job_id, now) > GRACE_S

    def _ask(self) -> set[str] | None:
        """Return the ids of the jobs in the queue and note their nodes, or return None if squeue does not answer."""
        command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i %N"]
        try:
            lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.splitlines()
        except (OSError, subprocess.SubprocessError):
            return None
        rows = [line.split() for line in lines if line.strip()]
        self.nodes |= {row[0]: row[1] for row in rows if len(row) > 1}
        return {row[0] for row in rows}


def cancel(jobs: Sequence[Any]) -> None:
    """Cancel the jobs, as far as the launcher can be reached."""
    with suppress(OSError, subprocess.SubprocessError):
        if ids := [job.job_id for job in jobs if _is_slurm(job)]:
            subprocess.run(["scancel", *ids], capture_output=True, timeout=10)
    for job in jobs:
        if not _is_slurm(job):
            job.cancel(check=False)
