"""Refitting whole layers of a pruned model, so that from its own inputs they give what the original's layers gave."""

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from pipeline.core import progress
from pipeline.models.layers import is_linear, matrix_of
from pipeline.pruning.methods.blocks import Skipped
from pipeline.pruning.methods.quick_calls import quick_call
from pipeline.pruning.recovery.reconstruction import DAMPING, MIN_ROWS, can_refit, rows_of
from pipeline.workload.tensors import Inputs, bind_module

# A layer's own weights count as much as this many rows for each of its inputs would, in directions that few rows show.
PRIOR_ROWS = 0.05
# More rows than this for each input add cost and little else.
ROWS_PER_INPUT = 2


def layers_to_refit(model: nn.Module, inputs: Inputs) -> list[list[str]]:
    """Return the names of the layers to refit, in groups that are refitted one after another.

    First come the layers that read what a skipped block passes on, and then the last layer. A layer that is called more
    than once is left out.
    """
    # Each call is a layer's name and its input. A skipped block has an empty name.
    calls: list[tuple[str, torch.Tensor | None]] = []
    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if isinstance(module, Skipped):
                hooks.enter_context(module.register_forward_hook(lambda *_: calls.append(("", None))))
            elif is_linear(module) or can_refit(module):
                hooks.enter_context(
                    module.register_forward_pre_hook(lambda _, args, name=name: calls.append((name, args[0])))
                )
        bind_module(model, inputs)()
    handed_on = [given for (before, _), (name, given) in pairwise(calls) if name and not before]
    names = [name for name, _ in calls if name]
    after_gaps = [name for name, given in calls if any(given is tensor for tensor in handed_on)]
    last = [name for name in names[-1:] if name not in after_gaps]
    steps = []
    for step in (after_gaps, last):
        called_once = [name for name in step if names.count(name) == 1]
        if called_once:
            steps.append(called_once)
    return steps


def refit_to_original(
    model: nn.Module, original: nn.Module, names: Sequence[str], batches: Iterable[Inputs], deadline: float
) -> None:
    """Refit these layers of `model` by least squares, in place. A layer that has lost outputs is left as it is."""
    layers: dict[str, Any] = {name: model.get_submodule(name) for name in names}
    layers = {
        name: layer
        for name, layer in layers.items()
        if _output_count(layer) == _output_count(original.get_submodule(name))
    }
    wanted: dict[str, torch.Tensor] = {}
    # For each layer, these are the number of rows and the two sides of the normal equations.
    sums: dict[str, Any] = dict.fromkeys(layers, (0, 0.0, 0.0))

    def keep(name: str, layer: nn.Module, args: Any, output: torch.Tensor) -> None:
        wanted[name] = output.clone()

    @torch.autocast("cpu", enabled=False)
    def add(name: str, layer: Any, args: Any, output: torch.Tensor) -> None:
        rows = rows_of(layer, args[0]).flatten(0, 1).float()
        channel_axis = 1 if layer.weight.ndim > 2 else -1
        missing = (wanted[name].float() - output).movedim(channel_axis, -1).reshape(len(rows), -1).float()
        if layer.bias is not None:
            rows = torch.cat([rows, rows.new_ones(len(rows), 1)], dim=1)
        count, products, pulls = sums[name]
        sums[name] = count + len(rows), products + rows.T @ rows, pulls + rows.T @ missing

    def share_seen(name: str) -> float:
        """Return the rows that the layer has seen, as a share of those that it needs."""
        count, products, _ = sums[name]
        return count / min(ROWS_PER_INPUT * len(products), MIN_ROWS)

    if not layers:
        return
    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(original.get_submodule(name).register_forward_hook(partial(keep, name)))
            hooks.enter_context(layer.register_forward_hook(partial(add, name)))
        for batch in batches:
            quick_call(original, batch)()
            quick_call(model, batch)()
            seen = min(map(share_seen, layers))
            progress.report("refitting to the original's outputs", seen, 1)
            if seen >= 1 or time.monotonic() > deadline:
                break
    for name, (count, products, pulls) in sums.items():
        _solve_and_update(layers[name], count, products.double(), pulls.double())


def _output_count(layer: Any) -> int:
    return len(matrix_of(layer))


def _solve_and_update(layer: Any, count: int, products: torch.Tensor, pulls: torch.Tensor) -> None:
    """Solve the damped normal equations, and add the solution to the layer's weight and bias if it is finite."""
    damping = max(DAMPING, PRIOR_ROWS * len(products) / count) * products.diagonal().mean()
    products.diagonal().add_(damping.clamp(min=1e-30))
    change = torch.linalg.solve(products, pulls).T
    weight = matrix_of(layer)
    if change.isfinite().all():
        weight += change[:, : weight[0].numel()].reshape(weight.shape).to(weight)
        if layer.bias is not None:
            layer.bias += change[:, -1].to(weight)
