"""Pairs of workloads whose true ratio is known."""

import copy
from collections.abc import Callable
from functools import cache

import torch
import torchvision
from torch import nn

from pipeline.core.settings import Settings
from pipeline.measure.clocks import HostClock
from pipeline.stages.runtime import runtime
from pipeline.workload import Workload

SIZES = ("0.2 ms", "15 ms", "250 ms")
REPEATS = 20
_WIDTHS = ((1, 16), (16, 32), (32, 32))


class Repeated(nn.Module):
    """One layer applied again and again, so that one more time in twenty is 5% more work."""

    def __init__(self, layer: nn.Module, times: int) -> None:
        super().__init__()
        self.layer, self.times = layer, times

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.times):
            y = self.layer(x)
        return y


def workload(model: nn.Module, inputs: torch.Tensor) -> Workload:
    return Workload(model=model.eval(), inputs=inputs, batch_size=len(inputs), make_inputs=lambda _: inputs)


def call_ms(workload: Workload) -> float:
    """The best of five calls."""
    call = workload.bind()
    return min(HostClock().time_ms(call) for _ in range(5))


def _resnet(side: int, batch_size: int) -> Workload:
    return workload(torchvision.models.resnet18(), torch.randn(batch_size, 3, side, side))


def _convolutions(side: int, batch_size: int) -> Workload:
    return workload(Repeated(nn.Conv2d(64, 64, 3, padding=1), REPEATS), torch.randn(batch_size, 64, side, side))


@cache
def _shape_for(make: Callable[[int, int], Workload], size: str) -> tuple[int, int]:
    """The image side and batch size at which a call takes about that long on this machine."""
    wanted_ms, side = float(size.split()[0]), 64
    batch_size = 1 if wanted_ms < 100 else 8
    for _ in range(4):
        side = round(side * (wanted_ms / call_ms(make(side, batch_size))) ** 0.5)
    return side, batch_size


def _sized(make: Callable[[int, int], Workload], size: str) -> Workload:
    if size == "0.2 ms":
        return workload(Repeated(nn.Linear(64, 64), REPEATS), torch.randn(4, 64))
    return make(*_shape_for(make, size))


def identical(size: str) -> tuple[Workload, Workload]:
    """A model and its copy, as after pruning: the same work, in other memory."""
    first = _sized(_resnet, size)
    return first, first.replace(model=copy.deepcopy(first.model))


def planted(size: str) -> tuple[Workload, Workload]:
    """The second does 5% more."""
    first = _sized(_convolutions, size)
    return first, first.replace(model=Repeated(first.model.layer, REPEATS + 1))


def converted(folder: str) -> tuple[Workload, Workload]:
    """A small convolutional network of about 0.3 ms, whose every layer uses all threads; and it in ONNX Runtime."""
    blocks = [(nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()) for before, after in _WIDTHS]
    layers = [layer for block in blocks for layer in block]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(_WIDTHS[-1][1], 10))
    eager = workload(model.requires_grad_(False), torch.randn(2, 1, 8, 8))
    eager = eager.replace(make_inputs=lambda size: torch.randn(size, 1, 8, 8))
    return eager, runtime(eager, Settings(runtime="onnxruntime", device="cpu", batch_size=2, cache_folder=folder))
