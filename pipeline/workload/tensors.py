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
# The channels-last memory format depends on the tensor's number of dimensions.
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def bind_module(module: Callable[..., Any], inputs: Inputs) -> Callable[[], Any]:
    """Return a function that calls `module` on the inputs, passing a dict by keyword and a tuple by position."""
    if isinstance(inputs, dict):
        return partial(module, **inputs)
    return partial(module, *inputs) if isinstance(inputs, tuple) else partial(module, inputs)


def tensors_in(tree: Any) -> list[torch.Tensor]:
    """Return the tensors of inputs or outputs, always in the same order."""
    # A server calls this for every request, so the commonest case takes a short cut.
    if isinstance(tree, torch.Tensor):
        return [tree]
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    """Return the same nesting, with `function` applied to each tensor and other values left alone."""
    return pytree.tree_map_only(torch.Tensor, function, tree)


def map_together(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply `function` to the values that stand at the same place in trees of one nesting."""
    return pytree.tree_map(function, *trees)


def with_tensors(tree: Any, tensors: Iterable[torch.Tensor]) -> Any:
    """Return the tree with these tensors in place of its own."""
    supply = iter(tensors)
    return map_tensors(lambda _: next(supply), tree)


def nesting_of(tree: Any) -> Callable[[Iterable[torch.Tensor]], Any]:
    """Return a function that does `with_tensors` for this tree, quickly enough to be part of a timed call."""
    if isinstance(tree, torch.Tensor):
        return lambda tensors: next(iter(tensors))
    leaves, structure = pytree.tree_flatten(tree)

    def nest(tensors: Iterable[torch.Tensor]) -> Any:
        supply = iter(tensors)
        return structure.unflatten([next(supply) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves])

    return nest


def to_device(inputs: Inputs, device: torch.device) -> Inputs:
    """Return the inputs on that device. Tensors that are there already are not copied."""
    return map_tensors(lambda tensor: tensor.to(device), inputs)


def concatenate(batches: Iterable[Any]) -> Any:
    """Return batches of the same nesting as one batch. Values without a batch axis are taken from the first."""

    def joined(*pieces: Any) -> Any:
        return torch.cat(pieces) if isinstance(pieces[0], torch.Tensor) and pieces[0].ndim else pieces[0]

    return map_together(joined, *batches)


def take_rows(batch: Any, rows: torch.Tensor | slice) -> Any:
    """Return a batch of only these samples. Scalar tensors are kept as they are."""
    return map_tensors(lambda tensor: tensor[rows] if tensor.ndim else tensor, batch)


def batch_size_of(batch: Any) -> int:
    """Return the length of the first tensor that is not a scalar."""
    return next(len(tensor) for tensor in tensors_in(batch) if tensor.ndim)


def tensor_names(tree: Any, prefix: str) -> list[str]:
    """Return a name for each tensor: its key in a flat dict, or else `prefix` and its index.

    The keys are kept so that an exported model reads like the original.
    """
    paths = [path for path, leaf in pytree.tree_flatten_with_path(tree)[0] if isinstance(leaf, torch.Tensor)]
    keys = [getattr(path[0], "key", None) if len(path) == 1 else None for path in paths]
    return [key if isinstance(key, str) else f"{prefix}_{index}" for index, key in enumerate(keys)]


def arrays_by_name(outputs: Any) -> dict[str, Any]:
    """Return the tensors of some outputs as NumPy arrays, under the names that `tensor_names` gives them."""
    tensors = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor for tensor in tensors_in(outputs))
    arrays = (tensor.to_dense().numpy(force=True) for tensor in tensors)
    return dict(zip(tensor_names(outputs, "output"), arrays, strict=True))


def is_listed(outputs: Any) -> bool:
    """Return whether the outputs are a list with a dict or a tuple for each sample, as torchvision's detectors give."""
    return isinstance(outputs, list | tuple) and bool(outputs) and not any(map(torch.is_tensor, outputs))


def plain_values_in(tree: Any) -> list[object]:
    """Return the leaves that are not tensors: numbers, text and None as they are, and others by their type's name."""
    leaves = (leaf for leaf in pytree.tree_leaves(tree) if not isinstance(leaf, torch.Tensor))
    return [leaf if isinstance(leaf, int | float | str | None) else type(leaf).__name__ for leaf in leaves]


def learn_containers(tree: Any) -> None:
    """Register the dataclasses, mappings and plain objects that hold tensors in this tree.

    From then on, the functions of this module look inside every instance of those classes.
    """
    for leaf in pytree.tree_leaves(tree):
        if _holds_tensors(leaf) and not isinstance(leaf, torch.Tensor):
            if type(leaf) not in pytree.SUPPORTED_NODES:
                _register_container(type(leaf))
            learn_containers(list(_contents_of(leaf).values()))


def _contents_of(container: Any) -> dict[Any, Any]:
    """Return what the container holds, by key, index or attribute name."""
    if isinstance(container, Mapping):
        return dict(container)
    if isinstance(container, list | tuple):
        return dict(enumerate(container))
    if is_dataclass(container):
        return {field.name: getattr(container, field.name) for field in fields(container)}
    return dict(getattr(container, "__dict__", {}))


def _holds_tensors(value: Any, depth: int = 4) -> bool:
    """Return whether the value is a tensor or holds one within `depth` levels. Callables are not searched."""
    if isinstance(value, torch.Tensor):
        return True
    if not depth or isinstance(value, type | torch.nn.Module) or callable(value):
        return False
    return any(_holds_tensors(field, depth - 1) for field in _contents_of(value).values())


def _register_container(kind: Any) -> None:
    """Teach torch's pytree to take instances of this class apart and to put them together again."""

    def flatten(container: Any) -> tuple[list[Any], list[Any]]:
        contents = _contents_of(container)
        return list(contents.values()), list(contents)

    def flatten_with_keys(container: Any) -> tuple[list[Any], list[Any]]:
        contents = _contents_of(container)
        return [(pytree.MappingKey(key), value) for key, value in contents.items()], list(contents)

    def unflatten(values: Iterable[Any], keys: list[Any]) -> Any:
        if issubclass(kind, Mapping | list | tuple):
            return kind(dict(zip(keys, values, strict=True)) if issubclass(kind, Mapping) else values)
        container = kind.__new__(kind)
        for key, value in zip(keys, values, strict=True):
            object.__setattr__(container, key, value)
        return container

    pytree.register_pytree_node(kind, flatten, unflatten, flatten_with_keys_fn=flatten_with_keys)


def relative_error(got: list[torch.Tensor], wanted: list[torch.Tensor]) -> float | None:
    """Return the norm of the error divided by the norm of the wanted output, for the worst output.

    Places where the wanted value is not finite are ignored. The error is infinite if the shapes differ, and None if
    both sides have only zeros to compare.
    """
    if [tensor.shape for tensor in got] != [tensor.shape for tensor in wanted]:
        return math.inf
    errors = []
    for actual, expected in zip(got, wanted, strict=True):
        finite = expected.isfinite()
        actual = actual[finite].double()
        expected = expected[finite].double()
        if expected.norm() > 0:
            error = (actual - expected).norm() / expected.norm()
            errors.append(float(error.nan_to_num(nan=math.inf, posinf=math.inf)))
        elif actual.any():
            errors.append(math.inf)
    return max(errors, default=None)


def layout_of(tensor: torch.Tensor) -> torch.memory_format:
    """Return the memory format that lays out a tensor of another size as this one is laid out."""
    if tensor.is_contiguous():
        return torch.contiguous_format
    return CHANNELS_LAST.get(tensor.ndim, torch.contiguous_format)
