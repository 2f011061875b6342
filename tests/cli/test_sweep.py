"""The main sweep, once, as a real command; then what it left behind."""

import json
import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from pipeline.driver.tracking.location import locate
from pipeline.driver.tracking.store import open_store
from tests.support.browser import chromium_page
from tests.support.commands import TINY_RESNET, UNTRACKED, command, results_in, run, unwrapped

pytestmark = pytest.mark.xdist_group("main_sweep")


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a 100%20 é folder")
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-C", str(folder)]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "first"], check=True)
    done = run("-m", "batch_size=1,8,32", "prune=0,0.6", "hydra.job.chdir=true", *TINY_RESNET, cwd=folder)
    assert done.returncode == 0, done.stderr
    store = open_store(locate(str(folder / "mlflow.db")), "inference", create=False)
    runs = {run.info.run_name: run for run in store.search({"kind": "job"})}
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    return SimpleNamespace(folder=folder, done=done, store=store, runs=runs, commit=commit)


def test_six_finished_runs_have_the_sparsity_that_was_asked(sweep):
    assert set(sweep.runs) == {f"batch_size={b} prune={p}" for b in (1, 8, 32) for p in (0, 0.6)}
    for run_ in sweep.runs.values():
        metrics = run_.data.metrics
        assert (run_.info.status, run_.data.tags["outcome"]) == ("FINISHED", "done")
        assert metrics["sparsity"] == pytest.approx(metrics["prune"], abs=5e-4)
        assert metrics["pruning.latency_per_sample_ms"] == pytest.approx(
            metrics["latency_ms"] / metrics["batch_size"], rel=1e-5
        )


def test_a_run_says_where_and_with_what_it_ran(sweep):
    data = sweep.runs["batch_size=8 prune=0.6"].data
    assert data.params["version.torch"].partition("+")[0] == torch.__version__.partition("+")[0]
    assert data.params["version.git_commit"] == sweep.commit
    assert (data.params["device"], data.params["threads"], data.params["hardware.gpu"]) == (
        "cpu",
        "1",
        "none",
    )
    assert not [key for key in data.params if key.startswith("tracking")]
    assert (data.tags["gpu_move.verdict"], data.tags["pruning.clock"]) == ("unchanged", "host")
    assert "timing_audit.matmul.naive_ms" in data.metrics and "timing_audit.event_ms" not in data.metrics


def test_the_result_on_disk_is_the_runs_artifact(sweep, tmp_path):
    run_id = sweep.runs["batch_size=1 prune=0"].info.run_id
    assert {"result.json", "config.yaml"} <= {a.path for a in sweep.store.client.list_artifacts(run_id)}
    stored = sweep.store.client.download_artifacts(run_id, "result.json", str(tmp_path))
    on_disk = json.loads(next(sweep.folder.glob("multirun/*/0/result.json")).read_text())
    assert json.loads((tmp_path / stored).read_text()) == on_disk
    assert on_disk["format_version"] == 1
    assert list(sweep.folder.rglob("mlflow.db")) == [sweep.folder / "mlflow.db"]
    assert not list(sweep.folder.rglob("mlruns"))


def test_the_summary_gives_the_answer_and_the_report_its_export(sweep):
    (summary,) = sweep.store.search({"kind": "summary"})
    assert re.search(
        r"\[Open the report\].*Ship batch_size=\d+ prune=0:", summary.data.tags["mlflow.note.content"], re.DOTALL
    )
    page = next(sweep.folder.glob("multirun/*/report.html")).read_text()
    name, run_id = re.search(r"<h2>Ship (.+?)</h2>.*?pipeline export (\w+)", page, re.DOTALL).groups()
    assert sweep.runs[name].info.run_id == run_id


def test_the_table_fits_80_columns_and_progress_stays_apart(sweep):
    out, err = sweep.done.stdout, sweep.done.stderr
    assert max(map(len, out.splitlines())) <= 80
    assert out.count("0.600") == 3 and "on the CPU" in out and "python -m pipeline ui" in out
    assert "dense kernels do the same work on zeros" in unwrapped(out)
    assert "[6/6]" in err and "[6/6]" not in out
    assert "warn" not in err.lower()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_ui_link_opens_on_the_runs_with_useful_columns(sweep):
    with subprocess.Popen(command("ui"), cwd=sweep.folder, stdout=subprocess.PIPE, text=True) as ui:
        try:
            link = ui.stdout.readline().strip()
            family = psutil.Process(ui.pid).children(recursive=True)
            assert {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
            with chromium_page(width=2400) as page:
                page.goto(link)
                page.get_by_text("batch_size=32 prune=0.6").first.wait_for()
                for column in ("latency_ms", "throughput", "sparsity", "speedup"):
                    page.get_by_role("columnheader").filter(has_text=column).first.wait_for()
        finally:
            ui.terminate()
    assert ui.returncode == 0
    assert not [process for process in family if process.is_running() and process.status() != "zombie"]


@pytest.mark.parametrize(
    ("argument", "advice"),
    [("model=resnet18,resnet81", "resnet18"), ("device=cpu,cuda:99", "is not available")],
)
def test_every_cell_is_checked_before_the_first_runs(cli, folder, argument, advice):
    done = cli("-m", *TINY_RESNET, UNTRACKED, argument)
    assert (done.returncode, results_in(folder)) == (2, [])
    assert advice in done.stderr


def test_a_reused_output_folder_keeps_its_results(cli, folder):
    for _ in range(2):
        assert cli(*TINY_RESNET, UNTRACKED, "batch_size=1", "hydra.run.dir=outputs/same").returncode == 0
    assert len(results_in(folder)) == 2


def test_telemetry_is_off_unless_the_user_has_chosen():
    bare = {"PATH": os.environ["PATH"], "NNCF_CI": "mine"}
    script = (
        "import os, pipeline; from mlflow.telemetry.utils import is_telemetry_disabled as off;"
        "print(off(), *map(os.environ.get, ['ORT_DISABLE_TELEMETRY', 'OPENVINO_TELEMETRY_OPTOUT', 'NNCF_CI']))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], env=bare, text=True).split() == [
        "True",
        "1",
        "1",
        "mine",
    ]
