import socket
import sys
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from PIL import Image

from pipeline.core.errors import UserError
from pipeline.core.project import Project
from pipeline.data.image_preprocessing import preprocessor_for
from pipeline.stages.setup import setup
from tests.support.jobs import measured, settings_with

EXAMPLES = Path(__file__).parents[2] / "examples"
MIXED = """
import torch
from parts import WIDTH

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = torch.nn.Embedding(10, WIDTH), torch.nn.Linear(WIDTH, 2)
    def forward(self, ids, scale):
        return {"a": (self.out(self.embed(ids) * scale), None)}

def as_tuple(n): return torch.randint(10, (n, 5)), torch.rand(n, 1, 1)
def as_dict(n): return dict(zip(["ids", "scale"], as_tuple(n)))
def fixed(n): return as_tuple(1)
"""


@pytest.fixture
def mixed(folder):
    (folder / "code.py").write_text(MIXED)  # the name of a standard module
    (folder / "parts.py").write_text("WIDTH = 4")
    return lambda maker: settings_with(
        model="code.py:Net", inputs=f"code.py:{maker}", start_folder=str(folder), prune=0.5, batch_size=3
    )


@pytest.mark.parametrize("maker", ["as_tuple", "as_dict"])
def test_a_model_file_with_siblings_and_mixed_inputs(mixed, maker):
    measurement = measured(mixed(maker))
    assert measurement.figures["parameters"] == 40 + 10
    assert measurement.stages[-1].sparsity == 0.5
    assert "parts" not in sys.modules


def test_inputs_that_ignore_the_batch_size_are_refused(mixed):
    with pytest.raises(UserError, match="use the batch size"):
        measured(mixed("fixed"))


@pytest.mark.parametrize(
    ("changes", "shape"),
    [
        ({"model": "efficientnet_b1"}, (3, 240, 240)),
        ({"model": "timm/test_vit"}, (3, 160, 160)),
        ({"model": "torchvision.models:squeezenet1_1"}, (3, 224, 224)),
        ({"model": "lraspp_mobilenet_v3_large", "input_shape": (3, 64, 64)}, (3, 64, 64)),
    ],
)
def test_each_form_of_model_runs_on_its_own_input_shape(changes, shape):
    workload = setup(None, settings_with(**changes))
    assert workload.inputs.shape[1:] == shape
    assert workload.bind()() is not None


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"model": "timm/resnet81"}, "timm/resnet18"),
        ({"model": "nowhere.py:build"}, "there is no file"),
        ({"model": "no_such_package.nets:build"}, "no module no_such_package"),
        ({"model": "torchvision.models:resnet81"}, "Did you mean resnet18"),
        ({"weights": "IMAGENET1K_V9"}, "IMAGENET1K_V1"),
        ({"model_args": {"klasses": 3}}, "klasses"),
        ({"model": "torchvision.models:resnet18", "weights": "pretrained"}, "your own builder"),
    ],
)
def test_a_wrong_model_or_weights_gets_advice(changes, advice):
    with pytest.raises(UserError, match=advice):
        setup(None, settings_with(**changes))


def test_a_failed_download_says_so(monkeypatch, tmp_path):
    with socket.socket() as deaf:  # bound and not listening, so it refuses
        deaf.bind(("127.0.0.1", 0))
        weights = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.value
        monkeypatch.setattr(weights, "url", f"http://127.0.0.1:{deaf.getsockname()[1]}/resnet18.pth")
        monkeypatch.setenv("TORCH_HOME", str(tmp_path))
        with pytest.raises(UserError, match="could not be downloaded"):
            setup(None, settings_with(weights="pretrained"))


def noise_image():
    pixels = torch.randint(256, (300, 411, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return Image.fromarray(pixels.numpy())


def preprocessed(workload):
    return preprocessor_for(workload.source, tuple(workload.inputs.shape[1:]), None, Project()).apply(noise_image())


def test_named_torchvision_weights_bring_their_preprocessing(monkeypatch):
    weights = torchvision.models.MobileNet_V3_Large_Weights.IMAGENET1K_V2
    state = torchvision.models.mobilenet_v3_large().state_dict()
    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", lambda url, **_: {weights.url: state}[url])
    settings = settings_with(model="mobilenet_v3_large", weights="imagenet1k_v2")
    ours = preprocessed(setup(None, settings))
    assert torch.allclose(ours, weights.transforms()(noise_image()))


def test_real_timm_weights_and_preprocessing_are_timms_own():
    settings = settings_with(model="timm/resnet18.a1_in1k", weights="pretrained")
    workload, theirs = setup(None, settings), timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    ours = preprocessed(workload)
    assert torch.allclose(workload.model(ours[None]), theirs(transform(noise_image())[None]), atol=1e-4)


def test_the_distilbert_example():
    file = EXAMPLES / "distilbert.py"
    measurement = measured(settings_with(model=f"{file}:build", inputs=f"{file}:inputs"))
    assert measurement.figures["parameters"] == 66_955_010
    assert "non_finite_outputs" not in [finding.name for finding in measurement.findings]
