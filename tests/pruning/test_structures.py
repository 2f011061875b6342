"""Feed-forward neurons and repeated blocks, on models of many make-ups."""

import copy

import pytest
import timm
import torch
import torchvision
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from pipeline.core.errors import Unsupported
from pipeline.models.layers import prunable_weights
from pipeline.pruning.methods.attention_heads import find_attention
from pipeline.pruning.methods.blocks import find_blocks
from pipeline.pruning.methods.feedforward_graph import find_feedforwards, keep_neurons
from pipeline.pruning.methods.neuron_order import neuron_orders
from pipeline.pruning.methods.removal_errors import refit_reader
from pipeline.pruning.methods.removal_plan import Part, plan_removal
from pipeline.stages.pruning import pruning
from pipeline.worker.steps.chain import final_workload
from pipeline.workload.tensors import bind_module, tensors_in
from tests.support.jobs import exported, measured, settings_in, settings_with, workload_of
from tests.support.tiny_hf import SIZES, is_positive, sentences, write_table

IDS = {"input_ids": torch.arange(12)[None]}
TEXT = {"vocab_size": 23, **SIZES}


class Odd(nn.Module):
    """Of its pairs of linear layers, only the gated one may be narrowed."""

    def __init__(self):
        super().__init__()
        for name in ("gate", "up", "normed", "leaks", "scaled", "twin"):
            setattr(self, name, nn.Linear(8, 32))
            setattr(self, f"after_{name}", nn.Linear(32, 8))
        self.norm, self.scale = nn.LayerNorm(32), nn.Parameter(torch.rand(32))
        self.after_twin.weight = self.after_gate.weight

    def forward(self, x):
        x = x + self.after_up(nn.functional.silu(self.gate(x)) * self.up(x) * 0.5)
        x = x + self.after_normed(self.norm(self.normed(x)))
        x = x + self.after_scaled(self.scaled(x) * self.scale) + self.after_twin(self.twin(x).relu())
        return self.after_leaks(hidden := self.leaks(x).relu()), hidden.sum()


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(3))

    def forward(self, x):
        return sum(head(x) for head in self.heads)


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 64, batch_first=True), 3)


def t5():
    return hf.T5EncoderModel(hf.T5Config(vocab_size=23, d_model=16, d_kv=8, d_ff=64, num_layers=2, num_heads=2))


# The model, its input, the ends of its readers' names, and its blocks.
MODELS = {
    "bert": (lambda: hf.BertModel(hf.BertConfig(**TEXT)), IDS, ["0.output.dense", "1.output.dense"], 2),
    "gpt2": (
        lambda: hf.GPT2Model(hf.GPT2Config(vocab_size=23, n_embd=16, n_layer=2, n_head=2, use_cache=False)),
        *(IDS, ["0.mlp.c_proj", "1.mlp.c_proj"], 2),
    ),
    "llama": (
        lambda: hf.LlamaModel(hf.LlamaConfig(**TEXT, use_cache=False)),
        IDS,
        ["0.mlp.down_proj", "1.mlp.down_proj"],
        2,
    ),
    "t5": (t5, IDS, ["wo", "wo"], 2),
    "timm": (lambda: timm.create_model("test_vit", depth=2), torch.rand(1, 3, 160, 160), ["0.mlp.fc2", "1.mlp.fc2"], 2),
    "torch": (encoder, torch.rand(1, 5, 16), ["0.linear2", "1.linear2", "2.linear2"], 2),  # it reads the first's fields
    "resnet": (torchvision.models.resnet18, torch.rand(1, 3, 32, 32), [], 5),
    "odd": (Odd, torch.rand(2, 8), ["after_up"], 0),
    "heads": (Heads, torch.rand(2, 8), [], 0),
}


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_structures_are_found_and_narrowing_is_the_same_as_zeroing(name):
    build, inputs, readers, blocks = MODELS[name]
    model = build().eval()
    parts = find_feedforwards(model, inputs)
    assert len(parts) == len(readers) and all(p.reader.endswith(end) for p, end in zip(parts, readers, strict=True))
    assert len(find_blocks(model, inputs)) == blocks
    narrowed = copy.deepcopy(model)
    for part in parts:
        keep_neurons(narrowed, part, torch.arange(0, part.width, 2))
        reader = model.get_submodule(part.reader)
        (reader.weight if isinstance(reader, nn.Linear) else reader.weight.T)[:, 1::2] = 0
    got, wanted = (tensors_in(bind_module(m, inputs)()) for m in (narrowed, model))
    torch.testing.assert_close(got, wanted, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_neurons_that_others_can_stand_in_for_go_first_and_are_not_missed():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, 30)).requires_grad_(False)
    model[0].weight[24:], model[0].bias[24:] = 2 * model[0].weight[:24], 2 * model[0].bias[:24]
    batches, fresh = [torch.randn(256, 64) for _ in range(8)], torch.randn(100, 64)
    wanted, order = model(fresh), neuron_orders(model, find_feedforwards(model, fresh), batches, float("inf"))["2"]
    assert sorted(order.order[:24] % 24) == list(range(24))
    refit_reader(model[2], order, 24)
    assert (model[2].weight == 0).all(dim=0).sum() == 24 and (model(fresh) - wanted).norm() < 0.03 * wanted.norm()


def neurons(name, cost=1.0, steep=1.0):
    return Part(name, 1000, cost, {gone: steep * gone**2 for gone in range(1, 100)}, 100)


def test_a_layer_that_takes_longer_or_hurts_less_loses_more():
    assert plan_removal([neurons("a", cost=3), neurons("b")], 800) == {"a": 60, "b": 20}
    assert plan_removal([neurons("a", steep=3), neurons("b")], 800) == {"a": 20, "b": 60}
    idle_block = Part("a", 1500, 2, {1: 1.0})
    assert plan_removal([idle_block, neurons("a.mlp"), neurons("b")], 1600) == {"a": 1, "b": 10}


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.floats(0.1, 9), st.floats(0.1, 9), st.floats(0, 1e4)), min_size=1, max_size=4),
    st.floats(0.02, 0.6),
)
def test_a_plan_reaches_its_share_and_counts_no_weight_twice(layers, share):
    parts = [neurons(f"{n}.mlp", cost, steep) for n, (cost, steep, _) in enumerate(layers)]
    parts += [Part(str(n), 1500, 1.5 * cost, {1: error}) for n, (cost, _, error) in enumerate(layers)]
    plan, wanted = plan_removal(parts, share * 1500 * len(layers)), share * 1500 * len(layers)
    assert not [name for name in plan if f"{name}.mlp" in plan]
    assert (
        wanted - 10 <= sum(10 * units if "mlp" in name else 1500 for name, units in plan.items()) <= 1.03 * wanted + 10
    )


def test_without_data_the_block_that_does_least_goes():
    model = torchvision.models.resnet18(num_classes=3)
    for block in (*model.layer1, model.layer2[1], model.layer3[1]):
        nn.init.constant_(block.bn2.weight, 5)
    nn.init.zeros_(model.layer4[1].bn2.weight)
    dense = workload_of(model, (3, 32, 32))
    pruned = pruning(dense, settings_with(prune=0.42, prune_method="layers"))
    assert pruned.facts["pruning.removed_layers"] == "layer4.1"
    torch.testing.assert_close(pruned.bind()(), dense.bind()())


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [
        ({"prune_method": "feedforward", "prune": 0.9}, {}, "takes 5.% of this model's weights, not 90%"),
        ({"prune_method": "layers", "prune": 0.3}, {"exclude": ["*.linear1"]}, "no repeated block that can go"),
    ],
)
def test_what_cannot_be_reached_is_skipped_with_the_reason(changes, options, words):
    with pytest.raises(Unsupported, match=words):
        pruning(workload_of(encoder(), (5, 16)), settings_with(**changes), **options)


@pytest.fixture
def reviews(tiny, tmp_path):
    write_table(tmp_path / "eval.tsv", ["text", "label"], [(text, is_positive(text)) for text in sentences(60)])
    write_table(tmp_path / "calibration.tsv", ["text"], [[text] for text in sentences(300, seed=1)])
    data = {"eval": "eval.tsv", "calibration": "calibration.tsv", "holdout": 40}
    return lambda name, **changes: settings_in(tmp_path, tiny(name), data, **changes)


@pytest.mark.parametrize(("method", "share"), [("feedforward", 0.3), ("layers", 0.5), ("magnitude", 0.5)])
def test_refitting_brings_the_outputs_nearer_on_samples_it_has_not_seen(reviews, method, share):
    bare, refitted = (
        measured(reviews("embedder", prune=share, prune_method=method, recovery=recovery)).figures
        for recovery in ("none", "refit")
    )
    assert refitted["holdout.loss"] < bare["holdout.loss"] and refitted["cosine"] > bare["cosine"]
    assert refitted["pruned_fraction"] == pytest.approx(share, abs=0.04) and refitted["holdout.samples"] == 40


def test_both_methods_distilled_and_quantised_reach_an_export(reviews, tmp_path):
    options = {"pruning": {"finetune": {"max_steps": 5}, "timed_in": "onnxruntime/int8/dynamic"}}
    pruned = {"prune": 0.6, "prune_method": "feedforward+layers", "recovery": "finetune", "options": options}
    job, _, names = exported(reviews("sentiment", runtime="onnxruntime", precision="int8", **pruned), tmp_path / "out")
    assert job.facts.keys() >= {"pruning.removed_layers", "pruning.feedforward_widths"}
    assert not [note for note in job.notes if "arithmetic" in note]
    right = names["load"](raw=True)(sentences(60)).argmax(axis=1) == list(map(is_positive, sentences(60)))
    assert 100 * right.mean() == pytest.approx(job.figures["top1"], abs=2)


def test_a_refitted_network_of_blocks_comes_back_from_the_cache(digits, tmp_path):
    small = {"model": "resnet18", "weights": None, "model_args": {"num_classes": 10}, "input_shape": (3, 32, 32)}
    asked = digits.settings(
        tmp_path, {"transform": "imagenet", "limit": 40}, prune=0.1, prune_method="layers", recovery="refit", **small
    )
    with torch.no_grad():
        first, second = final_workload(asked), final_workload(asked)
        assert (first.facts["recovery.reused"], second.facts["recovery.reused"]) == ("false", "true")
        assert torch.equal(first.bind()(), second.bind()()) and len(prunable_weights(second.model)) < 21


@pytest.mark.parametrize(
    "build",
    [
        lambda: hf.BertModel(hf.BertConfig(**TEXT)),
        lambda: hf.DistilBertModel(hf.DistilBertConfig(vocab_size=23, dim=32, n_layers=2, n_heads=2, hidden_dim=64)),
        lambda: hf.RobertaModel(hf.RobertaConfig(**TEXT)),
        lambda: timm.create_model("vit_tiny_patch16_224", img_size=32, embed_dim=32, depth=2, num_heads=2),
    ],
)
def test_removing_a_head_gives_the_answers_of_a_model_that_ignores_it(build):
    model = build().eval().requires_grad_(False)
    inputs = IDS if hasattr(model, "config") else torch.randn(1, 3, 32, 32)
    parts = find_attention(model, inputs)
    assert [(part.width, part.head_size) for part in parts] == [(32, 16)] * 2
    ignoring = copy.deepcopy(model)
    ignoring.get_submodule(parts[1].reader).weight[:, 16:] = 0
    before = sum(weight.numel() for weight in prunable_weights(model).values())
    keep_neurons(model, parts[1], torch.arange(16))
    assert before - sum(weight.numel() for weight in prunable_weights(model).values()) == 4 * 16 * 32
    torch.testing.assert_close(*(tensors_in(bind_module(one, inputs)())[0] for one in (model, ignoring)))


def test_the_head_that_nothing_reads_goes_first_and_the_model_exports(tiny, folder):
    model = hf.AutoModelForSequenceClassification.from_pretrained(tiny("pairs"))
    model.bert.encoder.layer[0].attention.output.dense.weight.data[:, :16] = 0
    for part in (model, hf.AutoTokenizer.from_pretrained(tiny("pairs"))):
        part.save_pretrained(folder / "idle_head")
    data = {"calibration": write_table("texts.tsv", ["text"], [[text] for text in sentences(64)])}
    pruned = {"prune": 0.11, "prune_method": "heads", "recovery": "refit", "runtime": "onnxruntime"}
    job, _, loader = exported(settings_in(folder, folder / "idle_head", data, **pruned), folder / "shipped")
    assert job.facts["pruning.heads"].endswith("layer.0.attention.output.dense=1/2")
    texts = sentences(4, seed=3)
    inputs = hf.AutoTokenizer.from_pretrained(tiny("pairs"))(texts, padding=True, return_tensors="pt")
    got = torch.as_tensor(loader["load"](raw=True)(texts))
    torch.testing.assert_close(got, model(**inputs).logits.detach(), atol=0.02, rtol=0)
