"""In which order a feed-forward layer's neurons can go, and the weights that make up for those that went.

This is the optimal brain surgeon with Kronecker-factored curvature. H is the covariance of the neurons, and G that of
the outputs' gradient at the layer's result. Changing the reader's weights by D then costs tr(G D H Dᵀ).
"""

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
    """Of one feed-forward layer."""

    mean: torch.Tensor  # of each neuron
    covariance: torch.Tensor
    order: torch.Tensor  # the first to go comes first
    errors: torch.Tensor  # of the model's outputs, once that many have gone; in a unit of its own

    def refitted(self, weight: torch.Tensor, removed: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The reader's weights by least squares, with zeros for the neurons that went, and what to add to its bias."""
        kept, gone = self.order[removed:], self.order[:removed]
        among_kept, original = self.covariance[kept], weight.to("cpu", torch.float32)
        stand_ins = torch.cholesky_solve(among_kept[:, gone], torch.linalg.cholesky(among_kept[:, kept]))
        fitted = torch.zeros_like(original)
        fitted[:, kept] = original[:, kept] + original[:, gone] @ stand_ins.T
        return fitted.to(weight), ((original - fitted) @ self.mean).to(weight)


class _Moments:
    """Rows count by how much they move the outputs. Padding counts for nothing, and a class token for much."""

    def __init__(self) -> None:
        self.weight = 0.0
        self.sums: Any = 0.0
        self.products: Any = 0.0
        self.gradients: Any = 0.0

    def add(self, neurons: torch.Tensor, gradient: torch.Tensor) -> None:
        # By the norm and not its square, or the few samples near a class boundary would decide alone.
        weights = gradient.norm(dim=1).nan_to_num(0, 0, 0)
        used = weights > 0
        neurons, gradient, roots = neurons[used], gradient[used], weights[used, None].sqrt()
        neurons, gradient = neurons * roots, gradient / roots
        self.weight += float(weights.sum())
        self.sums += (neurons * roots).sum(dim=0)
        self.products += neurons.T @ neurons
        self.gradients += gradient.T @ gradient


def neuron_orders(
    model: nn.Module, parts: Sequence[FeedForward], batches: Iterable[Inputs], deadline: float
) -> dict[str, NeuronOrder]:
    """By the reader's name, from as many of the batches as are needed and there is time for."""
    moments = {part.reader: _Moments() for part in parts}
    wanted, rows = max(MIN_ROWS, *(ROWS_PER_INPUT * part.width for part in parts)), 0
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
        orders[part.reader] = _ordered(model.get_submodule(part.reader), moments.pop(part.reader))
    return orders


def _neurons_and_gradients(
    model: nn.Module, parts: Sequence[FeedForward], batch: Inputs
) -> list[tuple[str, torch.Tensor, torch.Tensor]]:
    calls: list[tuple[str, torch.Tensor, torch.Tensor]] = []

    def watch(name: str, layer: nn.Module, args: tuple[torch.Tensor, ...], output: torch.Tensor) -> torch.Tensor:
        calls.append((name, args[0].detach(), torch.zeros_like(output, requires_grad=True)))
        return output + calls[-1][2]

    with ExitStack() as hooks, torch.enable_grad(), differentiable(model):
        for part in parts:
            hooks.enter_context(model.get_submodule(part.reader).register_forward_hook(partial(watch, part.reader)))
        outputs = [output for output in tensors_in(quick_call(model, batch)()) if output.requires_grad]
        # Along a random direction of the outputs, the gradient's square has the mean that G needs.
        directions = [torch.randn_like(output) / output.detach().square().mean().sqrt() for output in outputs]
        gradients: Sequence[torch.Tensor] = [torch.randn_like(added) for _, _, added in calls]
        if outputs:  # else they are indices, and all rows count alike
            gradients = torch.autograd.grad(outputs, [call[2] for call in calls], directions, materialize_grads=True)
    return [
        (name, neurons.reshape(-1, neurons.shape[-1]).float(), gradient.reshape(-1, gradient.shape[-1]).float())
        for (name, neurons, _), gradient in zip(calls, gradients, strict=True)
    ]


def _ordered(reader: Any, moments: _Moments) -> NeuronOrder:
    weight = matrix_of(reader).to("cpu", torch.float64)
    width = weight.shape[1]
    if not moments.weight:  # the outputs never depended on it
        return NeuronOrder(torch.zeros(width), torch.eye(width), torch.arange(width), torch.zeros(width + 1))
    # Without a bias, the other neurons must stand in for a removed one's mean too.
    mean = moments.sums.cpu() / moments.weight * (reader.bias is not None)
    covariance = moments.products.cpu() / moments.weight - torch.outer(mean, mean)
    covariance.diagonal().add_(DAMPING * covariance.diagonal().mean().clamp(min=1e-12))
    values, vectors = torch.linalg.eigh(moments.gradients.cpu().double())
    weight = (vectors * (values / values.max()).clamp(min=0).sqrt()).T @ weight
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance.double()))

    alive, order, errors = torch.arange(width), [], []
    while len(alive):
        ranked = (weight.square().sum(dim=0) / inverse.diagonal()).argsort(stable=True)
        gone, kept = ranked.tensor_split([-(-width // STEPS)])
        root = torch.linalg.cholesky(inverse[gone][:, gone])
        lost = torch.linalg.solve_triangular(root, weight[:, gone].T, upper=False)
        shares = torch.linalg.solve_triangular(root, inverse[gone][:, kept], upper=False)
        weight, inverse = weight[:, kept] - lost.T @ shares, inverse[kept][:, kept] - shares.T @ shares
        order.append(alive[gone])
        errors.append(lost.square().sum(dim=1))
        alive = alive[kept]
    return NeuronOrder(mean, covariance, torch.cat(order), torch.cat([torch.zeros(1), *errors]).cumsum(0).float())
