"""Layer-wise least squares: refit the weights that are left, so that each layer answers as it did.

For inputs X, a layer's error is |(W - W0) X|², which depends on X only through H = X Xᵀ. So one
pass over the samples serves every step of the pruning schedule.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from pipeline.core import progress
from pipeline.data.calibration import Calibration
from pipeline.workload.tensors import bind_module

BATCH_SIZE = 16
MAX_INPUTS = 8192  # H has the square of this many numbers
# More rows than this for each input add cost and little else.
ROWS_PER_INPUT, MIN_ROWS = 8, 20_000
# Pulls towards the original weights in directions that the samples say little about.
DAMPING = 0.01


@dataclass(eq=False)
class LayerFit:
    """A layer with its dense weights and its inputs' second moments: all that refitting needs."""

    layer: Any
    original: torch.Tensor
    moments: torch.Tensor  # H

    @property
    def channel_moments(self) -> torch.Tensor:
        """H for the middle of the kernel alone."""
        taps = self.layer.weight[0, 0].numel()
        return self.moments[taps // 2 :: taps, taps // 2 :: taps].cpu()

    def refit(self, iterations: int) -> None:
        """Conjugate gradients, for all output rows at once; zeros stay zeros."""
        weight = self.layer.weight.data.flatten(1).float().clone()
        free, diagonal = weight != 0, self.moments.diagonal()
        residual = ((self.original - weight) @ self.moments) * free
        direction = residual / diagonal
        size = (residual * direction).sum(dim=1, keepdim=True)
        for _ in range(iterations):
            pushed = (direction @ self.moments) * free
            step = size / (direction * pushed).sum(dim=1, keepdim=True).clamp(min=1e-30)
            weight += step * direction
            residual -= step * pushed
            scaled = residual / diagonal
            size, last = (residual * scaled).sum(dim=1, keepdim=True), size
            direction = scaled + size / last.clamp(min=1e-30) * direction
        if weight.isfinite().all():
            self.layer.weight.data.copy_(weight.view(self.layer.weight.shape))


def collect_moments(
    model: nn.Module, weights: Iterable[torch.Tensor], calibration: Calibration, deadline: float
) -> list[LayerFit]:
    """Watch the model, still dense, on the samples: all of them, or as many as there is time for."""
    included = {id(weight) for weight in weights}
    layers = [layer for layer in model.modules() if can_refit(layer) and id(layer.weight) in included]
    sums: dict[Any, torch.Tensor] = {}
    hooks = [layer.register_forward_pre_hook(partial(_add_moments, sums, len(calibration))) for layer in layers]
    try:
        for done, batch in enumerate(calibration.once(BATCH_SIZE), start=1):
            bind_module(model, batch)()
            progress.report("watching the dense model", min(done * BATCH_SIZE, len(calibration)), len(calibration))
            if time.monotonic() > deadline:
                break
    finally:
        for hook in hooks:
            hook.remove()
    fits = []
    for layer, moments in sums.items():
        moments /= moments.diagonal().mean().clamp(min=1e-30)
        moments.diagonal().add_(DAMPING)
        fits.append(LayerFit(layer, layer.weight.data.flatten(1).float().clone(), moments))
    return fits


def can_refit(layer: Any) -> bool:
    """Whether it is a plain 2-D convolution or linear layer, with few enough inputs."""
    is_plain_convolution = (
        type(layer).forward is nn.Conv2d.forward and layer.groups == 1 and not isinstance(layer.padding, str)
    )
    return (is_plain_convolution or isinstance(layer, nn.Linear)) and layer.weight[0].numel() <= MAX_INPUTS


def rows_of(layer: Any, given: torch.Tensor) -> torch.Tensor:
    """For each sample, the rows that the layer multiplies by its weight: its patches, or its positions."""
    if layer.weight.ndim == 4:
        return functional.unfold(given, layer.kernel_size, layer.dilation, layer.padding, layer.stride).mT
    return given.reshape(len(given), -1, given.shape[-1])


def _add_moments(sums: dict[Any, torch.Tensor], samples: int, layer: Any, inputs: tuple[torch.Tensor, ...]) -> None:
    width, patches = layer.weight[0].numel(), rows_of(layer, inputs[0])
    rows_per_sample = max(ROWS_PER_INPUT * width, MIN_ROWS) // samples + 1
    if rows_per_sample < patches.shape[1]:
        patches = patches[:, torch.randperm(patches.shape[1])[:rows_per_sample]]
    rows = patches.reshape(-1, width).float()
    sums.setdefault(layer, rows.new_zeros(width, width)).addmm_(rows.T, rows)
