"""Running jobs through a launcher plugin, such as Slurm's, and collecting their results from disk."""

import pickle
import re
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pipeline.core.errors import UserError, one_line
from pipeline.core.redaction import redact
from pipeline.core.results.race import RACE_FILES, Race, read_race
from pipeline.core.results.result import Cause, Environment, Measurement, Outcome, Result
from pipeline.core.results.result_file import RESULT_FILE, read_result
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.config.grid import JobSpec
from pipeline.driver.config.launcher import Launcher
from pipeline.driver.search.budget import OUT_OF_TIME
from pipeline.driver.study import slurm
from pipeline.driver.study.jobs import LOG_FILE, Job, make_result
from pipeline.driver.study.node import ANSWER_FILE, JOB_FILE, Errand, leave_job, run_on_node
from pipeline.driver.study.races import RacePlan, called_off

# The folders of the submitted jobs are checked for results this often.
LOOK_EVERY_S = 1.0
Work = TypeVar("Work", Job, RacePlan, Errand)


@dataclass(eq=False)
class Sent(Generic[Work]):
    """A job or race that has been handed to the launcher."""

    spec: JobSpec
    job: Work
    folder: Path
    # Only submitit gives a handle. Other launchers return only when their jobs have ended.
    handle: Any = None


def run_remotely(
    launcher: Launcher,
    planned: Sequence[tuple[JobSpec, Job]],
    say: Callable[[str], None],
    on_result: Callable[[Result, Path], None],
) -> None:
    """Submit the jobs, and pass on each result as it appears. An interruption cancels those that are left.

    So does the end of the time that a search has given them, which their wait in the queue counts towards.
    """
    waiting = [Sent(spec, job, launcher.folder_of(spec, job.index)) for spec, job in planned]
    if len({sent.folder for sent in waiting}) < len(waiting):
        raise UserError("hydra.sweep.subdir gives several jobs one folder. Put ${hydra.job.num} in it.")
    queue = slurm.Queue()
    started_at = time.time()
    everything = list(waiting)

    def collect(sent: Sent[Job], interrupted: bool = False, is_late: bool = False) -> None:
        if (sent.folder / RESULT_FILE).exists():
            result = read_result(sent.folder)
        else:
            node = queue.nodes.get(sent.handle.job_id) if sent.handle else None
            environment = Environment(sent.job.settings.plain(), {"node": node} if node else {}, {})
            if interrupted:
                reason = "It was interrupted."
            elif is_late:
                reason = OUT_OF_TIME
            else:
                reason = _why_it_died(sent)
            outcome: Outcome = "skipped" if is_late else "failed"
            cause: Cause | None = "out_of_time" if is_late else None
            result = make_result(sent.job, outcome, reason, started_at, environment, Measurement(), interrupted, cause)
        waiting.remove(sent)
        on_result(result, sent.folder)

    try:
        # The launcher's own settings are read once for each launch.
        for group in grouped(waiting, lambda sent: tuple(sent.spec.launcher.items())).values():
            _submit(launcher, group)
        say(f"Submitted {len(waiting)} job{'s' if len(waiting) > 1 else ''}; Ctrl-C cancels them")
        while waiting:
            for sent in list(waiting):
                if not sent.handle or queue.has_ended(sent.handle) or (sent.folder / RESULT_FILE).exists():
                    collect(sent)
                elif time.time() > started_at + sent.job.seconds:
                    slurm.cancel([sent.handle])
                    collect(sent, is_late=True)
            time.sleep(LOOK_EVERY_S if waiting else 0)
    except BaseException:
        slurm.cancel([sent.handle for sent in waiting if sent.handle])
        for sent in list(waiting):
            if (sent.folder / RESULT_FILE).exists() or (sent.folder / LOG_FILE).exists():
                collect(sent, interrupted=True)
        raise
    finally:
        for sent in everything:
            (sent.folder / JOB_FILE).unlink(missing_ok=True)


def race_remotely(launcher: Launcher, spec: JobSpec, plan: RacePlan) -> Race:
    """Run the race on a node that is requested as `spec`'s was. A race that dies comes back called off."""
    sent = Sent(spec, plan, launcher.folder / f"race-{uuid.uuid4().hex[:8]}")
    try:
        return read_race(_file_from_a_node(launcher, sent, RACE_FILES, plan.seconds))
    except UserError as error:
        return called_off(plan, str(error))


def call_remotely(launcher: Launcher, spec: JobSpec, errand: Errand, seconds: float) -> Any:
    """Return the value of a call on a node that is requested as `spec`'s would be. Raises UserError if it has none."""
    sent = Sent(spec, errand, launcher.folder / f"look-{uuid.uuid4().hex[:8]}")
    file = _file_from_a_node(launcher, sent, ANSWER_FILE, seconds)
    answer = pickle.loads(file.read_bytes())
    file.unlink()
    if isinstance(answer, UserError):
        raise answer
    return answer


def _file_from_a_node(launcher: Launcher, sent: Sent, pattern: str, seconds: float) -> Path:
    """Submit one piece of work, and return the file that it leaves. Raises UserError if it dies or is too late."""
    deadline = time.time() + seconds
    queue = slurm.Queue()
    try:
        _submit(launcher, [sent])
        while sent.handle and not any(sent.folder.glob(pattern)) and not queue.has_ended(sent.handle):
            if time.time() > deadline:
                raise UserError(OUT_OF_TIME)
            time.sleep(LOOK_EVERY_S)
    except BaseException:
        slurm.cancel([sent.handle] if sent.handle else [])
        raise
    finally:
        (sent.folder / JOB_FILE).unlink(missing_ok=True)
    file = next(sent.folder.glob(pattern), None)
    if file is None:
        raise UserError(_why_it_died(sent))
    return file


def _submit(launcher: Launcher, group: list[Sent]) -> None:
    """Hand the jobs, which share their launcher's settings, to the launcher, and note the handle of each."""
    for sent in group:
        leave_job(sent.job, sent.folder)
    handles: list[Any] = []
    try:
        with slurm.without_waiting(handles):
            launcher.launch([(sent.spec, sent.folder) for sent in group], run_on_node)
    except Exception as error:
        said = "; ".join(dict.fromkeys(re.findall(r"sbatch: error: (.+)", str(error)))) or one_line(error)
        raise UserError(
            f"The jobs could not be submitted ({redact(said)}). Check hydra.launcher.*; "
            "a partition without GPUs needs hydra.launcher.gpus_per_node=null."
        ) from None
    for sent, handle in zip(group, handles, strict=False):
        sent.handle = handle


def _why_it_died(sent: Sent) -> str:
    """Return the reason for a job that left no result, and add the launcher's error output to the job's log."""
    stderr = ""
    with suppress(OSError), (sent.folder / LOG_FILE).open("a") as log:
        stderr = redact(sent.handle.paths.stderr.read_text(errors="replace")) if sent.handle else ""
        log.write(stderr)
    reason = "Its launcher's job ended with no result, as when it is killed or its node fails."
    if last_line := stderr.strip().rpartition("\n")[2][:300]:
        reason += f" Its log ends: {last_line}"
    return reason
