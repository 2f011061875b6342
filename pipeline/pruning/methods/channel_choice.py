"""Which of a group's channels will be missed least."""

from collections.abc import Mapping

import torch
from torch import nn

from pipeline.pruning.methods.channel_groups import Group, Member


def is_plain(layer: nn.Module) -> bool:
    """Whether it is a linear or convolution layer in which each output reads all of the input channels."""
    return isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d) and layer.groups == 1)


def reads(member: Member) -> bool:
    """Whether the group's channels are inputs that all of this layer's outputs read."""
    return member.is_input and is_plain(member.layer)


def least_important(group: Group, moments: Mapping[nn.Module, torch.Tensor], count: int) -> torch.Tensor:
    """The channels that the layers reading them give least weight to; as many from each section."""
    importance = torch.zeros(group.size)
    makers = [m for m in group.members if not m.is_input and m.axis == 0 and hasattr(m.layer, "weight")]
    for member in [*filter(reads, group.members)] or makers:
        energy = member.layer.weight.detach().float().cpu().square().movedim(member.axis, 0).flatten(1).sum(dim=1)
        if member.is_input and member.layer in moments:
            energy *= _own_variance(moments[member.layer], energy > 0)
        importance.index_add_(0, member.channels, energy[member.positions] / energy.sum().clamp(min=1e-30))
    order = importance.view(group.sections, -1).argsort(dim=1, stable=True)[:, : count // group.sections]
    return (order + torch.arange(group.sections)[:, None] * (group.size // group.sections)).flatten().sort().values


def _own_variance(moments: torch.Tensor, alive: torch.Tensor) -> torch.Tensor:
    """What of each channel the other living ones cannot stand in for, once the layer is refitted."""
    variance = torch.zeros(len(moments))
    variance[alive] = 1 / torch.linalg.inv(moments[alive][:, alive].double()).diagonal().float()
    return variance
