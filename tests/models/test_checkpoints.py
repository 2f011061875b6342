import argparse
import copy
import hashlib
import json
import os
from collections import OrderedDict

import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import prune

from pipeline.core.errors import UserError
from pipeline.core.project import Project
from pipeline.core.settings.groups import ModelKeys
from pipeline.models.build import build_model
from pipeline.models.checkpoint import checkpoint_files, read_checkpoint
from pipeline.models.state import choose, load_state
from pipeline.workload.model_info import TaskTraits
from tests.support import awkward
from tests.support.commands import TINY_RESNET, UNTRACKED, results_in
from tests.support.jobs import settings_with, small_net


def trained():
    model = small_net()
    for parameter in model.parameters():
        parameter.data = torch.randn_like(parameter).half().float()
    return model


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def loaded(path, model=None):
    model = model or small_net()
    notes_on_loading(path, model)
    return model


def notes_on_loading(path, model, key=None):
    chosen = choose(read_checkpoint(checkpoint_files(path), trusted=False), model, key, path.name)
    return " ".join(load_state(model, chosen, path.name))


SHAPES = {
    "plain": lambda state: state,
    "stacked prefixes": lambda state: prefixed("module._orig_mod.model.", state),
    "state_dict": lambda state: {"state_dict": prefixed("model.", state), "epoch": 3},
    "training": lambda state: {"model": state, "args": argparse.Namespace(lr=0.1), "optimizer": {"state": {}}},
    "half": lambda state: {k: v.half() if v.is_floating_point() else v for k, v in state.items()},
}


@pytest.mark.parametrize("shape", [*SHAPES, "safetensors", "gpu"])
def test_a_checkpoint_loads_in_any_of_its_usual_shapes(tmp_path, monkeypatch, shape):
    state, path = trained().state_dict(), tmp_path / "checkpoint"
    if shape == "gpu":
        monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    if shape == "safetensors":
        save_file(state, path)
    else:
        torch.save(SHAPES.get(shape, dict)(state), path)
    assert all(torch.equal(value, state[key]) for key, value in loaded(path).state_dict().items())


def same(model, state):
    return all(torch.equal(value, state[key]) for key, value in model.state_dict().items())


@pytest.mark.parametrize(
    ("together", "key"),
    [
        (lambda raw, ema: {"state_dict_ema": ema, "state_dict": raw}, "state_dict_ema"),
        (lambda raw, ema: {"state_dict": prefixed("ema.", ema) | prefixed("model.", raw)}, "ema"),
        (lambda raw, ema: {"model": raw, "ema": {"module": ema, "decay": 0.9}}, "ema.module"),
    ],
)
def test_of_several_sets_the_user_must_choose_one(tmp_path, together, key):
    raw, ema, model = trained().state_dict(), small_net().state_dict(), small_net()
    torch.save(together(raw, ema), path := tmp_path / "a.pt")
    with pytest.raises(UserError, match=f"several sets of weights.*{key}.*weights_key="):
        notes_on_loading(path, model)
    notes_on_loading(path, model, key)
    assert same(model, ema)
    with pytest.raises(UserError, match="no set of weights called emma"):
        notes_on_loading(path, model, "emma")


def test_sets_that_hold_the_same_weights_need_no_choice(tmp_path):
    state = trained().state_dict()
    torch.save({"model": state, "best": state}, tmp_path / "a.pt")
    assert same(loaded(tmp_path / "a.pt"), state)


@pytest.mark.parametrize(
    ("prefix", "spare"),
    [("model.", "loss_fn.pos_weight"), ("", "total_ops"), ("", "3.total_params"), ("", "aux.weight")],
)
def test_keys_beside_the_models_are_left_and_named(tmp_path, prefix, spare):
    state, model = trained().state_dict(), small_net()
    torch.save(prefixed(prefix, state) | {spare: torch.ones(1)}, tmp_path / "a.pt")
    assert spare in notes_on_loading(tmp_path / "a.pt", model) and same(model, state)


def test_a_deeper_models_checkpoint_is_not_taken_for_a_shallower_ones(tmp_path):
    torch.save(torchvision.models.resnet34().state_dict(), tmp_path / "a.pt")
    with pytest.raises(UserError, match=r"no use for layer1\.2"):
        loaded(tmp_path / "a.pt", torchvision.models.resnet18())


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_what_torch_converts_on_loading_loads(tmp_path):
    old, given = awkward.hooked_norm(), torch.rand(1, 4, 12)
    torch.save(old.state_dict(), tmp_path / "a.pt")
    torch.testing.assert_close(loaded(tmp_path / "a.pt", awkward.parametrized_norm())(given), old(given))


@pytest.mark.parametrize("named", [".", "model.safetensors.index.json", "model-00002-of-00002.safetensors"])
def test_shards_load_from_their_folder_their_index_or_one_of_them(tmp_path, named):
    state = trained().state_dict()
    files = {key: f"model-0000{1 + n % 2}-of-00002.safetensors" for n, key in enumerate(state)}
    for name in set(files.values()):
        save_file({key: value for key, value in state.items() if files[key] == name}, tmp_path / name)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    assert same(loaded(tmp_path / named), state)
    (tmp_path / "model-00001-of-00002.safetensors").unlink()
    with pytest.raises(UserError, match="Copy every shard"):
        loaded(tmp_path / named)


def test_torchs_pruning_masks_are_applied(tmp_path):
    model = trained()
    prune.l1_unstructured(model[3], "weight", 0.5)
    torch.save(model.state_dict(), tmp_path / "a.pt")
    assert torch.equal(loaded(tmp_path / "a.pt")[3].weight, model[3].weight)


def test_a_real_child_named_module_is_kept(tmp_path):
    model = nn.Sequential(OrderedDict(module=trained()))
    torch.save(prefixed("module.", model.state_dict()), tmp_path / "a.pt")
    fresh = loaded(tmp_path / "a.pt", nn.Sequential(OrderedDict(module=small_net())))
    assert torch.equal(fresh.module[0].weight, model.module[0].weight)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ({k: v for k, v in small_net().state_dict().items() if k != "3.bias"}, "lacks 3.bias"),
        (small_net().state_dict() | {"9.weight": torch.zeros(1)}, "no use for 9.weight"),
        (small_net(classes=7).state_dict(), r"\+model_args.num_classes=7"),
        ({"teacher": small_net().state_dict(), "student": trained().state_dict()}, "teacher, student"),
        ({"epoch": 3}, "holds no weights"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, content, advice):
    torch.save(content, tmp_path / "a.pt")
    with pytest.raises(UserError, match=advice):
        loaded(tmp_path / "a.pt")


@pytest.mark.parametrize("keep", [0, 100, 5000])
def test_a_cut_off_file_is_refused(tmp_path, keep):
    torch.save(small_net().state_dict(), path := tmp_path / "a.pt")
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(UserError, match="cut off"):
        loaded(path)


def test_pickled_code_is_named_and_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": small_net().state_dict(), "extra": Payload()}, tmp_path / "a.pt")
    with pytest.raises(UserError, match=r"mkdir.*trust_checkpoint=true"):
        loaded(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


def test_a_whole_model_loads_only_when_trusted(tmp_path):
    torch.save(model := trained(), tmp_path / "a.pt")
    with pytest.raises(UserError, match="trust_checkpoint=true"):
        build_model(ModelKeys(model="resnet18", weights=str(tmp_path / "a.pt")), Project(), lambda _: TaskTraits())
    built, source = build_model(
        ModelKeys(model="resnet18", weights=str(tmp_path / "a.pt"), trust_checkpoint=True),
        Project(),
        lambda _: TaskTraits(),
    )
    assert torch.equal(built[0].weight, copy.deepcopy(model)[0].weight)
    assert source.preprocessing is None  # what is known of resnet18 does not hold for it


def test_an_awkward_path_works_and_the_hash_is_logged(cli, folder, monkeypatch):
    path = folder / "mon modèle (v2), epoch=3-step=100.ckpt"
    torch.save(torchvision.models.squeezenet1_1(num_classes=3).state_dict(), path)
    monkeypatch.setenv("HOME", str(folder))
    arguments = ("model=squeezenet1_1", f"weights={path.name}", "batch_size=1", UNTRACKED, *TINY_RESNET)
    refused = cli(*arguments)
    assert refused.returncode == 2 and "+model_args.num_classes=3" in refused.stderr
    assert cli(*arguments, "+model_args.num_classes=3").returncode == 0
    assert results_in(folder)[0].facts["checkpoint_sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert settings_with().path(f"~/{path.name}") == path
