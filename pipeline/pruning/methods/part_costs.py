"""How much time each block and feed-forward layer takes: in an engine, or else by its arithmetic."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from pipeline.models.layers import is_linear, matrix_of
from pipeline.pruning.methods.blocks import Block
from pipeline.pruning.methods.feedforward_graph import FeedForward
from pipeline.workload.tensors import Inputs, bind_module, tensors_in, with_tensors

# From modules and their inputs to each one's milliseconds, timed together; None if the engine cannot take one of them.
PartTimer = Callable[[Sequence[tuple[nn.Module, Inputs]]], list[float] | None]


def costs_of(
    model: nn.Module, blocks: Sequence[Block], parts: Sequence[FeedForward], timer: PartTimer | None
) -> tuple[dict[str, float], bool]:
    """By a block's name, or a feed-forward layer's reader's. And whether they were timed.

    Parts of the same shapes are timed once.
    """
    alone: dict[str, tuple[nn.Module, Inputs]] = {block.name: _block_alone(model, block) for block in blocks}
    alone |= {part.reader: _feedforward_alone(model, part) for part in parts}
    shapes = {
        name: repr([t.shape for t in (*module.parameters(), *tensors_in(given))])
        for name, (module, given) in alone.items()
    }
    distinct = {shapes[name]: pair for name, pair in alone.items()}
    costs = timer([*distinct.values()]) if timer else None
    by_shape = dict(zip(distinct, costs or [_multiplications(*pair) for pair in distinct.values()], strict=True))
    return {name: by_shape[shapes[name]] for name in alone}, costs is not None


class _AsItWasCalled(nn.Module):
    def __init__(self, module: nn.Module, block: Block) -> None:
        super().__init__()
        self.module, self._call = module, (block.args, block.kwargs)

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        args, kwargs = with_tensors(self._call, (tensor.clone() for tensor in tensors))
        return tensors_in(self.module(*args, **kwargs))[0]


class _FeedForward(nn.Module):
    """With GELU in place of whatever lies between its layers."""

    def __init__(self, makers: Sequence[nn.Module], reader: nn.Module) -> None:
        super().__init__()
        self.makers, self.reader = nn.ModuleList(makers), reader

    def forward(self, *rows: torch.Tensor) -> torch.Tensor:
        first, *gates = (maker(given) for maker, given in zip(self.makers, rows, strict=True))
        neurons = nn.functional.gelu(first)
        for gate in gates:
            neurons = neurons * gate
        return self.reader(neurons)


def _block_alone(model: nn.Module, block: Block) -> tuple[nn.Module, Inputs]:
    return _AsItWasCalled(model.get_submodule(block.name), block).eval(), tuple(tensors_in((block.args, block.kwargs)))


def _feedforward_alone(model: nn.Module, part: FeedForward) -> tuple[nn.Module, Inputs]:
    makers = [model.get_submodule(name) for name in part.makers]
    rows = (torch.randn(1, part.rows, weight.shape[1]).to(weight) for weight in map(matrix_of, makers))
    return _FeedForward(makers, model.get_submodule(part.reader)).eval(), tuple(rows)


def _multiplications(module: nn.Module, inputs: Inputs) -> float:
    """In its layers. Those that are not called as modules, as in torch's attention, count for each row of the input."""
    first = tensors_in(inputs)[0]
    counts: Counter[Any] = Counter()

    def count(layer: Any, args: Any, output: torch.Tensor) -> None:
        counts[layer] += output.numel() * matrix_of(layer)[0].numel()

    with ExitStack() as hooks:
        for layer in module.modules():
            if is_linear(layer) or isinstance(layer, nn.modules.conv._ConvNd):
                hooks.enter_context(layer.register_forward_hook(count))
        bind_module(module, inputs)()
    uncalled = (layer for layer in module.modules() if layer not in counts)
    weights = sum(weight.numel() for layer in uncalled for weight in layer.parameters(recurse=False) if weight.ndim > 1)
    return counts.total() + weights * first.numel() / first.shape[-1]
