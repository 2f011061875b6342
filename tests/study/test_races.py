"""Real sweeps whose cells share no workload, and what they leave in the store."""

import json
import shutil
from pathlib import Path

import pytest

from pipeline import read_result
from pipeline.driver.tracking.summary import sum_up_again
from pipeline.driver.tracking.upload import upload
from tests.support.commands import SMALL, UNTRACKED, results_in, unwrapped

NET = """
import os, time, torch

class Net(torch.nn.Linear):
    input_shape = (4,)
    def __init__(self, name="net"):
        super().__init__(4, 2)
        if os.path.exists(f"{name}.raises"):
            raise ValueError("it is gone")
        if os.path.exists(f"{name}.dies"):
            os.abort()
    def forward(self, x):
        time.sleep(0.04 / torch.get_num_threads() ** 2)
        return super().forward(x)
"""
SWEEP = ("-m", "model=net.py:Net", "batch_size=1", *SMALL)


@pytest.fixture(autouse=True)
def _net(folder):
    (folder / "net.py").write_text(NET)


def advice(cli, *flags):
    return json.loads(cli("recommend", "--json", *flags).stdout)


def test_thread_counts_are_raced_stored_quoted_and_not_raced_again(cli, folder, store):
    done = cli(*SWEEP, "threads=1,2")
    assert done.returncode == 0 and "Ship threads=2" in done.stdout and "threads=1 *" in done.stdout
    assert "timed again side by side, for" in next(folder.glob("multirun/*/report.md")).read_text()

    said = advice(cli)
    (machine,), (race,) = said["machines"], said["races"]
    two, one = (entrant["latency_ms"]["estimate"] for entrant in race["entrants"])
    assert one >= 40 and 10 <= two < one  # each had its own thread count in the race
    runs = {run.info.run_name: run.data for run in store.search({"kind": "job"})}
    assert all(run.tags[f"race.{race['id']}"] == "true" for run in runs.values())
    assert runs["threads=2"].metrics["adjusted.latency_ms"] == pytest.approx(machine["best"]["latency_ms"]["estimate"])
    assert runs["threads=1"].tags["raced"] == "true"

    shutil.rmtree("multirun")
    assert "jobs side by side, since" not in cli(*SWEEP, "threads=1,2", "resume=true").stderr
    advice(cli, "--confirm")
    manifest = json.loads(cli("export", "threads=2", "--json").stdout)["manifest"]
    assert len(manifest["races"]) == 2 and manifest["races"][0] == race and "adjusted.throughput" in manifest["figures"]


@pytest.mark.parametrize("launcher", ["basic", "submitit_local"])
def test_an_offline_race_reaches_the_store_with_sync(cli, store, launcher):
    assert cli(*SWEEP, "threads=1,2", UNTRACKED, f"hydra/launcher={launcher}").returncode == 0
    assert cli("sync", "multirun").returncode == 0
    (race,) = advice(cli)["races"]
    assert race["rounds"] >= 7 and len(store.search({"raced": "true"})) == 2


def test_finalists_that_cannot_be_built_do_not_stop_the_others(cli, folder, store):
    assert cli(*SWEEP, "+model_args.name=a,b,c").returncode == 0
    for name in ("a.raises", "b.dies"):
        (folder / name).touch()
    (machine,) = advice(cli, "--confirm")["machines"]
    reasons = {other["name"]: other["reason"] for other in machine["others"]}
    assert (machine["best"]["name"], machine["best"]["timed_again"]) == ("model_args.name=c", True)
    assert "it is gone" in reasons["model_args.name=a"] and "SIGABRT" in reasons["model_args.name=b"]


def test_cells_that_cannot_share_a_process_are_said_to_be_unconfirmed(cli):
    done = cli(*SWEEP, "allocator=pinned,system", UNTRACKED)
    assert (
        done.returncode == 0
        and "is unconfirmed" in unwrapped(done.stdout)
        and "jobs side by side, since" not in done.stderr
    )


def test_a_sweeps_jobs_share_one_matmul_audit_and_the_next_sweep_has_its_own(cli, folder):
    for _ in range(2):
        assert cli(*SWEEP, "repeat=0,1", UNTRACKED).returncode == 0
    first, second, third, _ = (result.figures["timing_audit.matmul.gflops"] for result in results_in(folder))
    assert first == second != third


def test_a_stored_sweep_without_adjusted_figures_gains_them_and_loses_nothing(store):
    result = read_result(Path(__file__).parents[1] / "tracking/format_1")
    upload(store, result, None)
    store.client.create_run(store.experiment_id, tags={"kind": "summary", "sweep": result.sweep})
    before = store.search({"kind": "job"})[0].data.metrics
    sum_up_again(store, result.sweep, pytest.fail)
    after = store.search({"kind": "job"})[0].data.metrics
    assert before.items() < after.items()
    assert after["adjusted.latency_ms_low"] < before["latency_ms"] < after["adjusted.latency_ms_high"]
