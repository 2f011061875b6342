"""Moving a model to a device, and choosing int8's width by the CPU. The meta device stands in for a GPU."""

import pytest
import torch
from torch import nn

from pipeline.core.errors import Unsupported, UserError
from pipeline.measure.machine.gpu_room import check_room_on_gpu
from pipeline.runtimes import precision
from pipeline.stages import gpu_move
from tests.support.jobs import settings_with, workload_of


class PicksKernels(nn.Linear):
    """As a model of transformers does where the `kernels` package is installed."""

    use_kernels = True
    kernels_for = "cpu"

    def set_use_kernels(self, use_kernels):
        self.kernels_for = self.weight.device.type


def test_a_moved_model_has_the_devices_kernels_and_its_tied_weights(monkeypatch):
    model = nn.Sequential(PicksKernels(4, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    monkeypatch.setattr(gpu_move, "resolve_device", lambda name: torch.device("meta"))
    moved = gpu_move.gpu_move(workload_of(model, (4,)), settings_with()).model
    assert (moved[0].kernels_for, model[0].kernels_for) == ("meta", "cpu")
    assert moved[1].weight is moved[0].weight and moved[0].weight.is_meta and model[0].weight.is_cpu


@pytest.mark.parametrize(
    ("free_gb", "keys", "error"),
    [
        (40, {}, None),
        (40, {"prune": 0.5}, Unsupported),
        (40, {"precision": "fp16"}, Unsupported),
        (46, {"precision": "fp16"}, None),
        (24, {}, UserError),
    ],
)
def test_a_model_of_30_gb_is_measured_or_refused_with_the_numbers(free_gb, keys, error, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_gb * 10**9, 80 * 10**9))
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda device: 0)
    arguments = 30 * 10**9, torch.float32, torch.device("cuda:0"), settings_with(model="hf/large", **keys)
    if error is None:
        assert check_room_on_gpu(*arguments) is None
        return
    with pytest.raises(error, match=rf"take 30.0 GB, and cuda:0 has {free_gb}.0 GB free.*dtype=bfloat16") as raised:
        check_room_on_gpu(*arguments)
    assert raised.type is error


@pytest.mark.parametrize(
    ("machine", "extensions", "is_needed"),
    [("x86_64", "none", True), ("x86_64", "avx_vnni", False), ("aarch64", "asimddp", False), ("arm64", "none", False)],
)
def test_only_an_x86_cpu_without_any_vnni_gets_seven_bits(machine, extensions, is_needed, monkeypatch):
    monkeypatch.setattr(precision.platform, "machine", lambda: machine)
    monkeypatch.setattr(precision, "cpu_extensions", lambda: extensions)
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: False)
    assert precision.needs_seven_bit_weights() == is_needed
