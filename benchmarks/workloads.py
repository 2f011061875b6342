"""Pairs of workloads whose true ratio is known."""

import copy

import torch
import torchvision
from torch import nn

from pipeline.workload import Workload

SIZES = ("0.2 ms", "15 ms", "250 ms")
REPEATS = 20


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


def _layer_and_input(size: str) -> tuple[nn.Module, torch.Tensor]:
    if size == "0.2 ms":
        return nn.Linear(64, 64), torch.randn(4, 64)
    return nn.Conv2d(64, 64, 3, padding=1), torch.randn(*{"15 ms": (1, 64, 36, 36), "250 ms": (8, 64, 60, 60)}[size])


def identical(size: str) -> tuple[Workload, Workload]:
    """A model and its copy, as after pruning: the same work, in other memory."""
    if size == "0.2 ms":
        layer, inputs = _layer_and_input(size)
        model: nn.Module = Repeated(layer, REPEATS)
    else:
        model = torchvision.models.resnet18()
        inputs = torch.randn(*{"15 ms": (1, 3, 112, 112), "250 ms": (8, 3, 224, 224)}[size])
    return workload(model, inputs), workload(copy.deepcopy(model), inputs)


def planted(size: str) -> tuple[Workload, Workload]:
    """The second does 5% more."""
    layer, inputs = _layer_and_input(size)
    return workload(Repeated(layer, REPEATS), inputs), workload(Repeated(layer, REPEATS + 1), inputs)
