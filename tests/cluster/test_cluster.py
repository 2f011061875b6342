import json
import signal
import subprocess

import pytest

from pipeline.core.results.race import read_race
from pipeline.driver.tracking.location import locate
from pipeline.driver.tracking.store import open_store
from tests.support.commands import UNTRACKED, command, faulty, results_in, unwrapped, wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("slurm")]
SLURM = ("-m", "hydra/launcher=slurm", "hydra.launcher.gpus_per_node=null")


def test_a_sweep_across_partitions_reaches_a_teams_server(cli, folder, server):
    sweep = (*SLURM, "hydra.launcher.partition=left,right", *faulty(), "batch_size=1,3", f"tracking.uri={server}")
    done = cli(*sweep)
    assert done.returncode == 0, done.stderr + done.stdout
    store = open_store(locate(server), "inference", create=False)
    assert {run.info.run_name: run.data.params["hardware.node"] for run in store.search({"kind": "job"})} == {
        f"batch_size={size} partition={partition}": node
        for size in (1, 3)
        for partition, node in (("left", "one"), ("right", "two"))
    }
    assert {"#SBATCH --exclusive", "#SBATCH --mem=0GB"} <= set(
        next(folder.rglob("*_submission.sh")).read_text().split("\n")
    )
    assert len(json.loads(cli("report", "--tracking-uri", server, "--json").stdout)["results"]) == 4
    assert "4 of 4 jobs are finished" in cli(*sweep, "resume=true").stderr
    assert len(store.search({"kind": "summary"})) == 1 and not list(folder.rglob("mlflow.db"))


def test_a_job_that_dies_hard_does_not_hang_the_sweep(cli, folder, postgres):
    done = cli(*SLURM, *faulty("kill_launcher"), "batch_size=2,3", f"tracking.uri={postgres}", "tracking.experiment=x")
    assert done.returncode == 1 and "ended with no result" in unwrapped(done.stdout)
    runs = open_store(locate(postgres), "x", create=False).search({"kind": "job"})
    assert sorted((run.info.status, run.data.params["hardware.node"]) for run in runs) == [
        ("FAILED", "one"),
        ("FINISHED", "one"),
    ]
    assert not [file for file in folder.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]


def test_the_gpu_request_reaches_slurm(cli):
    done = cli("-m", "hydra/launcher=slurm", *faulty(), UNTRACKED)
    assert done.returncode == 2 and "Invalid generic resource" in done.stderr


def test_an_interrupt_cancels_the_jobs(folder):
    with subprocess.Popen(command(*SLURM, *faulty("hang"), "batch_size=2,3,4", UNTRACKED)) as driver:
        wait_for((folder / "hanging").exists)
        driver.send_signal(signal.SIGINT)
    wait_for(lambda: not subprocess.check_output(["squeue", "-h"]), 60)
    assert driver.returncode == 130 and [result.interrupted for result in results_in(folder)] == [True]


def test_a_wrong_database_password_is_named_and_not_shown(cli, postgres):
    done = cli(*faulty(), f"tracking.uri={postgres.replace('hunter2', 'hunter3')}")
    assert done.returncode == 2 and "refused the login" in done.stderr and "hunter3" not in done.stderr


def test_cells_that_share_no_workload_are_raced_on_a_node(cli, folder):
    done = cli(*SLURM, *faulty(), "batch_size=1", "threads=1,2", UNTRACKED)
    assert done.returncode == 0, done.stderr + done.stdout
    (file,) = folder.glob("multirun/*/race-*.json")
    assert set(read_race(file).timings) == {result.id for result in results_in(folder)}
    assert "timed again side by side, for" in " ".join(done.stdout.split()) and "unconfirmed" not in done.stdout


def test_the_trials_of_a_searchs_stage_are_submitted_together(cli, folder):
    space = ("runtime=eager", "precision=default", "batch_size=1,3,4", "threads=1")
    done = cli("optimize", *SLURM[1:], *faulty(), *space, UNTRACKED, "--output", "shipped")
    assert done.returncode == 0 and "Submitted 2 jobs" in done.stderr, done.stderr + done.stdout
    assert (folder / "shipped/load.py").exists()
