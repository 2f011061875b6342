"""What runs on a compute node: one job or race, to a file on disk. The store is left to the driver."""

import multiprocessing
import os
import pickle
import signal
from pathlib import Path

from pipeline.core.results.race import write_race
from pipeline.driver.config.launcher import JobFolder
from pipeline.driver.study.jobs import Job, run_job, save
from pipeline.driver.study.races import RacePlan, race_or_reason

JOB_FILE = ".job.pickle"


def leave_job(job: Job | RacePlan, folder: Path) -> None:
    """Hydra's copy of the settings has its credentials hidden, so the job travels apart, for its owner's eyes."""
    folder.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(folder / JOB_FILE, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        pickle.dump(job, file)


def run_on_node(config: object) -> None:
    """The launcher's task: run what `leave_job` left in the current job's folder."""
    folder = JobFolder.current().folder
    job = pickle.loads((folder / JOB_FILE).read_bytes())
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # submitit ignores it, and scancel sends it
    # A new process is told its parent's default method. In joblib's workers that is one which it would not know.
    multiprocessing.set_start_method("spawn", force=True)
    if isinstance(job, RacePlan):
        write_race(race_or_reason(job, lambda step: None, fresh=True), folder)
    else:
        save(run_job(job, folder, lambda step: None, fresh=True), folder)
