"""Jobs and drivers that die, with real processes."""

import errno
import os
import signal
import subprocess

import psutil
import pytest
import torch

from pipeline.driver.study import result_writer as writer
from pipeline.measure.machine.device_lock import device_to_itself
from tests.support.commands import UNTRACKED, command, faulty, is_gone, results_in, run, unwrapped, wait_for


@pytest.mark.parametrize(
    ("fault", "cause", "logged"),
    [
        ("raise", "a planted fault", "Traceback"),
        ("segfault", "SIGSEGV", "faults.py"),
        ("kill", "lack of memory", ""),
        ("hang", "stopped after 4 s", ""),
    ],
)
def test_a_failed_job_is_recorded_and_the_rest_run(cli, folder, store, fault, cause, logged):
    done = cli("-m", *faulty(fault), "batch_size=2,3", *(["timeout_seconds=4"] if fault == "hang" else []))
    assert done.returncode == 1 and cause in unwrapped(done.stdout)
    runs = {run.info.run_name: run for run in store.search({"kind": "job"})}
    assert [runs[f"batch_size={size}"].info.status for size in (2, 3)] == ["FAILED", "FINISHED"]
    assert cause in runs["batch_size=2"].data.tags["reason"]
    assert cause in next(folder.glob("multirun/*/report.html")).read_text()
    if logged:
        assert logged in next(folder.glob(f"mlartifacts/{runs['batch_size=2'].info.run_id}/*/job.log")).read_text()


def test_when_only_the_comparison_does_not_fit_the_last_stage_is_measured_alone(cli, folder):
    done = cli(*faulty("crowded"), UNTRACKED, "prune=0.5")
    (result,) = results_in(folder)
    assert done.returncode == 0 and "measured alone" in unwrapped(done.stdout)
    assert (result.speedup, result.stages[-1].sparsity, result.final.batch_size) == (None, 0.5, 32)


@pytest.mark.parametrize("words", ["batch_size=100000000", "batch_size=1,16000000", "input_shape=[3,900000,900000]"])
def test_input_that_cannot_fit_is_refused_before_any_job(cli, folder, words):
    done = cli("-m", UNTRACKED, words)
    assert (done.returncode, results_in(folder)) == (2, []) and "batch" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_process_and_can_be_resumed(cli, folder, store, number):
    arguments = ("-m", *faulty("hang"), "batch_size=1,2,3")
    with subprocess.Popen(command(*arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as driver:
        wait_for((folder / "hanging").exists)
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(number)
        assert "Traceback" not in driver.communicate(timeout=60)[1]
    wait_for(lambda: all(map(is_gone, family)), 30)
    statuses = sorted(run.info.status for run in store.search({"kind": "job"}))
    if number == signal.SIGKILL:
        assert statuses == ["FINISHED"]
    else:
        assert (driver.returncode, statuses) == (128 + number, ["FINISHED", "KILLED"])

    (folder / "go").touch()
    assert cli(*arguments, "resume=true").returncode == 0
    done = store.search({"outcome": "done"})
    assert sorted(run.data.params["batch_size"] for run in done) == ["1", "2", "3"]
    assert len({run.data.tags["sweep"] for run in store.search({})}) == 1


def test_a_job_waits_for_the_device_and_says_so(folder):
    with device_to_itself(torch.device("cpu")):
        driver = subprocess.Popen(command(*faulty(), UNTRACKED), stderr=subprocess.PIPE, stdout=subprocess.DEVNULL)
        assert any(b"waiting for another job on cpu" in line for line in driver.stderr)
        assert not results_in(folder)
    driver.communicate(timeout=120)
    assert driver.returncode == 0


def test_a_full_disk_stops_the_sweep_and_the_result_reaches_the_store(cli, folder, store, monkeypatch):
    def full(result, folder):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patched:
        patched.setattr(writer, "save", full)
        done = cli("-m", *faulty(), "batch_size=1,3")
    assert done.returncode == 1 and "No space left" in done.stderr and "resume=true" in done.stderr
    assert cli("-m", *faulty(), "batch_size=1,3", "resume=true").returncode == 0
    assert (len(store.search({"outcome": "done"})), len(results_in(folder))) == (2, 1)


def test_a_folder_that_cannot_be_written_is_refused(cli):
    done = cli(*faulty(), UNTRACKED, "hydra.run.dir=/proc/results")
    assert done.returncode == 2 and "cannot be written" in done.stderr


def test_jobs_that_are_given_one_folder_keep_their_own_results(cli, folder):
    assert cli("-m", *faulty(), UNTRACKED, "batch_size=1,3", "hydra.sweep.subdir=same").returncode == 0
    assert [result.final.batch_size for result in results_in(folder)] == [1, 3]


def test_jobs_run_under_joblibs_launcher(folder):
    done = run("-m", *faulty(), UNTRACKED, "batch_size=1,3", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    assert [result.outcome for result in results_in(folder)] == ["done", "done"], done.stderr
