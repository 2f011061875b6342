"""A figure is used again only for the very model and data that it was measured on."""

import json
import os
from pathlib import Path

import pytest
import torch
from PIL import Image

from pipeline.core.cache import Cache
from tests.support.commands import SMALL, UNTRACKED, results_in, unwrapped

NET = """
import json, os, sys
from pathlib import Path
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

sys.path.append(str(Path(__file__).parents[1] / "elsewhere"))


class Net(torch.nn.Module):
    input_shape = (3, 2, 2)

    def __init__(self):
        super().__init__()
        self.config = json.loads(Path("config.json").read_text())

    def forward(self, x, sign=1):
        import late, outside

        sign *= self.config["sign"] * late.SIGN * outside.SIGN * (os.stat("flag").st_size - 1)
        return sign * x.mean(dim=(2, 3))


def transform(image):
    return int(Path("transform.txt").read_text()) * to_tensor(image)


def inputs(size):
    return torch.rand(size, 3, 2, 2), int(Path("inputs.txt").read_text())


def evaluate(predict):
    images = torch.stack([to_tensor(Image.open(f)) for f in Path("eval/0").iterdir()])
    return {"top1": 100 * float((predict(images).argmax(dim=1) == 0).float().mean())}
"""
DATA = ("data.eval=eval", "data.transform=net.py:transform")
# Each turns a model that is always right into one that is always wrong.
EDITS = {
    "a file that the model reads": ("config.json", '{"sign": -1}', DATA),
    "a module imported inside forward": ("late.py", "SIGN = -1", DATA),
    "a module from another folder": ("../elsewhere/outside.py", "SIGN = -1", DATA),
    "a file that the transform reads": ("transform.txt", "-1", DATA),
    "an input that is no tensor": ("inputs.txt", "-1", (*DATA, "inputs=net.py:inputs")),
    "what no hash covers": (None, None, DATA),
    "the images under data.evaluate": ("eval/0/0.png", None, ("data.evaluate=net.py:evaluate",)),
}


@pytest.fixture
def project(folder, monkeypatch):
    files = {"net.py": NET, "config.json": '{"sign": 1}', "late.py": "SIGN = 1", "../elsewhere/outside.py": "SIGN = 1"}
    for name, text in (files | {"transform.txt": "1", "inputs.txt": "1", "flag": ".."}).items():
        (folder / "project" / name).parent.mkdir(exist_ok=True)
        (folder / "project" / name).write_text(text)
    monkeypatch.chdir(folder / "project")
    for index, colour in enumerate(("red", "lime", "blue")):
        Path(f"eval/{index}").mkdir(parents=True)
        Image.new("RGB", (2, 2), colour).save(f"eval/{index}/0.png")
    return folder / "project"


@pytest.mark.parametrize("edit", EDITS)
def test_no_score_outlives_an_edit(cli, project, edit):
    file, text, arguments = EDITS[edit]

    def scores():
        done = cli("-m", "model=net.py:Net", "batch_size=2", "resume=true", *SMALL, UNTRACKED, *arguments)
        assert done.returncode == 0, done.stderr
        return [result.figures.get("top1", result.figures.get("eval.top1")) for result in results_in(project)]

    assert scores() == scores() == [100]
    if text:
        Path(file).write_text(text)
    elif file:
        Image.new("RGB", (2, 2), "blue").save(file)
    else:  # nothing that is opened or imported changes
        os.truncate("flag", 0)
    assert scores() == [100, 0]


def test_a_changed_model_is_not_exported_under_the_old_figure(cli, project, store):
    assert cli("model=net.py:Net", "batch_size=2", *SMALL, *DATA).returncode == 0
    Path("config.json").write_text('{"sign": -1}')
    done = cli("export", results_in(project)[0].name, "--output", "shipped")
    assert done.returncode == 2 and "no longer the one that was measured" in unwrapped(done.stderr)
    assert not Path("shipped").exists()


def test_resume_heeds_the_environment_that_a_job_is_given(cli, project):
    for more in ((), (), ("+hydra.job.env_set.MODE=fast",)):
        assert cli("-m", "model=net.py:Net", "batch_size=2", "resume=true", *SMALL, UNTRACKED, *more).returncode == 0
    assert len(results_in(project)) == 2


def test_a_checkpoint_that_is_overwritten_during_a_sweep_fails_the_later_jobs(cli, folder):
    Path("net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    input_shape = (4,)\n"
        "    def __init__(self):\n"
        "        super().__init__(4, 2)\n"
        "    def forward(self, x):\n"
        "        if len(x) == 5:\n"
        "            torch.save({key: 0 * value for key, value in self.state_dict().items()}, 'net.pt')\n"
        "        return super().forward(x)\n"
    )
    torch.save(torch.nn.Linear(4, 2).state_dict(), "net.pt")
    assert cli("-m", "model=net.py:Net", "weights=net.pt", "batch_size=5,6", *SMALL, UNTRACKED).returncode == 1
    first, second = results_in(folder)
    assert first.outcome == "done" and "has changed since the sweep began" in second.reason


@pytest.mark.parametrize("harm", [lambda file: file.write_text("[1"), Path.unlink])
def test_a_damaged_cache_entry_is_made_again(tmp_path, harm):
    def fill(entry):
        (entry / "a.json").write_text("[1, 2]")

    harm(Cache(tmp_path).entry("kind", "key", fill) / "a.json")
    assert json.loads((Cache(tmp_path).entry("kind", "key", fill) / "a.json").read_text()) == [1, 2]
