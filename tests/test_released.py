"""What the released code wrote must open, whole, in this code. The released code comes from git and really runs."""

import csv
import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

import msgspec
import pytest
from PIL import Image

from pipeline import read_result
from pipeline.driver.config.grid import Composer
from tests.support.commands import run

pytestmark = pytest.mark.xdist_group("released")
# Both wrote format 1, the first with fewer fields.
FIRST_RELEASE = "c92affefd047ee39d8d5eeb4fe4a45a86389b5b6"
SECOND_RELEASE = "a6ccf26e6054483df94c057f986ad4f1ada48c7e"
CELLS = """
data: {eval: eval, calibration: calibration, transform: imagenet}
input_shape: [3, 8, 8]
model: rgb.py:build
batch_size: 4
stage: {pruning: {finetune: {max_steps: 3}}, timing_audit: {matmul_size: 64}}
cells:
  - {prune: 0}
  - {prune: 0.5, recovery: finetune}
  - {runtime: onnxruntime, precision: int8}
  - {runtime: cuda_graph}
"""
RGB = """
import torch
from net import Net

def build():
    net = Net()
    net.load_state_dict(torch.load("net.pt"))
    return torch.nn.Sequential(torch.nn.Conv2d(3, 1, 1), net)
"""
ENDS = {"estimate": "", "low": "_low", "high": "_high"}
SWEEP = ("--config-dir", ".", "preset=cells", "device=cpu", "measure.max_seconds=0.05")


@pytest.fixture(scope="module", params=[FIRST_RELEASE, SECOND_RELEASE], ids=["first", "second"])
def release(request):
    return request.param


@pytest.fixture(scope="module")
def written(release, tmp_path_factory, digits):
    """A project in which the released code has run a sweep, and exported and registered one of its jobs."""
    archive = subprocess.run(["git", "archive", release], cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip("this copy of the project lacks its git history")
    code, project = tmp_path_factory.mktemp("released"), tmp_path_factory.mktemp("project")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(code, filter="data")
    shutil.copytree(digits.folder, project, dirs_exist_ok=True)
    (project / "preset").mkdir()
    (project / "preset/cells.yaml").write_text(CELLS)
    (project / "rgb.py").write_text(RGB)
    for words in (SWEEP, ("export", "runtime=onnxruntime precision=int8", "--output", "old", "--register", "old")):
        done = run(*words, cwd=project, env=os.environ | {"PYTHONPATH": str(code)})
        assert done.returncode == 0, done.stdout + done.stderr
    (sweep,) = project.glob("multirun/*")
    assert not (sweep / "decision.json").exists()  # so it was not this code that ran
    return sweep


@pytest.fixture
def project(written, cli, monkeypatch):
    monkeypatch.chdir(written.parents[1])
    return written.parents[1]


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_results_open_with_every_value(written):
    files = sorted(written.glob("*/result.json"))
    assert len(files) == 4
    for file in files:
        assert holds(json.loads(msgspec.json.encode(read_result(file))), json.loads(file.read_text()))


def is_judged(name, result):
    """Whether today's decision works this figure out anew. Jobs that met a busy machine no longer show a speed-up."""
    is_speedup = "speedup" in name or "verdict" in name
    return name == "machine" or name.startswith("adjusted.") or (is_speedup and result.was_too_busy)


def test_the_store_gives_every_column_that_it_gave(written, project, cli):
    assert cli("report", "--output", "again").returncode == 0
    old, new = (list(csv.DictReader((f / "results.csv").read_text().splitlines())) for f in (written, Path("again")))
    results = {result.id: result for result in map(read_result, written.glob("*/result.json"))}
    assert len({row["machine"] for row in new}) == 1
    for before, now in zip(old, new, strict=True):
        result = results[before["result_id"]]
        measured = {name: value for name, value in before.items() if value and not is_judged(name, result)}
        assert {name: now[name].removesuffix(".0") for name in measured} == {
            name: value.removesuffix(".0") for name, value in measured.items()
        }
        assert bool(now["adjusted.latency_ms"]) == (now["decision"] != "unmeasured") or now["decision"] == "rejected"


def test_its_scores_are_judged_as_they_were_stored(written, project, cli):
    (machine,) = json.loads(cli("recommend", "--json", "--max-drop", "top1=100").stdout)["machines"]
    jobs = {job["name"]: job for job in (machine["best"], *machine["ties"], *machine["others"]) if job}
    stored = [json.loads(file.read_text()) for file in written.glob("*/result.json")]
    lossy = [one for one in stored if one["settings"]["prune"] or one["settings"]["precision"] == "int8"]
    assert len(lossy) == 2
    for one in lossy:
        drop = {end: one["figures"][f"top1_drop{suffix}"] for end, suffix in ENDS.items()}
        assert jobs[one["name"]]["top1_drop"] == pytest.approx(drop)


def test_its_folders_sync_and_its_runs_compare(written, project, cli, empty_store):
    store = ("--tracking-uri", shutil.copy(empty_store, "other.db"))
    assert json.loads(cli("sync", written, "--json", *store).stdout)["uploaded"] == 4
    assert len(json.loads(cli("compare", "latest", "latest", "--json", *store).stdout)["matches"]) == 3


@pytest.mark.parametrize("job", ["prune=0.5 recovery=finetune runtime=eager", "runtime=onnxruntime precision=int8"])
def test_a_run_is_exported_only_if_it_stored_outputs_that_the_rebuilt_model_reproduces(release, project, cli, job):
    done = cli("export", job, "--json")
    if release == FIRST_RELEASE:
        assert done.returncode == 2 and "stored none of the model's outputs" in done.stderr
        command = shlex.split(done.stderr.partition("To measure it again, run: ")[2])
        (again,) = Composer(config_folder=project).grid(command[5:], False).specs
        assert command[:5] == ["python", "-m", "pipeline", "--config-dir", str(project)]
        assert (again.settings.model, again.settings.input_shape) == ("rgb.py:build", (3, 8, 8))
        assert (again.settings.prune, again.settings.precision) == ((0, "int8") if "int8" in job else (0.5, "default"))
        return
    assert done.returncode == 0, done.stderr
    if "int8" in job:
        old, new = json.loads((project / "old/manifest.json").read_text()), json.loads(done.stdout)["manifest"]
        assert holds(new, {key: old[key] for key in old.keys() - {"check", "files", "fit_to_ship", "figures", "races"}})
        assert new["files"]["model.onnx.data"] == old["files"]["model.onnx.data"]


@pytest.mark.parametrize("changed", ["weights", "calibration"])
def test_a_run_whose_model_has_changed_since_is_refused(release, project, cli, changed):
    if release == FIRST_RELEASE:
        pytest.skip("none of its runs is exported")
    kept = shutil.copytree(project / "calibration", project / f"kept-{changed}")
    try:
        if changed == "weights":
            (project / "rgb.py").write_text(RGB.replace("    return", "    net.head.bias.data += 1\n    return"))
        else:
            for file in sorted(project.glob("calibration/**/*.png"))[1:]:
                Image.open(file).point(lambda value: value // 2).save(file)
        done = cli("export", "prune=0.5 recovery=finetune runtime=eager", "--output", f"changed-{changed}")
    finally:
        (project / "rgb.py").write_text(RGB)
        shutil.copytree(kept, project / "calibration", dirs_exist_ok=True)
    assert done.returncode == 2 and "no longer the one that was measured" in done.stderr


def test_its_export_runs_and_loads_from_the_registry(project):
    assert json.loads(subprocess.check_output([sys.executable, "old/load.py"]))["relative_error"] < 1e-6
    script = (
        "import mlflow, numpy; mlflow.set_tracking_uri('sqlite:///mlflow.db');"
        "print(mlflow.pyfunc.load_model('models:/old/1').predict(numpy.ones((4, 3, 8, 8), 'float32')).shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "(4, 10)"
