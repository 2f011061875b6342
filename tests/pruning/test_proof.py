import pytest
import torch
from torch import nn

from pipeline.stages.pruning import pruning
from tests.support import awkward
from tests.support.jobs import settings_with, workload_of

pytestmark = pytest.mark.filterwarnings("ignore")


def pruned(model, shape, share=0.6, **options):
    with torch.no_grad():
        workload = workload_of(model, shape)
        model(workload.inputs)
        return pruning(workload, settings_with(prune=share), **options)


@pytest.mark.parametrize("build", [awkward.hooked_norm, awkward.parametrized_norm, awkward.spectral, awkward.masked])
def test_the_weights_that_reach_the_kernel_have_the_zeros(build, monkeypatch):
    workload, shares, convolve = pruned(build(), (4, 12)), [], torch.nn.functional.conv1d

    def watched(inputs, weight, *more):
        shares.append(float((weight == 0).float().mean()))
        return convolve(inputs, weight, *more)

    monkeypatch.setattr(torch.nn.functional, "conv1d", watched)
    workload.model(workload.inputs)
    assert shares == pytest.approx([0.6, 0.6], abs=0.01)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_weights_are_pruned(kind):
    model = pruned(kind(10, 20, 2, bidirectional=True), (3, 10)).model
    shares = [float((weight == 0).float().mean()) for weight in model._flat_weights if weight.ndim == 2]
    assert shares == pytest.approx([0.6] * 8)


def test_a_model_that_is_mostly_left_alone_says_so():
    model = nn.Sequential(nn.LayerNorm((100, 4)), nn.Linear(4, 5))  # 20 of 825 parameters
    assert "applies to only 2.4% of this model's parameters" in " ".join(pruned(model, (100, 4)).notes)


def test_pruning_a_tied_output_layer_says_that_the_embedding_went_with_it():
    class Tied(awkward.Tied):
        def forward(self, x):
            return super().forward((x > 0).long(), 1.0, 0)

    assert "tied to the embedding embed" in " ".join(pruned(Tied(), (4,)).notes)
