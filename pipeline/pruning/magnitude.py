"""Zero the same share of every layer: its smallest weights."""

from collections.abc import Mapping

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
    threshold = values.float().kthvalue(count).values if values.element_size() < 4 else values.kthvalue(count).values
    mask = values < threshold
    tied = (values == threshold).nonzero().flatten()
    mask[tied[: count - int(mask.sum())]] = True
    return mask
