"""Zero the same share of every layer: its smallest weights."""

from collections.abc import Mapping

import numpy as np
import torch


def prune_by_magnitude(weights: Mapping[str, torch.Tensor], share: float) -> None:
    for weight in weights.values():
        zero_smallest(weight, round(share * weight.numel()))


def zero_smallest(weight: torch.Tensor, count: int) -> None:
    """In place, and exactly `count` of them even where values tie."""
    weight.data.masked_fill_(smallest(weight.detach().abs().flatten(), count).view(weight.shape), 0)


def smallest(values: torch.Tensor, count: int) -> torch.Tensor:
    """A mask of the `count` smallest values; of those that tie, the earliest."""
    if count == 0:
        return torch.zeros_like(values, dtype=torch.bool)
    # NumPy selects several times as fast as torch.kthvalue.
    on_host = values.to("cpu", torch.promote_types(values.dtype, torch.float32)).numpy()
    threshold = float(np.partition(on_host, count - 1)[count - 1])
    mask = values < threshold
    tied = (values == threshold).nonzero().flatten()
    mask[tied[: count - int(mask.sum())]] = True
    return mask
