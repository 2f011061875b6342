import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from pipeline.core.errors import Unsupported, UserError
from pipeline.models.layers import count_layers, sparse_size_bytes
from pipeline.stages.pruning import pruning
from tests.support.jobs import settings_with, small_net, workload_of


def pruned(model, method, share, shape=(3, 16, 16), **options):
    with torch.no_grad():
        return pruning(workload_of(model, shape), settings_with(prune=share, prune_method=method), **options)


def weights_of(model):
    return sum(p.numel() for name, p in model.named_parameters() if name.endswith("weight") and p.ndim > 1)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.floats(0.01, 0.95), st.sampled_from([1e-6, 1, 1e3]))
def test_global_reaches_the_share_and_empties_no_layer(share, scale):
    model = small_net()
    model[0].weight.data *= scale
    layers = count_layers(pruned(model, "global", share).model)
    assert sum(layer.zeros for layer in layers) == round(share * weights_of(model))
    assert all(layer.zeros < layer.weights for layer in layers)


def test_global_uses_one_threshold():
    model = nn.Sequential(nn.Linear(10, 10), nn.Linear(10, 10))
    model[0].weight.data, model[1].weight.data = (
        torch.arange(1.0, 101).view(10, 10),
        torch.arange(41.5, 141).view(10, 10),
    )
    assert [layer.zeros for layer in count_layers(pruned(model, "global", 0.3, (10,)).model)] == [50, 10]


def test_two_of_four_keeps_the_larger_two_and_says_which_layers_qualify():
    model = small_net()
    model[7].weight.data[0, :4] = torch.tensor([1.0, -4, 3, 2])
    result = pruned(model, "2of4", 0.5)
    assert result.model[7].weight[0, :4].tolist() == [0, -4, 3, 0]
    assert ((result.model[3].weight.view(32, 4, 4, 3, 3) != 0).sum(dim=2) == 2).all()
    assert result.facts["pruning.2of4_layers"] == "3.weight,7.weight"
    assert "left dense: 0.weight" in result.notes[0]


@pytest.mark.parametrize("method", ["magnitude", "global", "2of4", "channels"])
def test_an_excluded_layer_is_left_as_it_was(method):
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(5)))
    result = pruned(model, method, 0.5, (32,), exclude=["0"]).model
    assert torch.equal(result[0].weight, model[0].weight)
    assert sum(layer.weights - layer.zeros for layer in count_layers(result)[1:]) <= 4 * 32 * 32 / 2


def test_a_pattern_that_matches_nothing_is_refused():
    with pytest.raises(UserError, match="matches no layer"):
        pruned(small_net(), "magnitude", 0.5, exclude=["layer9*"])


def small_vit():
    return torchvision.models.VisionTransformer(
        64, 16, num_layers=2, num_heads=3, hidden_dim=192, mlp_dim=768, num_classes=10
    )


def timm_vit():
    import timm

    return timm.create_model("vit_tiny_patch16_224", img_size=64, depth=2, num_classes=10)


@pytest.mark.parametrize(
    "build",
    [
        *(
            getattr(torchvision.models, name)
            for name in ("resnet18", "mobilenet_v3_large", "efficientnet_b0", "convnext_tiny")
        ),
        small_vit,
        timm_vit,
    ],
)
def test_channels_are_really_removed_and_the_output_keeps_its_shape(build):
    model = build()
    result = pruned(model, "channels", 0.6, (3, 64, 64))
    assert 1 - weights_of(result.model) / weights_of(model) == pytest.approx(0.6, abs=0.03)
    assert result.bind()().shape == model(result.inputs).shape
    assert all(
        m.out_channels % 8 == 0 for m in result.model.modules() if isinstance(m, nn.Conv2d) and m.kernel_size != (1, 1)
    )


def test_channels_that_nothing_reads_go_first_and_change_no_output():
    model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 8))
    model[2].weight.data[:, 1::2] = 0
    result = pruned(model, "channels", 0.5, (8,))
    assert result.model[0].out_features == 16
    assert torch.allclose(result.bind()(), model(result.inputs), atol=1e-6)


def test_a_model_with_a_fixed_width_is_skipped_with_the_reason():
    class Fixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(8, 32), nn.Linear(32, 2)

        def forward(self, x):
            return self.second(self.first(x).view(1, 32))

    with pytest.raises(Unsupported, match="does not run once channels are removed"):
        pruned(Fixed(), "channels", 0.5, (8,))


def test_the_sparse_size_is_that_of_csr():
    model = pruned(nn.Linear(100, 50, bias=False), "magnitude", 0.9, (100,)).model
    csr = model.weight.to_sparse_csr()
    assert sparse_size_bytes(model) == 4 * (len(csr.values()) + len(csr.col_indices()) + len(csr.crow_indices()))
