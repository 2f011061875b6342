"""Inputs and outputs as models nest them: tensors alone, or in tuples, lists, dicts and Hugging Face outputs."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import torch

# torch has no public name for it, and it is what torch.export and transformers agree on. Only this file imports it.
from torch.utils import _pytree as pytree

Inputs = torch.Tensor | tuple[Any, ...] | dict[str, Any]
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}  # by rank


def bind_module(module: Callable[..., Any], inputs: Inputs) -> Callable[[], Any]:
    """The call of `module` on the inputs: a dict by keyword, a tuple by position."""
    if isinstance(inputs, dict):
        return partial(module, **inputs)
    return partial(module, *inputs) if isinstance(inputs, tuple) else partial(module, inputs)


def tensors_in(tree: Any) -> list[torch.Tensor]:
    """The tensors of inputs or outputs, always in the same order."""
    if isinstance(tree, torch.Tensor):  # a server does this for every request
        return [tree]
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


def nesting_of(tree: Any) -> Callable[[Iterable[torch.Tensor]], Any]:
    """`with_tensors` for one tree, quick enough to be part of a timed call."""
    if isinstance(tree, torch.Tensor):
        return lambda tensors: next(iter(tensors))
    leaves, structure = pytree.tree_flatten(tree)

    def nest(tensors: Iterable[torch.Tensor]) -> Any:
        supply = iter(tensors)
        return structure.unflatten([next(supply) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves])

    return nest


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


def plain_values_in(tree: Any) -> list[object]:
    """The leaves that are no tensors: numbers and text as they are, and anything else by its type's name."""
    leaves = (leaf for leaf in pytree.tree_leaves(tree) if not isinstance(leaf, torch.Tensor))
    return [leaf if isinstance(leaf, int | float | str | None) else type(leaf).__name__ for leaf in leaves]


def learn_containers(tree: Any) -> None:
    """From now on, look inside the classes that hold tensors here: dataclasses, other mappings, plain objects."""
    for leaf in pytree.tree_leaves(tree):
        if _holds_tensors(leaf) and not isinstance(leaf, torch.Tensor):
            if type(leaf) not in pytree.SUPPORTED_NODES:
                _register(type(leaf))
            learn_containers(list(_fields(leaf).values()))


def _fields(container: Any) -> dict[Any, Any]:
    if isinstance(container, Mapping):
        return dict(container)
    if isinstance(container, list | tuple):
        return dict(enumerate(container))
    if is_dataclass(container):
        return {field.name: getattr(container, field.name) for field in fields(container)}
    return dict(getattr(container, "__dict__", {}))


def _holds_tensors(value: Any, depth: int = 4) -> bool:
    if isinstance(value, torch.Tensor):
        return True
    if not depth or isinstance(value, type | torch.nn.Module) or callable(value):
        return False
    return any(_holds_tensors(field, depth - 1) for field in _fields(value).values())


def _register(kind: Any) -> None:
    def flatten(container: Any) -> tuple[list[Any], list[Any]]:
        return list(_fields(container).values()), list(_fields(container))

    def with_keys(container: Any) -> tuple[list[Any], list[Any]]:
        return [(pytree.MappingKey(key), value) for key, value in _fields(container).items()], list(_fields(container))

    def unflatten(values: Iterable[Any], keys: list[Any]) -> Any:
        if issubclass(kind, Mapping | list | tuple):
            return kind(dict(zip(keys, values, strict=True)) if issubclass(kind, Mapping) else values)
        container = kind.__new__(kind)
        for key, value in zip(keys, values, strict=True):
            object.__setattr__(container, key, value)
        return container

    pytree.register_pytree_node(kind, flatten, unflatten, flatten_with_keys_fn=with_keys)


def relative_error(got: list[torch.Tensor], wanted: list[torch.Tensor]) -> float | None:
    """The error's norm over the right answer's, for the worst output. None if those are all zero or not finite."""
    if [tensor.shape for tensor in got] != [tensor.shape for tensor in wanted]:
        return math.inf
    errors = []
    for ours, theirs in zip(got, wanted, strict=True):
        finite = theirs.isfinite()
        ours, theirs = ours[finite].double(), theirs[finite].double()
        if theirs.norm() > 0:
            errors.append(float(((ours - theirs).norm() / theirs.norm()).nan_to_num(math.inf, math.inf)))
        elif ours.any():
            errors.append(math.inf)
    return max(errors, default=None)


def layout_of(tensor: torch.Tensor) -> torch.memory_format:
    """The layout to give a tensor of another size, so that it lies as this one does."""
    return (
        torch.contiguous_format if tensor.is_contiguous() else CHANNELS_LAST.get(tensor.ndim, torch.contiguous_format)
    )
