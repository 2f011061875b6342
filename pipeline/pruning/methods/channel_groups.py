"""Sets of channels that must be removed together, as Torch-Pruning traces them."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torchvision.models import VisionTransformer

from pipeline.workload.tensors import Inputs, bind_module, tensors_in

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d)
_WEIGHTED = (*_CONVOLUTIONS, nn.Linear, nn.MultiheadAttention)


@dataclass(frozen=True)
class Member:
    """One side of a layer that a group's channels run through."""

    name: str
    layer: Any
    is_input: bool
    # These are the indices that the group takes up on that side of the layer.
    positions: torch.Tensor
    # This gives the group's channel at each of those positions.
    channels: torch.Tensor

    @property
    def is_depthwise(self) -> bool:
        """Whether the layer is a convolution with one group for each output channel."""
        return isinstance(self.layer, _CONVOLUTIONS) and 1 < self.layer.groups == self.layer.out_channels

    @property
    def axis(self) -> int:
        """The axis of the layer's weight along which these channels lie."""
        return int(self.is_input != bool(getattr(self.layer, "transposed", False)))


@dataclass(frozen=True)
class Group:
    """Channels that can only be removed from all of their member layers together."""

    # This names a layer that computes these channels.
    root: str
    size: int
    # This counts the attention heads or convolution groups, which must all lose equally many channels.
    sections: int
    members: list[Member]


class ChannelGraph:
    """Which layers' channels depend on each other, traced on example inputs."""

    def __init__(self, model: nn.Module, inputs: Inputs) -> None:
        # The import takes half a second, which only this method should pay.
        import torch_pruning as tp

        self.model = model
        self._names = {module: name for name, module in model.named_modules()}
        # The trace follows autograd's graph.
        model.requires_grad_(True)
        try:
            with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
                self._graph = tp.DependencyGraph().build_dependency(
                    model, example_inputs=inputs, forward_fn=lambda traced, _: tensors_in(bind_module(traced, inputs)())
                )
        finally:
            model.requires_grad_(False)

    def groups(self) -> Iterator[Group]:
        """Yield the groups that neither reach the model's output nor lie inside a hand-written attention block."""
        for traced in self._graph.get_all_groups(root_module_types=[*_CONVOLUTIONS, nn.Linear]):
            root = traced[0].dep.target.module
            makes_output = any(not item.dep.target.outputs and self._is_output(item.dep.handler) for item in traced)
            members = [self._member(item) for item in traced if isinstance(item.dep.target.module, _WEIGHTED)]
            if makes_output or all(self._is_in_attention(member.name) for member in members):
                continue
            sections = math.lcm(*(_sections(item.dep.target.module) for item in traced))
            yield Group(self._names[root], len(traced[0].idxs), sections, members)

    def remove(self, root: str, channels: list[int]) -> list[Member]:
        """Remove channels that `root` computes from every layer that they run through, and return those members."""
        layer = self.model.get_submodule(root)
        traced = self._graph.get_pruning_group(
            layer, self._graph.get_pruner_of_module(layer).prune_out_channels, channels
        )
        members = [self._member(item) for item in traced if isinstance(item.dep.target.module, _WEIGHTED)]
        traced.prune()
        self.model.requires_grad_(False)
        for module in self.model.modules():
            # A VisionTransformer reshapes by a width that it stores itself.
            if isinstance(module, VisionTransformer):
                module.hidden_dim = module.conv_proj.out_channels
        return members

    def _is_output(self, handler: Callable[..., Any]) -> bool:
        """Return whether this pruning function of Torch-Pruning removes output channels."""
        return self._graph.is_out_channel_pruning_fn(handler)

    def _member(self, item: Any) -> Member:
        """Return the member that one item of a Torch-Pruning group describes."""
        layer = item.dep.target.module
        channels = getattr(item, "root_idxs", None) or item.idxs
        return Member(
            self._names[layer],
            layer,
            not self._is_output(item.dep.handler),
            torch.tensor(item.idxs),
            torch.tensor(channels),
        )

    def _is_in_attention(self, name: str) -> bool:
        parent = self.model.get_submodule(name.rpartition(".")[0])
        return hasattr(parent, "num_heads") or hasattr(parent, "num_attention_heads")


def _sections(layer: Any) -> int:
    """Return the number of heads or groups in the layer that must all lose equally many channels."""
    if isinstance(layer, nn.MultiheadAttention):
        return layer.num_heads
    if isinstance(layer, nn.GroupNorm):
        return layer.num_groups
    if isinstance(layer, _CONVOLUTIONS) and layer.groups != layer.out_channels:
        return layer.groups
    return 1
