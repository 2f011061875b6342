"""Training a pruned model to compute what the dense one does, layer by layer and at its output."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from pipeline.pruning.methods.channel_choice import is_plain
from pipeline.workload.tensors import Inputs, tensors_in

# The learning rate warms up over about this share of the budget.
WARMUP_SHARE = 0.05
# Each batch moves the running mean of a layer's inputs by this share.
MEAN_MOMENTUM = 0.05
# Scores are divided by this before the softmax, which softens the distributions that are compared.
TEMPERATURE = 2


def distil(
    student: nn.Module,
    teacher: nn.Module,
    batches: Iterator[Inputs],
    *,
    augment: Callable[[Inputs], Inputs],
    kept_inputs: dict[str, list[int]],
    learning_rate: float,
    spent: Callable[[], float],
    output_weight: float,
    bind: Callable[[nn.Module, Inputs], Callable[[], Any]],
) -> Iterator[float]:
    """Train the student on the batches, and yield each step's loss.

    The student stays in eval mode, since small batches would spoil its BatchNorm statistics.
    """
    for module in student.modules():
        # Few of an embedding's rows are ever seen, and a step through all of them is slow.
        if isinstance(module, nn.Embedding):
            module.requires_grad_(False)
    parameters = [parameter for parameter in student.parameters() if parameter.requires_grad]
    scales = [_scale_of(parameter.detach()) for parameter in parameters]
    means: dict[torch.Tensor, torch.Tensor] = {}
    optimiser = torch.optim.Adam(parameters, fused=True)
    with _layer_inputs(student) as learnt, _layer_inputs(teacher) as taught:
        for batch in batches:
            batch = augment(batch)
            with torch.no_grad():
                wanted = tensors_in(bind(teacher, batch)())
            got = tensors_in(bind(student, batch)())
            layer_errors = [
                _relative_error(
                    learnt[name], _kept_channels(taught[name], student.get_submodule(name), kept_inputs.get(name))
                )
                for name in learnt
            ]
            output_errors = [
                output_weight * _output_error(output.float(), target.float())
                for output, target in zip(got, wanted, strict=True)
                if output.is_floating_point()
            ]
            loss = sum(torch.stack(errors).mean() for errors in (layer_errors, output_errors) if errors)
            assert isinstance(loss, torch.Tensor)
            share = min(spent(), 1.0)
            warmup = min(share / WARMUP_SHARE + 0.1, 1)
            rate = learning_rate * warmup * (1 + math.cos(math.pi * share)) / 2
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            loss.backward()
            for name, given in learnt.items():
                _update_input_mean(means, student.get_submodule(name), given.detach())
            _step(optimiser, parameters, scales, means)
            yield float(loss.detach())


def _update_input_mean(means: dict[torch.Tensor, torch.Tensor], layer: Any, given: torch.Tensor) -> None:
    """Update the running mean of each of the layer's input channels, which is shaped to multiply its weight."""
    channels = given.movedim(-1 if isinstance(layer, nn.Linear) else 1, -1)
    kernel_axes = [1] * (layer.weight.ndim - 2)
    mean = channels.mean(dim=tuple(range(channels.ndim - 1))).view(1, -1, *kernel_axes)
    means[layer.weight] = torch.lerp(means.get(layer.weight, mean), mean, MEAN_MOMENTUM)


@torch.no_grad()
def _step(
    optimiser: torch.optim.Optimizer,
    parameters: Sequence[torch.Tensor],
    scales: Sequence[torch.Tensor],
    means: dict[torch.Tensor, torch.Tensor],
) -> None:
    """Take an optimiser step that leaves each filter's mean output to the biases.

    Inputs after a ReLU are all positive, so steps in a filter's thousands of weights add up to a shift
    that swamps what is learnt. BatchNorm in training mode would take it out; here that is done by hand.
    """
    directions = {
        weight: _normalise_filters(mean * (weight != 0)) for weight, mean in means.items() if weight.grad is not None
    }
    for weight, direction in directions.items():
        _project_out(direction, weight.grad)
    before = [parameter.clone() for parameter in parameters]
    optimiser.step()
    for parameter, old, scale in zip(parameters, before, scales, strict=True):
        parameter.sub_(old)
        if parameter in directions:
            _project_out(directions[parameter], parameter)
        parameter.mul_(scale).add_(old)


def _normalise_filters(filters: torch.Tensor) -> torch.Tensor:
    """Scale each filter to unit length, in place, and return the filters."""
    return filters.div_(torch.linalg.vector_norm(filters, dim=tuple(range(1, filters.ndim)), keepdim=True) + 1e-20)


def _project_out(direction: torch.Tensor, change: Any) -> None:
    """Subtract from each filter of `change`, in place, its component along that filter's unit `direction`."""
    change.addcmul_(direction, (change * direction).sum(dim=tuple(range(1, change.ndim)), keepdim=True), value=-1)


def _scale_of(parameter: torch.Tensor) -> torch.Tensor:
    """Return the root mean square of each filter, by which its steps are scaled.

    BatchNorm magnifies a faint filter, and with it any step taken in that filter.
    """
    if parameter.ndim < 2:
        return parameter.square().mean().sqrt().clamp(min=0.01)
    return parameter.square().mean(dim=tuple(range(1, parameter.ndim)), keepdim=True).sqrt()


def _relative_error(got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Return the mean squared error as a share of the variance of `wanted`."""
    return nn.functional.mse_loss(got, wanted) / wanted.var().clamp(min=1e-30)


def _output_error(got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Return the relative squared error, plus the KL divergence if the output is a matrix of class scores.

    Squared error alone attends to the many unlikely classes, and blunts the likeliest.
    """
    if got.ndim != 2:
        return _relative_error(got, wanted)
    learnt, taught = ((scores / TEMPERATURE).log_softmax(dim=1) for scores in (got, wanted))
    return _relative_error(got, wanted) + nn.functional.kl_div(learnt, taught, log_target=True, reduction="batchmean")


def _kept_channels(features: torch.Tensor, layer: nn.Module, kept: list[int] | None) -> torch.Tensor:
    """Return the teacher's features in just the channels that the student's layer has kept."""
    if kept is None:
        return features
    return features[..., kept] if isinstance(layer, nn.Linear) else features[:, kept]


@contextmanager
def _layer_inputs(model: nn.Module) -> Iterator[dict[str, torch.Tensor]]:
    """Yield a dict that holds each linear or convolution layer's latest input.

    Unlike outputs, inputs are not overwritten by in-place activations.
    """
    seen: dict[str, torch.Tensor] = {}

    def keep(name: str, layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        seen[name] = inputs[0].float()

    hooks = [
        layer.register_forward_pre_hook(partial(keep, name)) for name, layer in model.named_modules() if is_plain(layer)
    ]
    try:
        yield seen
    finally:
        for hook in hooks:
            hook.remove()
