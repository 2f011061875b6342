"""The example plug-in, really installed; and plug-ins that are broken in the ways that real ones are."""

import json
import os
import random
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from scipy.stats import pearsonr
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from pipeline.core import entry_points
from pipeline.core.errors import UserError
from tests.support.commands import SMALL, UNTRACKED, faulty, results_in, run, unwrapped
from tests.support.tiny_hf import WORDS

EXAMPLE = Path(__file__).parents[1] / "examples/plugin"
BROKEN = """
from pipeline.plugins import Runtime, Engine

class Raises(Runtime):
    def build(self, workload, target, calibration, cache):
        raise KeyError("no such layer")

class InPlace(Runtime):
    def build(self, workload, target, calibration, cache):
        workload.model.weight.data.zero_()
        return workload

class Halving(Engine):
    identity = "halving"
    def __init__(self, model): self.model = model
    def session(self): return lambda inputs: lambda: self.model(inputs) / 2
    def export(self, workload, folder): raise NotImplementedError

class Wrong(Runtime):
    def build(self, workload, target, calibration, cache):
        return workload.replace(engine=Halving(workload.model))

class Unrelated:
    pass
"""


def install(site, name, group, **points):
    (info := site / f"{name}-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in points.items()))


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    root = tmp_path_factory.mktemp("example")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-build-isolation",
        "--no-index",
        "--target",
        root / "site",
    ]
    subprocess.run([*pip, shutil.copytree(EXAMPLE, root / "source")], check=True)
    return root / "site"


def test_the_example_task_is_scored_limited_and_decoded_in_its_export(folder, store, tiny, installed, cli, monkeypatch):
    model = tiny("pairs")
    texts = [" ".join(random.Random(n).choices(WORDS, k=6)) for n in range(60)]
    logits = (
        AutoModelForSequenceClassification.from_pretrained(model)(
            **AutoTokenizer.from_pretrained(model)(texts, padding=True, return_tensors="pt")
        )
        .logits[:, 0]
        .detach()
    )
    labels = (logits + logits.std() * torch.randn(60, generator=torch.Generator().manual_seed(0))).tolist()
    (folder / "eval.csv").write_text("text,score\n" + "".join(f"{t},{s}\n" for t, s in zip(texts, labels, strict=True)))
    with monkeypatch.context() as patch:
        patch.syspath_prepend(installed)
        done = cli(f"model=hf/{model}", "task=example", "data.eval=eval.csv", "prune=0.3", *SMALL)
    assert done.returncode == 0, done.stdout + done.stderr
    figures = results_in(folder)[0].figures
    assert figures["reference.pearson"] == pytest.approx(100 * pearsonr(labels, logits).statistic, abs=0.01)
    assert (
        figures["pearson_drop_low"] < figures["quality_drop"] == figures["pearson_drop"] < figures["pearson_drop_high"]
    )

    # The results declare their metrics, so these commands need no plug-in.
    assert "Pearson" in cli("recommend", "--max-drop", "pearson=100").stdout
    assert "Did you mean pearson?" in cli("recommend", "--max-drop", "persaon=1").stderr

    monkeypatch.syspath_prepend(installed)
    done = cli("export", store.search({"kind": "job"})[0].info.run_id, "--output", "out")
    assert done.returncode == 0, done.stderr
    answers = runpy.run_path("out/load.py")["load"](raw=True)(texts)
    assert 100 * pearsonr(labels, answers).statistic == pytest.approx(figures["pearson"], abs=0.01)


def test_the_example_is_verified_cached_resumed_and_exported(folder, store, digits, installed, cli, monkeypatch):
    site = shutil.copytree(installed, folder / "site")
    monkeypatch.syspath_prepend(site)
    sweep = ("-m", *digits.arguments, "batch_size=4", "runtime=example", "prune_method=example", "prune=0,0.5")
    done = cli(*sweep, "repeat=0,1")
    assert done.returncode == 0, done.stdout + done.stderr
    dense, _, pruned, _ = results_in(folder)
    assert dense.figures["top1"] == pytest.approx(digits.top1, abs=0.01)
    assert dense.figures["runtime.relative_error"] < 1e-4 and dense.versions["pipeline-example-plugin"] == "0.1.0"
    assert pruned.stages[-1].sparsity == pytest.approx(0.5, abs=0.01)
    assert len(list(folder.glob(".pipeline_cache/example/*/folded.pt2"))) == 2

    assert "2 of 2 jobs are finished" in cli(*sweep, "resume=true").stderr
    run_id = store.search({"result_id": dense.id})[0].info.run_id
    done = cli("export", run_id, "--output", "out")
    assert done.returncode == 0, done.stderr
    assert "batch_norm" not in str(torch.export.load("out/folded.pt2").graph)
    assert json.loads(subprocess.check_output([sys.executable, "out/load.py"]))["relative_error"] < 1e-4

    with (site / "example_plugin/runtime.py").open("a") as source:
        source.write("# a new version\n")
    assert "0 of 1 jobs are finished" in cli(*sweep, "prune=0.5", "resume=true").stderr
    assert len(list(folder.glob(".pipeline_cache/example/*/folded.pt2"))) == 3
    assert "no longer the one that was measured" in cli("export", run_id).stderr


def test_a_broken_plug_in_costs_only_its_own_jobs(folder):
    (site := folder / "site").mkdir()
    (site / "broken.py").write_text(BROKEN)
    (site / "crashing.py").write_text("import ctypes; ctypes.string_at(0)")
    faults = {
        "missing": ("absent:Runtime", "runtime=missing, from the package mine, is broken (ModuleNotFoundError"),
        "unrelated": ("broken:Unrelated", "no subclass of pipeline.plugins.Runtime"),
        "raises": ("broken:Raises", "runtime=raises, from the package mine, is broken (KeyError"),
        "in_place": ("broken:InPlace", "changed the workload that it was given"),
        "wrong": ("broken:Wrong", "gives wrong answers"),
        "crashing": ("crashing:Runtime", "SIGSEGV"),
    }
    install(site, "mine", "pipeline.runtimes", eager="absent:Eager", **{k: point for k, (point, _) in faults.items()})
    runtimes = f"runtime={','.join(faults)},eager"
    done = run("-m", *faulty(), "batch_size=1", runtimes, UNTRACKED, env=os.environ | {"PYTHONPATH": str(site)})
    assert done.returncode == 1 and "Traceback" not in done.stdout + done.stderr
    assert [result.outcome for result in results_in(folder)] == ["failed"] * len(faults) + ["done"]
    assert [unwrapped(done.stdout + done.stderr).count(words) for _, words in faults.values()] == [1] * len(faults)


def test_names_are_found_without_importing_and_two_owners_of_one_are_refused(tmp_path, monkeypatch):
    install(tmp_path, "one", "pipeline.pruning", mine="absent:Method", shared="a:B")
    install(tmp_path, "two", "pipeline.pruning", shared="c:D")
    install(tmp_path, "damaged", "pipeline.pruning")
    (tmp_path / "damaged-1.0.dist-info/entry_points.txt").write_text("[pipeline.pruning]\nno equals sign\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert entry_points.find("prune_method", "mine").package == "one"
    with pytest.raises(UserError, match="each offer prune_method=shared"):
        entry_points.find("prune_method", "shared")
    with pytest.raises(UserError, match="Did you mean mine"):
        entry_points.find("prune_method", "mien")
