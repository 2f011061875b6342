"""`make test-zoo`: a small model of each torchvision family, and of 20 of timm's, through every step."""

import pytest
import timm
import torch
import torchvision

from tests.support.conformance import refusals
from tests.support.jobs import settings_with

pytestmark = [pytest.mark.zoo, pytest.mark.filterwarnings("ignore")]
TORCHVISION = """alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet inception_v3 maxvit_t
mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d
shufflenet_v2_x0_5 squeezenet1_1 swin_t swin_v2_t vgg11_bn vit_b_32 wide_resnet50_2"""
TIMM = """test_byobnet test_nfnet convnextv2_atto deit_tiny_distilled_patch16_224 dla34 edgenext_xx_small
efficientvit_b0 fastvit_t8 ghostnet_050 gmixer_12_224 lcnet_035 levit_128s mobilenetv4_conv_small
mobileone_s0 mobilevit_xxs poolformer_s12 pvt_v2_b0 repvgg_a0 resnest14d tinynet_e"""
SIDES = {
    "inception_v3": 80,
    "maxvit_t": 224,
    "vit_b_32": 224,
    "deit_tiny_distilled_patch16_224": 224,
    "gmixer_12_224": 224,
    "levit_128s": 224,
}
TRUE_CAUSES = ("compute their weights anew on each call", "This model fails at")


@pytest.mark.parametrize("name", [*TORCHVISION.split(), *(f"timm/{name}" for name in TIMM.split())])
def test_a_family(name, tmp_path):
    bare = name.removeprefix("timm/")
    shape = (3, *[SIDES.get(bare, 64)] * 2)
    torch.manual_seed(0)
    plain = timm.create_model(bare) if bare != name else torchvision.models.get_model(name)
    with torch.no_grad():  # so that the outputs are neither zero nor vanishing, as an untrained model's can be
        for parameter in (p for p in plain.parameters() if p.ndim > 1 and not p.any()):
            parameter.normal_(std=0.02)
        for norm in (m for m in plain.modules() if isinstance(m, torch.nn.BatchNorm2d | torch.nn.BatchNorm1d)):
            norm.momentum = 1.0
        for module in plain.modules():
            module.training = isinstance(module, torch.nn.BatchNorm2d | torch.nn.BatchNorm1d)
        plain(torch.randn(16, *shape))
    torch.save(plain.eval().state_dict(), tmp_path / "weights.pt")
    settings = settings_with(
        model=name, weights=str(tmp_path / "weights.pt"), input_shape=shape, cache_folder=str(tmp_path)
    )
    found = refusals(
        settings, plain, tmp_path, ("eager", "prune", "sparse", "onnxruntime", "openvino"), ["onnxruntime"]
    )
    print(name, found)
    assert all(any(cause in reason for cause in TRUE_CAUSES) for reason in found.values()), found
