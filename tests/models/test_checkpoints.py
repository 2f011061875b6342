import argparse
import copy
import hashlib
import os
from collections import OrderedDict

import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import prune

from pipeline.errors import UserError
from pipeline.models.build import build_model
from pipeline.models.checkpoint import read_checkpoint
from pipeline.models.state import load_state
from pipeline.project import Project
from pipeline.settings.sections import ModelSettings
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
    load_state(model, read_checkpoint(path, trusted=False), path.name)
    return model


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
        (small_net().state_dict() | {"extra": torch.zeros(1)}, "no use for extra"),
        (small_net(classes=7).state_dict(), r"\+model_args.num_classes=7"),
        ({"teacher": small_net().state_dict(), "student": small_net().state_dict()}, "teacher, student"),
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
        build_model(ModelSettings("resnet18", weights=str(tmp_path / "a.pt")), Project())
    built, source = build_model(
        ModelSettings("resnet18", weights=str(tmp_path / "a.pt"), trust_checkpoint=True), Project()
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
