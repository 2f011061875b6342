"""Following submitted jobs with squeue. Submitit asks sacct, and waits for ever on a cluster without accounting."""

import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from pipeline.core import temporarily

ASK_EVERY_S = 3.0
# A result may take this long to show on a network file system after its job has gone.
GRACE_S = 10.0


@contextmanager
def without_waiting(submitted: list[Any]) -> Iterator[None]:
    """Makes Hydra's submitit launcher return at once, with its jobs added to the list."""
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
    """Which of the submitted jobs Slurm still lists. It asks at most every ASK_EVERY_S."""

    nodes: dict[str, str] = field(default_factory=dict)  # where each job was last seen
    _listed: set[str] | None = None
    _asked_at: float = float("-inf")
    _gone_since: dict[str, float] = field(default_factory=dict)

    def has_ended(self, job: Any) -> bool:
        """True once the job has been out of the queue for long enough for its files to show."""
        if not _is_slurm(job):
            return bool(job.done())
        now = time.monotonic()
        if now - self._asked_at > ASK_EVERY_S:
            self._asked_at, self._listed = now, self._ask()
        if self._listed is None or job.job_id in self._listed:
            self._gone_since.pop(job.job_id, None)
            return False
        return now - self._gone_since.setdefault(job.job_id, now) > GRACE_S

    def _ask(self) -> set[str] | None:
        """None while the controller does not answer, which says nothing about the jobs."""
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
