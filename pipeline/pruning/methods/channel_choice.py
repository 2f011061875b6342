"""Chooses the channels of a group that will be missed least."""

from collections.abc import Mapping

import torch
from torch import nn

from pipeline.pruning.methods.channel_groups import Group, Member


def is_plain(layer: nn.Module) -> bool:
    """Return whether it is a linear or convolution layer in which each output reads all of the input channels."""
    return isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d) and layer.groups == 1)


def reads(member: Member) -> bool:
    """Return whether the group's channels are inputs that all of this layer's outputs read."""
    return member.is_input and is_plain(member.layer)


def least_important(group: Group, moments: Mapping[nn.Module, torch.Tensor], count: int) -> torch.Tensor:
    """Return the channels with the least weight in the layers that read them, equally many from each section.

    If no layer reads them, the weights of the layers that compute them decide.
    """
    importance = torch.zeros(group.size)
    readers = [member for member in group.members if reads(member)]
    makers = [
        member
        for member in group.members
        if not member.is_input and member.axis == 0 and hasattr(member.layer, "weight")
    ]
    for member in readers or makers:
        energy = member.layer.weight.detach().float().cpu().square().movedim(member.axis, 0).flatten(1).sum(dim=1)
        if member.is_input and member.layer in moments:
            energy *= _unexplained_variance(moments[member.layer], energy > 0)
        importance.index_add_(0, member.channels, energy[member.positions] / energy.sum().clamp(min=1e-30))
    order = importance.view(group.sections, -1).argsort(dim=1, stable=True)[:, : count // group.sections]
    section_starts = torch.arange(group.sections)[:, None] * (group.size // group.sections)
    return (order + section_starts).flatten().sort().values


def _unexplained_variance(moments: torch.Tensor, alive: torch.Tensor) -> torch.Tensor:
    """Return the variance of each channel that the other `alive` ones cannot explain once the layer is refitted."""
    variance = torch.zeros(len(moments))
    variance[alive] = 1 / torch.linalg.inv(moments[alive][:, alive].double()).diagonal().float()
    return variance
