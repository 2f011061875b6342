"""Traces a call to find repeated blocks that keep their input's shape, and skips such a block."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from pipeline.models.layers import prunable_weights
from pipeline.workload.tensors import Inputs, bind_module, tensors_in


@dataclass(frozen=True, eq=False)
class Block:
    """A module that might be skipped, with the arguments and output of its traced call."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any
    # This is one minus the cosine similarity of the block's input and output.
    change: float


class Skipped(nn.Module):
    """Replaces a block. It returns its input, and any other argument that the block passed through."""

    def __init__(self, block: Block, original: nn.Module) -> None:
        super().__init__()
        # The code around a block may read its attributes, so the plain ones are kept.
        for name, value in vars(original).items():
            if isinstance(value, int | float | str) and name[0] != "_":
                vars(self)[name] = value
        given = dict(enumerate(block.args)) | block.kwargs
        self._input = next(key for key, value in given.items() if isinstance(value, torch.Tensor))
        self._others = None
        if not isinstance(block.output, torch.Tensor):
            self._others = [
                next((key for key, value in given.items() if value is other and other is not None), None)
                for other in block.output[1:]
            ]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        if self._others is None:
            return given[self._input]
        return (given[self._input], *map(given.get, self._others))


def find_blocks(model: nn.Module, inputs: Inputs) -> list[Block]:
    """Return the blocks that the model can run without, in the order in which they run. None lies inside another."""
    calls: dict[str, list[Block | None]] = {}
    before: dict[str, torch.Tensor] = {}

    def entering(name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        if given := [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]:
            # The block may write to its input, so a copy is kept.
            before[name] = given[0].clone()

    def leaving(name: str, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        given = before.pop(name, None)
        first = output[0] if type(output) is tuple and output else output
        block = None
        if (
            given is not None
            and isinstance(first, torch.Tensor)
            and given.is_floating_point()
            and given.shape == first.shape
        ):
            cosine = torch.cosine_similarity(given.flatten(), first.flatten(), dim=0)
            block = Block(name, args, kwargs, output, 1 - float(cosine.nan_to_num()))
        calls.setdefault(name, []).append(block)

    with ExitStack() as hooks:
        for name in _repeated_module_names(model):
            module = model.get_submodule(name)
            hooks.enter_context(module.register_forward_pre_hook(partial(entering, name), with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(partial(leaving, name), with_kwargs=True))
        shapes = _output_shapes(model, inputs)
    blocks = [block for block, *later_calls in calls.values() if block and not later_calls]
    blocks = [
        block
        for block in blocks
        if not _has_parallel_sibling(block, blocks) and not _only_holds_blocks(block, blocks, model)
    ]
    outermost = [block for block in blocks if not any(block.name.startswith(f"{other.name}.") for other in blocks)]
    return [block for block in outermost if _runs_without(block, model, inputs, shapes)]


def skip(model: nn.Module, block: Block) -> None:
    """Take the block out of the model, in place."""
    model.set_submodule(block.name, Skipped(block, model.get_submodule(block.name)))


@contextmanager
def skipping(model: nn.Module, block: Block) -> Iterator[None]:
    """Take the block out of the model until the context ends."""
    original = model.get_submodule(block.name)
    skip(model, block)
    try:
        yield
    finally:
        model.set_submodule(block.name, original)


def _repeated_module_names(model: nn.Module) -> Iterator[str]:
    """Yield the names of the modules that have children, prunable weights, and a sibling of their own type."""
    for path, parent in model.named_modules():
        kinds = [type(child) for child in parent.children()]
        for name, child in parent.named_children():
            if kinds.count(type(child)) > 1 and any(True for _ in child.children()) and prunable_weights(child):
                yield f"{path}.{name}".lstrip(".")


def _has_parallel_sibling(block: Block, blocks: list[Block]) -> bool:
    """Return whether a sibling works on the same input, as attention heads and experts do."""

    def branches_from(branch: Block) -> tuple[str, int] | None:
        """Return the block's parent and the id of its input, or None if it returns that very tensor."""
        given = tensors_in((branch.args, branch.kwargs))[0]
        if given is tensors_in(branch.output)[0]:
            return None
        return branch.name.rpartition(".")[0], id(given)

    origin = branches_from(block)
    return origin is not None and any(other is not block and branches_from(other) == origin for other in blocks)


def _only_holds_blocks(block: Block, blocks: list[Block], model: nn.Module) -> bool:
    """Return whether all of the block's weights lie in smaller blocks, as those of a ResNet's stage do."""
    inner = tuple(f"{other.name}." for other in blocks if other.name.startswith(f"{block.name}."))
    return all(f"{block.name}.{name}".startswith(inner) for name in prunable_weights(model.get_submodule(block.name)))


def _runs_without(block: Block, model: nn.Module, inputs: Inputs, shapes: list[torch.Size]) -> bool:
    """Return whether the model still runs, and gives outputs of these shapes, when the block is skipped."""
    with skipping(model, block):
        try:
            return _output_shapes(model, inputs) == shapes
        except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError):
            return False


def _output_shapes(model: nn.Module, inputs: Inputs) -> list[torch.Size]:
    return [tensor.shape for tensor in tensors_in(bind_module(model, inputs)())]
