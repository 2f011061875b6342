"""Finds the cost of each block and feed-forward layer: its time in an engine, or else its multiplications."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import nn

from pipeline.models.layers import is_linear, matrix_of
from pipeline.pruning.methods.blocks import Block
from pipeline.pruning.methods.feedforward_graph import FeedForward
from pipeline.workload.tensors import Inputs, bind_module, tensors_in, with_tensors

# A timer takes modules with their inputs, times them together, and returns each one's milliseconds.
# It returns None if the engine cannot run one of them.
PartTimer = Callable[[Sequence[tuple[nn.Module, Inputs]]], list[float] | None]


def costs_of(
    model: nn.Module, blocks: Sequence[Block], parts: Sequence[FeedForward], timer: PartTimer | None
) -> tuple[dict[str, float], bool]:
    """Return the cost of each block and feed-forward layer, and whether the costs were timed.

    A block's cost is under its name, and a feed-forward layer's under its reader's. Parts of the same shapes are timed
    once.
    """
    alone: dict[str, tuple[nn.Module, Inputs]] = {block.name: _block_alone(model, block) for block in blocks}
    alone |= {part.reader: _feedforward_alone(model, part) for part in parts}
    shapes = {
        name: repr([tensor.shape for tensor in (*module.parameters(), *tensors_in(given))])
        for name, (module, given) in alone.items()
    }
    distinct = {shapes[name]: pair for name, pair in alone.items()}
    costs = timer([*distinct.values()]) if timer else None
    by_shape = dict(zip(distinct, costs or [_multiplications(*pair) for pair in distinct.values()], strict=True))
    return {name: by_shape[shapes[name]] for name in alone}, costs is not None


def is_read_at_one_token(model: nn.Module, inputs: Inputs, part: FeedForward) -> bool:
    """Return whether the model's outputs depend on the layer's output only at the first token, or only at the last."""
    wanted = tensors_in(bind_module(model, inputs)())

    def keeping(position: int, layer: nn.Module, args: Any, output: torch.Tensor) -> torch.Tensor:
        kept = torch.zeros_like(output)
        kept[..., position, :] = output[..., position, :]
        return kept

    for position in (0, -1):
        with model.get_submodule(part.reader).register_forward_hook(partial(keeping, position)):
            if all(map(torch.equal, tensors_in(bind_module(model, inputs)()), wanted)):
                return True
    return False


class _AsItWasCalled(nn.Module):
    """Calls a block with the arguments of its traced call, but with the given tensors among them."""

    def __init__(self, module: nn.Module, block: Block) -> None:
        super().__init__()
        self.module = module
        self._call = (block.args, block.kwargs)

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        args, kwargs = with_tensors(self._call, (tensor.clone() for tensor in tensors))
        return tensors_in(self.module(*args, **kwargs))[0]


class _FeedForward(nn.Module):
    """A feed-forward layer by itself, with GELU in place of whatever lies between its linear layers."""

    def __init__(self, makers: Sequence[nn.Module], reader: nn.Module) -> None:
        super().__init__()
        self.makers = nn.ModuleList(makers)
        self.reader = reader

    def forward(self, *rows: torch.Tensor) -> torch.Tensor:
        first, *gates = (maker(given) for maker, given in zip(self.makers, rows, strict=True))
        neurons = nn.functional.gelu(first)
        for gate in gates:
            neurons = neurons * gate
        return self.reader(neurons)


class _Attention(nn.Module):
    """An attention layer by itself, with its projections and without a mask."""

    def __init__(self, makers: Sequence[nn.Module], reader: nn.Module, head_size: int) -> None:
        super().__init__()
        self.makers = nn.ModuleList(makers)
        self.reader = reader
        self.head_size = head_size

    def forward(self, *rows: torch.Tensor) -> torch.Tensor:
        made = [maker(given) for maker, given in zip(self.makers, rows, strict=True)]
        projections = made if len(made) == 3 else torch.cat(made, dim=2).chunk(3, dim=2)
        query, key, value = (one.unflatten(2, (-1, self.head_size)).transpose(1, 2) for one in projections)
        return self.reader(nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


def _block_alone(model: nn.Module, block: Block) -> tuple[nn.Module, Inputs]:
    """Return a module that runs only this block, and its inputs."""
    return _AsItWasCalled(model.get_submodule(block.name), block).eval(), tuple(tensors_in((block.args, block.kwargs)))


def _feedforward_alone(model: nn.Module, part: FeedForward) -> tuple[nn.Module, Inputs]:
    """Return a module that runs only this feed-forward layer, and random inputs for it."""
    makers = [model.get_submodule(name) for name in part.makers]
    rows = (torch.randn(1, part.rows, weight.shape[1]).to(weight) for weight in map(matrix_of, makers))
    reader = model.get_submodule(part.reader)
    alone = _Attention(makers, reader, part.head_size) if part.head_size > 1 else _FeedForward(makers, reader)
    return alone.eval(), tuple(rows)


def _multiplications(module: nn.Module, inputs: Inputs) -> float:
    """Return the number of multiplications in the module's layers for these inputs.

    A weight whose layer is not called as a module, as in torch's attention, counts once for each row of the input.
    """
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
    weights = 0
    for layer in uncalled:
        weights += sum(weight.numel() for weight in layer.parameters(recurse=False) if weight.ndim > 1)
    return counts.total() + weights * first.numel() / first.shape[-1]
