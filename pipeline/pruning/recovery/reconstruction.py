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
# A layer with more inputs than this is not refitted, since H has the square of that many numbers.
MAX_INPUTS = 8192
# More rows than this for each input add cost and little else.
ROWS_PER_INPUT = 8
# Even a narrow layer is given this many rows, if the samples have them.
MIN_ROWS = 20_000
# This pulls towards the original weights in directions that the samples say little about.
DAMPING = 0.01


@dataclass(eq=False)
class LayerFit:
    """A layer with its dense weights and its inputs' second moments: all that refitting needs."""

    layer: Any
    original: torch.Tensor
    # This is the matrix H.
    moments: torch.Tensor

    @property
    def channel_moments(self) -> torch.Tensor:
        """The second moments of the input channels, which is the part of H for the middle of the kernel."""
        taps = self.layer.weight[0, 0].numel()
        return self.moments[taps // 2 :: taps, taps // 2 :: taps].cpu()

    def refit(self, iterations: int) -> None:
        """Refit the non-zero weights in place by conjugate gradients, for all output rows at once."""
        weight = self.layer.weight.data.flatten(1).float().clone()
        free = weight != 0
        diagonal = self.moments.diagonal()
        residual = ((self.original - weight) @ self.moments) * free
        direction = residual / diagonal
        size = (residual * direction).sum(dim=1, keepdim=True)
        for _ in range(iterations):
            pushed = (direction @ self.moments) * free
            step = size / (direction * pushed).sum(dim=1, keepdim=True).clamp(min=1e-30)
            weight += step * direction
            residual -= step * pushed
            scaled = residual / diagonal
            previous_size = size
            size = (residual * scaled).sum(dim=1, keepdim=True)
            direction = scaled + size / previous_size.clamp(min=1e-30) * direction
        if weight.isfinite().all():
            self.layer.weight.data.copy_(weight.view(self.layer.weight.shape))


def collect_moments(
    model: nn.Module, weights: Iterable[torch.Tensor], calibration: Calibration, deadline: float
) -> list[LayerFit]:
    """Return a fit for each of these weights' layers that can be refitted.

    The model, which must still be dense, runs on all of the samples, or on as many as there is time for.
    """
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
    """Return whether it is a plain 2-D convolution or linear layer, with few enough inputs."""
    is_plain_convolution = (
        type(layer).forward is nn.Conv2d.forward and layer.groups == 1 and not isinstance(layer.padding, str)
    )
    return (is_plain_convolution or isinstance(layer, nn.Linear)) and layer.weight[0].numel() <= MAX_INPUTS


def rows_of(layer: Any, given: torch.Tensor) -> torch.Tensor:
    """Return, for each sample, the rows that the layer multiplies by its weight: its patches, or its positions."""
    if layer.weight.ndim == 4:
        return functional.unfold(given, layer.kernel_size, layer.dilation, layer.padding, layer.stride).mT
    return given.reshape(len(given), -1, given.shape[-1])


def _add_moments(sums: dict[Any, torch.Tensor], samples: int, layer: Any, inputs: tuple[torch.Tensor, ...]) -> None:
    """Add the second moments of this call's input rows to the layer's sum, using a random subset if they are many."""
    width = layer.weight[0].numel()
    patches = rows_of(layer, inputs[0])
    rows_per_sample = max(ROWS_PER_INPUT * width, MIN_ROWS) // samples + 1
    if rows_per_sample < patches.shape[1]:
        patches = patches[:, torch.randperm(patches.shape[1])[:rows_per_sample]]
    rows = patches.reshape(-1, width).float()
    sums.setdefault(layer, rows.new_zeros(width, width)).addmm_(rows.T, rows)
