import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from pipeline.models.layers import count_layers, prunable_weights, sparsity
from pipeline.pruning.methods.magnitude import zero_smallest
from pipeline.stages.pruning import pruning
from tests.support.jobs import settings_with, small_net, workload_of


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(-6, 6).filter(bool), min_size=1, max_size=80), st.floats(0, 0.999))
def test_exactly_the_smallest_share_is_zeroed_even_among_ties(values, share):
    weight = torch.tensor(values, dtype=torch.float32)
    zero_smallest(weight, share)
    assert sorted(map(abs, weight[weight != 0].tolist())) == sorted(map(abs, values))[round(share * len(values)) :]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_hundred_equal_weights_lose_sixty(dtype):
    weight = torch.ones(10, 10, dtype=dtype)
    zero_smallest(weight, 0.6)
    assert int((weight == 0).sum()) == 60


def test_a_model_that_is_sparser_already_reports_that():
    model = nn.Linear(10, 10)
    model.weight.data[:8] = 0
    assert sparsity(count_layers(pruning(workload_of(model, (10,)), settings_with(prune=0.6)).model)) == 0.8


def test_attention_weights_count_and_shared_weights_count_once():
    shared = nn.Linear(8, 8)
    tied = nn.Linear(8, 8)
    tied.weight = shared.weight
    model = nn.ModuleDict({"attn": nn.MultiheadAttention(8, 2), "a": shared, "b": tied, "norm": nn.LayerNorm(8)})
    assert list(prunable_weights(model)) == ["attn.in_proj_weight", "attn.out_proj.weight", "a.weight"]


def test_pruning_is_permanent_and_on_a_copy_whatever_the_layout():
    dense = workload_of(small_net().to(memory_format=torch.channels_last))
    before = copy.deepcopy(dense.model.state_dict())
    pruned = pruning(dense, settings_with(prune=0.5)).model
    assert all(torch.equal(before[name], value) for name, value in dense.model.state_dict().items())
    assert list(pruned.state_dict()) == list(before)
    assert [layer.zeros / layer.weights for layer in count_layers(pruned)] == [0.5] * 3
    kept = pruned[3].weight != 0
    assert before["3.weight"][kept].abs().min() >= before["3.weight"][~kept].abs().max()
