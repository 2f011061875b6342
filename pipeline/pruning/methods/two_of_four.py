"""Zeroes the smaller two of every four neighbouring input weights, which is the pattern of sparse tensor cores."""

import math

import torch

from pipeline.core.errors import Unsupported
from pipeline.pruning.method import Method
from pipeline.pruning.methods.magnitude import smallest

# The 2:4 kernels of torch need both sides of a weight to be multiples of this.
KERNEL_MULTIPLE = 16


def qualifies(weight: torch.Tensor) -> bool:
    """Return whether the weight's inputs divide into groups of four."""
    return weight.ndim >= 2 and weight.shape[1] % 4 == 0


def fits_kernels(weight: torch.Tensor) -> bool:
    """Return whether torch's 2:4 kernels take the weight's shape."""
    return weight.ndim == 2 and all(size % KERNEL_MULTIPLE == 0 for size in weight.shape)


def has_pattern(weight: torch.Tensor) -> bool:
    """Return whether at least two of every four neighbouring input weights are zero."""
    return qualifies(weight) and bool(((_in_fours(weight) != 0).sum(dim=1) <= 2).all())


def _in_fours(weight: torch.Tensor) -> torch.Tensor:
    """Return the weight as rows of four neighbours. A convolution's are input channels at one kernel position."""
    return weight.detach().movedim(1, -1).reshape(-1, 4)


class TwoOfFour(Method):
    """The method `prune_method=2of4`. Layers that do not qualify stay dense, and the report names them."""

    def zero(self, fraction: float) -> None:
        for weight in filter(qualifies, self.weights.values()):
            sizes = _in_fours(weight).abs().float()
            sizes.scatter_(1, sizes.topk(2, dim=1).indices, math.inf)
            mask = smallest(sizes.flatten(), round(fraction * weight.numel() / 2))
            weight.data.masked_fill_(mask.view(weight.movedim(1, -1).shape).movedim(-1, 1), 0)

    def finish(self) -> None:
        weights = self.weights
        dense = [name for name, weight in weights.items() if not qualifies(weight)]
        if len(dense) == len(weights):
            raise Unsupported("No layer qualifies for 2of4, which needs inputs in multiples of 4.")
        self.zero(1.0)
        fitting = [name for name, weight in weights.items() if fits_kernels(weight)]
        self.report.facts |= {
            "pruning.2of4_layers": ",".join(name for name in weights if name not in dense),
            "pruning.2of4_kernel_layers": ",".join(fitting) or "none",
        }
        left = ""
        if dense:
            more = " and more" if len(dense) > 3 else ""
            left = f" (left dense: {', '.join(dense[:3])}{more})"
        self.report.notes.append(
            f"{len(weights) - len(dense)} of {len(weights)} layers qualify for the 2:4 pattern{left}. "
            f"{len(fitting)} have a shape that torch's 2:4 kernels take, with runtime=sparse in fp16 on CUDA."
        )

    def check(self) -> None:
        for name, weight in self.weights.items():
            if qualifies(weight) and not has_pattern(weight):
                raise RuntimeError(f"{name} has lost its 2:4 pattern")
