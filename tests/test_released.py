"""What the released code wrote must open, whole, in this code. The released code comes from git and really runs."""

import csv
import json
import os
import shutil
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

import msgspec
import pytest

from pipeline import read_result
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


def test_the_store_gives_every_column_that_it_gave(written, project, cli):
    assert cli("report", "--output", "again").returncode == 0
    old, new = (list(csv.DictReader((f / "results.csv").read_text().splitlines())) for f in (written, Path("again")))
    assert len({row["machine"] for row in new}) == 1
    for before, now in zip(old, new, strict=True):
        assert all(now[key] in (value, f"{value}.0") for key, value in before.items() if key != "machine")
    assert all(float(row["adjusted.latency_ms"]) > 0 for row in new if row["outcome"] == "done")
    assert cli("recommend").returncode == 0


@pytest.mark.parametrize("job", ["prune=0.5 recovery=finetune runtime=eager", "runtime=onnxruntime precision=int8"])
def test_its_runs_are_built_again_from_its_cache(project, cli, job):
    entries = set(project.glob(".pipeline_cache/*/*/"))
    done = cli("export", job, "--json")
    assert done.returncode == 0, done.stderr
    assert set(project.glob(".pipeline_cache/*/*/")) == entries
    if "int8" in job:
        old, new = json.loads((project / "old/manifest.json").read_text()), json.loads(done.stdout)["manifest"]
        judged_anew = ("check", "files", "fit_to_ship")
        assert holds(new, {key: value for key, value in old.items() if key not in judged_anew})
        assert new["files"]["model.onnx"] == old["files"]["model.onnx"]


def test_its_export_runs_and_loads_from_the_registry(project):
    assert json.loads(subprocess.check_output([sys.executable, "old/load.py"]))["relative_error"] < 1e-6
    script = (
        "import mlflow, numpy; mlflow.set_tracking_uri('sqlite:///mlflow.db');"
        "print(mlflow.pyfunc.load_model('models:/old/1').predict(numpy.ones((4, 3, 8, 8), 'float32')).shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "(4, 10)"


def test_its_jobs_are_resumed_only_if_they_have_an_identity(release, project, cli):
    done = cli(*SWEEP, "resume=true", "prune=0", "recovery=none", "runtime=eager", "precision=default")
    assert f"{0 if release == FIRST_RELEASE else 1} of 1 jobs are finished" in done.stderr
