"""Orders a feed-forward layer's neurons for removal, and finds the weights that make up for the removed ones.

This is the optimal brain surgeon with Kronecker-factored curvature. H is the covariance of the neurons, and G that of
the outputs' gradient at the layer's result. Changing the reader's weights by D then costs tr(G D H Dᵀ).
"""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from pipeline.core import progress
from pipeline.models.layers import matrix_of
from pipeline.models.recurrent import differentiable
from pipeline.pruning.methods.feedforward_graph import FeedForward
from pipeline.pruning.methods.quick_calls import quick_call
from pipeline.pruning.recovery.reconstruction import DAMPING, MIN_ROWS, ROWS_PER_INPUT
from pipeline.workload.tensors import Inputs, tensors_in

# The neurons go in this many steps, after each of which the others are weighed again.
STEPS = 24


@dataclass
class NeuronOrder:
    """The order in which to remove one feed-forward layer's neurons, with their means and covariance."""

    mean: torch.Tensor
    covariance: torch.Tensor
    # The neuron to remove first comes first.
    order: torch.Tensor
    # Entry n is the error of the model's outputs once n neurons are removed, in an arbitrary unit.
    errors: torch.Tensor

    def refitted(self, weight: torch.Tensor, removed: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the reader's least-squares weights, with zeros for removed neurons, and what to add to its bias."""
        kept = self.order[removed:]
        gone = self.order[:removed]
        among_kept = self.covariance[kept]
        original = weight.to("cpu", torch.float32)
        stand_ins = torch.cholesky_solve(among_kept[:, gone], torch.linalg.cholesky(among_kept[:, kept]))
        fitted = torch.zeros_like(original)
        fitted[:, kept] = original[:, kept] + original[:, gone] @ stand_ins.T
        return fitted.to(weight), ((original - fitted) @ self.mean).to(weight)


class _Moments:
    """Running sums for the moments of a layer's neurons and of the gradient at its result.

    Each row counts by how much it moves the outputs, so padding counts for nothing and a class token for much.
    """

    def __init__(self) -> None:
        self.weight = 0.0
        self.sums: Any = 0.0
        self.products: Any = 0.0
        self.gradients: Any = 0.0

    def add(self, neurons: torch.Tensor, gradient: torch.Tensor) -> None:
        # A row counts by the norm and not its square, or the few samples near a class boundary would decide alone.
        weights = gradient.norm(dim=1).nan_to_num(0, 0, 0)
        used = weights > 0
        roots = weights[used, None].sqrt()
        neurons = neurons[used] * roots
        gradient = gradient[used] / roots
        self.weight += float(weights.sum())
        self.sums += (neurons * roots).sum(dim=0)
        self.products += neurons.T @ neurons
        self.gradients += gradient.T @ gradient


def neuron_orders(
    model: nn.Module, parts: Sequence[FeedForward], batches: Iterable[Inputs], deadline: float
) -> dict[str, NeuronOrder]:
    """Return each layer's order by its reader's name, from as many batches as are needed and there is time for."""
    moments = {part.reader: _Moments() for part in parts}
    wanted = max(MIN_ROWS, *(ROWS_PER_INPUT * part.width for part in parts))
    rows = 0
    for batch in batches:
        seen = _neurons_and_gradients(model, parts, batch)
        for name, neurons, gradient in seen:
            moments[name].add(neurons, gradient)
        rows += max((len(neurons) for _, neurons, _ in seen), default=0)
        progress.report("watching the dense model", min(rows, wanted), wanted)
        if rows >= wanted or time.monotonic() > deadline:
            break
    orders = {}
    for done, part in enumerate(parts):
        progress.report("ranking neurons", done, len(parts))
        reader = model.get_submodule(part.reader)
        orders[part.reader] = _removal_order(reader, moments.pop(part.reader), part.head_size)
    return orders


def _neurons_and_gradients(
    model: nn.Module, parts: Sequence[FeedForward], batch: Inputs
) -> list[tuple[str, torch.Tensor, torch.Tensor]]:
    """Run the batch. For each call of a reader, return its name, its input and the gradient at its output."""
    calls: list[tuple[str, torch.Tensor, torch.Tensor]] = []

    def watch(name: str, layer: nn.Module, args: tuple[torch.Tensor, ...], output: torch.Tensor) -> torch.Tensor:
        # The gradient at these added zeros is the gradient at the layer's output.
        added = torch.zeros_like(output, requires_grad=True)
        calls.append((name, args[0].detach(), added))
        return output + added

    with ExitStack() as hooks, torch.enable_grad(), differentiable(model):
        for part in parts:
            hooks.enter_context(model.get_submodule(part.reader).register_forward_hook(partial(watch, part.reader)))
        outputs = [output for output in tensors_in(quick_call(model, batch)()) if output.requires_grad]
        # Along a random direction of the outputs, the gradient's square has the mean that G needs.
        directions = [torch.randn_like(output) / output.detach().square().mean().sqrt() for output in outputs]
        gradients: Sequence[torch.Tensor] = [torch.randn_like(added) for _, _, added in calls]
        # Outputs without a gradient are indices. The random gradients then stay, so that all rows count alike.
        if outputs:
            gradients = torch.autograd.grad(
                outputs, [added for _, _, added in calls], directions, materialize_grads=True
            )
    return [
        (name, neurons.reshape(-1, neurons.shape[-1]).float(), gradient.reshape(-1, gradient.shape[-1]).float())
        for (name, neurons, _), gradient in zip(calls, gradients, strict=True)
    ]


def _removal_order(reader: Any, moments: _Moments, head_size: int) -> NeuronOrder:
    """Return the order in which removing the reader's input neurons costs least, chosen greedily in steps."""
    weight = matrix_of(reader).to("cpu", torch.float64)
    width = weight.shape[1]
    if not moments.weight:
        # The model's outputs never depended on this layer, so any order will do.
        return NeuronOrder(torch.zeros(width), torch.eye(width), torch.arange(width), torch.zeros(width + 1))
    # Without a bias, the other neurons must stand in for a removed one's mean too.
    mean_factor = 0 if reader.bias is None else 1
    mean = moments.sums.cpu() / moments.weight * mean_factor
    covariance = moments.products.cpu() / moments.weight - torch.outer(mean, mean)
    covariance.diagonal().add_(DAMPING * covariance.diagonal().mean().clamp(min=1e-12))
    values, vectors = torch.linalg.eigh(moments.gradients.cpu().double())
    weight = (vectors * (values / values.max()).clamp(min=0).sqrt()).T @ weight
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance.double()))

    neurons_per_step = math.ceil(width / STEPS)
    alive = torch.arange(width)
    order = []
    errors = []
    while len(alive):
        if head_size > 1:
            gone, kept = _cheapest_head(weight, inverse, head_size)
        else:
            ranked = (weight.square().sum(dim=0) / inverse.diagonal()).argsort(stable=True)
            gone, kept = ranked.tensor_split([neurons_per_step])
        root = torch.linalg.cholesky(inverse[gone][:, gone])
        lost = torch.linalg.solve_triangular(root, weight[:, gone].T, upper=False)
        shares = torch.linalg.solve_triangular(root, inverse[gone][:, kept], upper=False)
        weight = weight[:, kept] - lost.T @ shares
        inverse = inverse[kept][:, kept] - shares.T @ shares
        order.append(alive[gone])
        errors.append(lost.square().sum(dim=1))
        alive = alive[kept]
    return NeuronOrder(mean, covariance, torch.cat(order), torch.cat([torch.zeros(1), *errors]).cumsum(0).float())


def _cheapest_head(weight: torch.Tensor, inverse: torch.Tensor, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the neurons of the head whose removal costs least once the others are refitted, and all other neurons."""
    heads = torch.arange(weight.shape[1]).view(-1, size)
    costs = [(weight[:, one].T * torch.linalg.solve(inverse[one][:, one], weight[:, one].T)).sum() for one in heads]
    is_cheapest = torch.arange(len(heads)) == torch.stack(costs).argmin()
    return heads[is_cheapest].flatten(), heads[~is_cheapest].flatten()
