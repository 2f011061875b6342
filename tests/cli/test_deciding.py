"""From a real sweep to a model that runs without this package; and the gate."""

import json
import subprocess
import sys

import pytest

from tests.support.commands import SMALL, UNTRACKED, results_in, unwrapped

SCORE = """
import sys
from pathlib import Path
sys.modules["pipeline"] = None
import numpy as np
from PIL import Image
from load import load_for_arrays

predict, files = load_for_arrays(), sorted(Path(sys.argv[1]).glob("*/*.png"))
right = 0
for start in range(0, len(files), 4):
    batch = np.stack([np.array(Image.open(file), np.float32)[None] / 255 for file in files[start : start + 4]])
    right += (predict(batch).argmax(1) == [int(file.parent.name) for file in files[start : start + 4]]).sum()
print(100 * right / len(files))
"""


@pytest.mark.parametrize(
    "choice",
    [
        "prune=0.3 prune_method=channels recovery=batchnorm channels_last=true",
        "runtime=sparse prune=0.5",
        "runtime=onnxruntime precision=int8",
    ],
)
def test_an_exported_model_scores_as_was_measured(cli, folder, store, digits, choice):
    assert cli(*digits.arguments, "batch_size=4", *choice.split()).returncode == 0
    best = json.loads(cli("recommend", "--json", "--max-drop", "none").stdout)["machines"][0]["best"]
    done = cli("export", best["run_id"], "--output", "out", "--json")
    assert done.returncode == 0, done.stderr
    score = subprocess.check_output([sys.executable, "-c", SCORE, digits.folder / "eval"], cwd="out", text=True)
    assert float(score) == pytest.approx(json.loads((folder / "out/manifest.json").read_text())["figures"]["top1"])
    assert "is there already" in cli("export", best["run_id"], "--output", "out").stderr


def test_confirming_and_registering(cli, folder, store, digits):
    (folder / "net.pt").write_bytes((digits.folder / "net.pt").read_bytes())
    assert cli("-m", *digits.model, "weights=net.pt", "batch_size=1,16").returncode == 0
    (summary,) = store.search({"kind": "summary"})
    assert {"report.html", "results.csv"} <= {file.path for file in store.client.list_artifacts(summary.info.run_id)}

    done = cli("recommend", "--max-latency-ms", "5000", "--percentile", "99", "--confirm", "--json")
    advice = json.loads(done.stdout)["machines"][0]
    assert done.returncode == 0 and advice["confirmed"] and "latency_percentile_ms" in advice["best"]
    (sweep,) = folder.glob("multirun/*")
    assert (
        json.loads((sweep / "decision.json").read_text())["race_ids"]
        and "timed again side by side, for" in (sweep / "report.md").read_text()
    )

    assert "models:/digits/1" in cli("export", "batch_size=1", "--register", "digits").stdout
    script = (
        "import mlflow, numpy; mlflow.set_tracking_uri('sqlite:///mlflow.db');"
        "print(mlflow.pyfunc.load_model('models:/digits/1').predict(numpy.ones((1, 1, 8, 8), 'float32')).shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "(1, 10)"

    import torch

    torch.save({key: 2 * value for key, value in torch.load("net.pt").items()}, "net.pt")
    assert "no longer the one that was measured" in cli("export", "batch_size=16").stderr
    assert len(list((folder / "exports").iterdir())) == 1


NET = """
import time, torch
import pace

class Net(torch.nn.Linear):
    input_shape = (4,)
    def __init__(self):
        super().__init__(4, 2)
    def forward(self, x):
        time.sleep(pace.seconds())
        return super().forward(x)
"""
ERRATIC = "next(PACES)\nimport itertools\nPACES = itertools.cycle([0.0002, 0.02])"


@pytest.mark.parametrize(
    ("pace", "code", "words"), [("0.0005", 0, "gate passes"), ("0.03", 3, "gate fails"), (ERRATIC, 4, "cannot tell")]
)
def test_the_gate_times_two_versions_of_one_module(cli, folder, pace, code, words):
    for name, seconds in (("main", "0.005"), ("branch", pace)):
        (folder / name).mkdir()
        (folder / name / "net.py").write_text(NET)
        (folder / name / "pace.py").write_text(f"def seconds():\n    return {seconds}\n")
    done = cli(*SMALL, UNTRACKED, "batch_size=1", "model=branch/net.py:Net", "baseline.model=main/net.py:Net")
    assert done.returncode == code and words in unwrapped(done.stdout)
    assert words in next(folder.glob("outputs/*/report.md")).read_text()
    if code == 4:  # it measured on before giving up
        assert len(results_in(folder)[0].final.turns_ms) > 10


def test_a_wrong_baseline_is_refused_before_any_job(cli):
    done = cli(UNTRACKED, "baseline.model=resnet81")
    assert done.returncode == 2 and "The baseline" in done.stderr


OWN_SCORES = """
from pathlib import Path
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

def score(predict, path):
    files = sorted(Path(path).glob("*/*.png"))
    outputs = predict(torch.stack([to_tensor(Image.open(file)) for file in files]))
    labels = torch.tensor([int(file.parent.name) for file in files])
    return {"right": outputs.argmax(1) == labels, "loss": torch.nn.functional.cross_entropy(outputs, labels)}
"""


def test_an_own_metric_keeps_a_ruined_model_from_being_advised(cli, folder, store, digits):
    (folder / "mine.py").write_text(OWN_SCORES)
    own = (*digits.model, f"data.eval={digits.folder}/eval", "data.evaluate=mine.py:score", "batch_size=8")
    assert cli("-m", *own, "data.higher_is_better=[right]", "prune=0,0.9").returncode == 0
    dense, pruned = (result.figures for result in results_in(folder))
    assert 100 * dense["eval.right"] == pytest.approx(digits.top1, abs=0.01) and pruned["eval_samples.right"] == 300
    assert (
        pruned["eval_change_low.right"] < pruned["eval.right"] - dense["eval.right"] < pruned["eval_change_high.right"]
    )

    def reasons(*flags):
        others = json.loads(cli("recommend", "--json", *flags).stdout)["machines"][0]["others"]
        return "".join(other["reason"] for other in others if other["name"] == "prune=0.9")

    assert "right went from" in reasons() and "loss went from" in reasons()
    assert "right went from" in reasons("--max-drop", "right=0.05") and "loss" not in reasons(
        "--max-drop", "right=0.05"
    )
    assert "went from" not in reasons("--max-drop", "none") + reasons("--max-drop", "right=1.5")
    assert "Did you mean right?" in cli("recommend", "--max-drop", "rihgt=1").stderr
    assert "Did you mean right?" in cli(*own, "data.lower_is_better=[rihgt]").stdout
