import json
import shutil
from pathlib import Path

import torch

from tests.support import faults
from tests.support.commands import SMALL, UNTRACKED, faulty, results_in


def test_only_the_same_settings_weights_and_code_count_as_finished(cli, folder):
    shutil.copy(faults.__file__, "net.py")
    torch.save(faults.Net().state_dict(), "net.pt")

    def jobs_run(*more):
        before = len(results_in(folder))
        assert cli("-m", "model=net.py:Net", "weights=net.pt", *SMALL, UNTRACKED, "resume=true", *more).returncode == 0
        return len(results_in(folder)) - before

    assert (jobs_run("batch_size=1"), jobs_run("batch_size=1,3", "timeout_seconds=999")) == (1, 1)
    torch.save(faults.Net().state_dict(), "net.pt")
    assert jobs_run("batch_size=1") == 1
    Path("net.py").write_text(Path("net.py").read_text().replace("forward(x)", "forward(2 * x)"))
    assert jobs_run("batch_size=1") == 1


def test_other_hardware_is_another_cell(monkeypatch):
    from pipeline.worker import preflight
    from tests.support.jobs import settings_with

    here = preflight.check_cell(settings_with(), True)
    monkeypatch.setattr("pipeline.measure.machine.hardware._cpu_name", lambda: "Another")
    assert preflight.check_cell(settings_with(), True) != here


def test_runs_left_running_are_completed_from_disk_or_else_settled(cli, folder, store):
    assert cli("-m", *faulty(), "batch_size=1,3").returncode == 0
    for run in store.search({"kind": "job"}):
        store.client.update_run(run.info.run_id, "RUNNING")
    next(folder.glob("multirun/*/1/result.json")).write_text('{"format_version": 1, "id"')
    assert cli("-m", *faulty(), "batch_size=1,3", "resume=true").returncode == 0
    ended = sorted((run.data.params["batch_size"], run.info.status) for run in store.search({"kind": "job"}))
    assert ended == [("1", "FINISHED"), ("3", "FINISHED"), ("3", "KILLED")]
    assert len(store.search({"kind": "summary"})) == len(store.search({"upload_cut_short": "true"})) == 1


def test_a_wider_sweep_counts_the_runs_it_reuses_as_its_own(cli, folder, store):
    assert cli(*faulty(), "batch_size=3").returncode == 0
    shutil.rmtree("outputs")
    assert cli("-m", *faulty(), "batch_size=1,3", "resume=true").returncode == 0
    rows = json.loads(cli("report", "--json").stdout)["results"]
    assert sorted(row["name"] for row in rows) == ["batch_size=1", "batch_size=3"]
    runs = store.search({"kind": "job"})
    assert len(runs) == 2 and sum(tag.startswith("reused_by.") for run in runs for tag in run.data.tags) == 1


def test_another_launchers_jobs_are_collected(cli, folder, store):
    done = cli("-m", *faulty(), "batch_size=3", "hydra/launcher=submitit_local")
    assert done.returncode == 0, done.stderr
    assert [run.data.tags["kind"] for run in store.search({})] == ["summary", "job"]
    assert not list(folder.rglob(".job.pickle"))
