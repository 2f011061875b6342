import pytest
import torch
from PIL import Image

from pipeline.core.settings.sections import DataSettings
from pipeline.runtimes.damage import damage
from pipeline.tasks.common.predictions import Predictor
from pipeline.worker.steps.chain import final_workload
from tests.support.jobs import settings_with

NETS = """
import torch
from torch import nn
from torchvision.transforms.functional import to_tensor as transform


class Detector(nn.Module):
    input_shape = (3, 8, 8)

    def __init__(self):
        super().__init__()
        self.body, self.box, self.score = nn.Conv2d(3, 16, 3), nn.Conv2d(16, 4, 1), nn.Conv2d(16, 3, 1)

    def forward(self, x):
        x = self.body(x).relu()
        return torch.cat([640 * self.box(x).sigmoid(), self.score(x).sigmoid()], 1).flatten(2)


class Regressor(Detector):
    def forward(self, x):
        return self.score(self.body(x).relu().mean(dim=(2, 3), keepdim=True))[:, :1, 0, 0]
"""


def boxes_and_scores(seed):
    values = torch.rand(16, 7, 20, generator=torch.Generator().manual_seed(seed))
    return values * torch.tensor([640] * 4 + [1] * 3)[:, None]


HARMS = {
    "constant": lambda wanted: wanted.mean(dim=0).expand_as(wanted),
    "clipped": lambda wanted: wanted.clamp(max=400),
    "scores zeroed": lambda wanted: wanted * torch.tensor([1] * 4 + [0] * 3)[:, None],
    "one score clipped": lambda wanted: torch.cat([wanted[:, :6], wanted[:, 6:].clamp(min=0.5)], dim=1),
    "another sample's scores": lambda wanted: torch.cat([wanted[:, :4], wanted[:, 4:].roll(1, 0)], dim=1),
}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("harm", HARMS)
def test_damage_shows_and_rounding_does_not(harm, seed):
    wanted = boxes_and_scores(seed)
    assert damage(HARMS[harm](wanted), wanted, 0, is_real=True)
    assert damage(wanted.bfloat16().float(), wanted, 2**-7, is_real=True) is None
    assert damage(wanted * (1 + 0.03 * torch.randn_like(wanted)), wanted, 0, is_real=True) is None


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("name", ["Detector", "Regressor"])
def test_int8_keeps_small_scores_and_extreme_answers(folder, name, runtime):
    (folder / "nets.py").write_text(NETS)
    (folder / "images").mkdir()
    colours = torch.randint(256, (48, 3), generator=torch.Generator().manual_seed(0))
    for index, colour in enumerate(colours.tolist()):
        Image.new("RGB", (8, 8), tuple(colour)).save(f"images/{index}.png")
    data = DataSettings(calibration="images", transform="nets.py:transform")
    settings = settings_with(
        model=f"nets.py:{name}", runtime=runtime, precision="int8", data=data, start_folder=str(folder)
    )
    images = (colours / 255)[:, :, None, None].expand(-1, -1, 8, 8)
    with torch.no_grad():
        workload = final_workload(settings)
        got, wanted = Predictor(workload)(images)[:, -1], workload.model(images)[:, -1]
    assert (got - wanted).abs().max() < 0.15 * (wanted.max() - wanted.min())
