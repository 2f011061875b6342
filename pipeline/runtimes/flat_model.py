"""Exported models take and return plain lists of tensors, whatever the model nests them in."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pipeline.workload import Inputs, bind_module, map_tensors, tensors_in


def with_tensors(tree: Any, tensors: Iterable[torch.Tensor]) -> Any:
    """The tree with these tensors in place of its own."""
    supply = iter(tensors)
    return map_tensors(lambda _: next(supply), tree)


def tensor_names(tree: Any, prefix: str) -> list[str]:
    """A dict's keys where it has them, so that an exported model reads like the original."""
    paths = [path for path, leaf in pytree.tree_flatten_with_path(tree)[0] if isinstance(leaf, torch.Tensor)]
    keys = [getattr(path[0], "key", None) if len(path) == 1 else None for path in paths]
    return [key if isinstance(key, str) else f"{prefix}_{index}" for index, key in enumerate(keys)]


class FlatModel(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, inputs: Inputs) -> None:
        super().__init__()
        self.model = model
        self._nest = lambda tensors: with_tensors(inputs, tensors)
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(tensors_in(bind_module(self.model, self._nest(tensors))()))
