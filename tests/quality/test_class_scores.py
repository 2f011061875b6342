"""Scores are found wherever a classifier keeps them. Each model here is right about every image."""

from pathlib import Path

import pytest
from PIL import Image

from pipeline.core.settings.sections import DataSettings
from tests.support.jobs import measured, settings_with

NETS = """
from dataclasses import dataclass
import torch
from torchvision.transforms.functional import to_tensor as transform


@dataclass
class Answer:
    features: torch.Tensor
    logits: torch.Tensor


class Net(torch.nn.Module):
    input_shape = (3, 2, 2)

    def __init__(self, form, classes):
        super().__init__()
        self.form, self.classes = form, classes

    def forward(self, x):
        level = (255 * x[:, :1, 0, 0] / 10).round()
        scores, features, logit = -(level - torch.arange(self.classes)).abs(), x.flatten(1)[:, :7], 2 * level - 1
        as_text = sorted(range(self.classes), key=str)
        return {
            "boxed": Answer(features, scores),
            "features_first": (features, scores),
            "batch_last": scores.T,
            "squeezed": scores.squeeze(),
            "logit": logit,
            "probability": logit.sigmoid()[:, 0],
            "trained_by_image_folder": scores[:, as_text],
        }[self.form]


def steps(predict):
    return dict(zip(("classes", "samples"), predict(torch.rand(11, 3, 2, 2)).shape))
"""


def job(folder, form, classes, batch_size=4, **data):
    Path("nets.py").write_text(NETS)
    for label in range(classes):
        Path(f"eval/{label}").mkdir(parents=True)
        for index in range(3):
            Image.new("RGB", (2, 2), (10 * label, index, 0)).save(f"eval/{label}/{index}.png")
    data = DataSettings(**(data or {"eval": "eval", "transform": "nets.py:transform"}))
    arguments = {"form": form, "classes": classes}
    return measured(
        settings_with(
            model="nets.py:Net", model_args=arguments, data=data, batch_size=batch_size, start_folder=str(folder)
        )
    )


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("form", ["boxed", "features_first", "batch_last", "squeezed", "logit", "probability"])
def test_scores_are_found(folder, form, batch_size):
    assert job(folder, form, 2 if form in ("logit", "probability") else 5, batch_size).figures["top1"] == 100


def test_numbered_folders_that_fit_two_orders_follow_the_one_that_the_model_has_learnt(folder):
    found = job(folder, "trained_by_image_folder", 12)
    assert found.figures["top1"] == 100
    assert found.facts["labels"] == "sorted order"


def test_predict_joins_batches_along_their_own_axis(folder):
    figures = job(folder, "batch_last", 4, evaluate="nets.py:steps").figures
    assert (figures["eval.classes"], figures["eval.samples"]) == (4, 11)
