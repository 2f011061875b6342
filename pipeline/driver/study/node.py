"""The code that runs one job or race on a compute node, and writes it to disk. The driver uploads it later."""

import multiprocessing
import os
import pickle
import signal
from dataclasses import dataclass
from pathlib import Path

from pipeline.core.errors import UserError
from pipeline.core.files import write_atomically
from pipeline.core.redaction import redact
from pipeline.core.results.race import write_race
from pipeline.driver.config.launcher import JobFolder
from pipeline.driver.processes.workers import call_in_worker
from pipeline.driver.study.jobs import LOG_FILE, Job, run_job, save
from pipeline.driver.study.races import RacePlan, race_or_reason

JOB_FILE = ".job.pickle"
ANSWER_FILE = "answer.pickle"


@dataclass(frozen=True)
class Errand:
    """A call of `module:function` in a worker on a node. Its value, or its UserError, is left in ANSWER_FILE."""

    target: str
    arguments: tuple[object, ...]


def leave_job(job: Job | RacePlan | Errand, folder: Path) -> None:
    """Write the job into its folder for the node to read, in a file that only its owner can open.

    The node cannot use Hydra's copy of the settings, since that has its credentials hidden.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(folder / JOB_FILE, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        pickle.dump(job, file)


def run_on_node(config: object) -> None:
    """Run the job or race that `leave_job` left in the current job's folder. The launcher calls this."""
    folder = JobFolder.current().folder
    job = pickle.loads((folder / JOB_FILE).read_bytes())
    # scancel sends SIGTERM, which submitit would ignore.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A new process is told its parent's default method. In joblib's workers that is one which it would not know.
    multiprocessing.set_start_method("spawn", force=True)
    if isinstance(job, RacePlan):
        write_race(race_or_reason(job, lambda step: None, fresh=True), folder)
    elif isinstance(job, Errand):
        try:
            answer = call_in_worker(job.target, *job.arguments, log=folder / LOG_FILE, fresh=True)
        except UserError as error:
            answer = UserError(redact(str(error)))
        write_atomically(folder / ANSWER_FILE, pickle.dumps(answer))
    else:
        save(run_job(job, folder, lambda step: None, fresh=True), folder)
