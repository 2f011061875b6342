"""Inputs and outputs as models nest them: tensors alone, or in tuples, lists, dicts and Hugging Face outputs."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

# torch has no public name for it, and it is what torch.export and transformers agree on. Only this file imports it.
from torch.utils import _pytree as pytree

Inputs = torch.Tensor | tuple[Any, ...] | dict[str, Any]


def bind_module(module: Callable[..., Any], inputs: Inputs) -> Callable[[], Any]:
    """The call of `module` on the inputs: a dict by keyword, a tuple by position."""
    if isinstance(inputs, dict):
        return partial(module, **inputs)
    return partial(module, *inputs) if isinstance(inputs, tuple) else partial(module, inputs)


def tensors_in(tree: Any) -> list[torch.Tensor]:
    """The tensors of inputs or outputs, always in the same order."""
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    """The same nesting, with `function` applied to each tensor and other values left alone."""
    return pytree.tree_map_only(torch.Tensor, function, tree)


def map_together(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply `function` to the values that stand at the same place in trees of one nesting."""
    return pytree.tree_map(function, *trees)


def with_tensors(tree: Any, tensors: Iterable[torch.Tensor]) -> Any:
    """The tree with these tensors in place of its own."""
    supply = iter(tensors)
    return map_tensors(lambda _: next(supply), tree)


def to_device(inputs: Inputs, device: torch.device) -> Inputs:
    """The inputs on that device; tensors that are there already are not copied."""
    return map_tensors(lambda tensor: tensor.to(device), inputs)


def concatenate(batches: Iterable[Any]) -> Any:
    """Batches of one nesting as one batch. Values without a batch axis are taken from the first."""

    def joined(*pieces: Any) -> Any:
        return torch.cat(pieces) if isinstance(pieces[0], torch.Tensor) and pieces[0].ndim else pieces[0]

    return map_together(joined, *batches)


def take_rows(batch: Any, rows: torch.Tensor | slice) -> Any:
    """These samples of a batch."""
    return map_tensors(lambda tensor: tensor[rows] if tensor.ndim else tensor, batch)


def batch_size_of(batch: Any) -> int:
    """The length of the first tensor that has one."""
    return next(len(tensor) for tensor in tensors_in(batch) if tensor.ndim)


def tensor_names(tree: Any, prefix: str) -> list[str]:
    """A dict's keys where it has them, so that an exported model reads like the original."""
    paths = [path for path, leaf in pytree.tree_flatten_with_path(tree)[0] if isinstance(leaf, torch.Tensor)]
    keys = [getattr(path[0], "key", None) if len(path) == 1 else None for path in paths]
    return [key if isinstance(key, str) else f"{prefix}_{index}" for index, key in enumerate(keys)]
