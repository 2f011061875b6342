"""Zeroes the same share of every layer: its smallest weights."""

import numpy as np
import torch

from pipeline.pruning.method import Method


class Magnitude(Method):
    """The method `prune_method=magnitude`, which ranks the weights within each layer."""

    def zero(self, fraction: float) -> None:
        for weight in self.weights.values():
            zero_smallest(weight, fraction * self.share)


def zero_smallest(weight: torch.Tensor, share: float) -> None:
    """Zero this share of the weight's smallest values, in place, and exactly that share even where they tie."""
    count = round(share * weight.numel())
    weight.data.masked_fill_(smallest(weight.detach().abs().flatten(), count).view(weight.shape), 0)


def smallest(values: torch.Tensor, count: int) -> torch.Tensor:
    """Return a mask of the `count` smallest values. Of values that tie, it takes the earliest."""
    if count == 0:
        return torch.zeros_like(values, dtype=torch.bool)
    # NumPy selects several times as fast as torch.kthvalue.
    on_host = values.to("cpu", torch.promote_types(values.dtype, torch.float32)).numpy()
    threshold = float(np.partition(on_host, count - 1)[count - 1])
    mask = values < threshold
    tied = (values == threshold).nonzero().flatten()
    mask[tied[: count - int(mask.sum())]] = True
    return mask
