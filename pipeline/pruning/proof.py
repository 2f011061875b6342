"""Checks that pruning reached the weights that really run, and reports what it left alone."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from pipeline.core.errors import Unsupported, UserError, some
from pipeline.models.layers import prunable_weights
from pipeline.models.probe import call_model
from pipeline.pruning.method import included_weights
from pipeline.workload import Workload

# Removing this much less than `prune` is no longer a matter of rounding.
SHORTFALL = 0.02
# Removing this much more than `prune` is no longer a matter of rounding either.
OVERSHOOT = 0.05
# Where pruning applies to less of the parameters than this, `sparsity` says little about the model.
MOST_PARAMETERS = 0.8
_KERNELS = (
    functional.linear,
    functional.conv1d,
    functional.conv2d,
    functional.conv3d,
    functional.conv_transpose1d,
    functional.conv_transpose2d,
    functional.conv_transpose3d,
)


def prove(pruned: Workload, dense: Workload, share: float, exclude: Sequence[str]) -> list[str]:
    """Return notes on where the pruned model differs from what was asked. Raises if the pruning had no effect."""
    if rebuilt := _layers_that_lose_zeros(pruned):
        raise Unsupported(
            f"The layers {some(rebuilt)} compute their weights anew on each call, so zeros would never reach a kernel. "
            "List them in stage.pruning.exclude, or use prune_method=channels."
        )
    before = included_weights(dense.model, exclude)
    after = included_weights(pruned.model, exclude)
    total = sum(weight.numel() for weight in before.values())
    reached = 1 - sum(int(weight.count_nonzero()) for weight in after.values()) / total
    if not reached and share * min(weight.numel() for weight in before.values()) >= 1:
        raise UserError("Pruning removed no weight from this model. Try another prune_method.")
    notes = []
    if reached < share - SHORTFALL:
        notes.append(f"Pruning removed {reached:.1%} of the weights, not the {share:.0%} asked.")
    already_zero = 1 - sum(int(weight.count_nonzero()) for weight in before.values()) / total
    if reached > max(share, already_zero) + OVERSHOOT:
        notes.append(f"Pruning removed {reached:.1%} of the weights, more than the {share:.0%} asked.")
    return [*notes, *_notes_on_unpruned_parameters(dense.model, before), *_notes_on_tied_weights(dense.model, before)]


def _notes_on_unpruned_parameters(model: nn.Module, included: Mapping[str, torch.Tensor]) -> list[str]:
    """Return a note if pruning applies to too few of the model's parameters, or else an empty list."""
    # A parametrized weight is made of parameters with other names, so its whole layer counts as included.
    parameters = dict(model.named_parameters())
    parametrized = tuple(f"{name.rpartition('.')[0]}.".lstrip(".") for name in included if name not in parameters)
    included_ids = {id(weight) for weight in included.values()}
    others = {
        name: parameter.numel()
        for name, parameter in parameters.items()
        if id(parameter) not in included_ids and not name.startswith(parametrized)
    }
    count = sum(weight.numel() for weight in included.values())
    share = count / (count + sum(others.values()))
    if share >= MOST_PARAMETERS:
        return []
    largest = sorted(others, key=others.__getitem__, reverse=True)
    return [f"Pruning applies to only {share:.1%} of this model's parameters, and left {some(largest)} alone."]


def _notes_on_tied_weights(model: nn.Module, included: Mapping[str, torch.Tensor]) -> list[str]:
    """Return a note for each pruned weight that an embedding shares."""
    embeddings = {
        id(module.weight): name
        for name, module in model.named_modules()
        if isinstance(module, nn.Embedding | nn.EmbeddingBag)
    }
    return [
        f"{name} is tied to the embedding {embeddings[id(weight)]}, which was pruned with it; "
        f"'stage.pruning.exclude=[{name}]' leaves both alone."
        for name, weight in included.items()
        if id(weight) in embeddings
    ]


class _KernelWatcher(TorchFunctionMode):
    """Compares the weight that a layer hands to its kernel with the one that it stores."""

    def __init__(self) -> None:
        super().__init__()
        self.layer: tuple[str, torch.Tensor] | None = None
        self.rebuilt: dict[str, None] = {}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.layer and func in _KERNELS:
            name, stored = self.layer
            used = args[1] if len(args) > 1 else kwargs["weight"]
            if used.numel() == stored.numel() and 2 * int((used == 0).sum()) < int((stored == 0).sum()):
                self.rebuilt[name] = None
        return func(*args, **(kwargs or {}))


def _layers_that_lose_zeros(workload: Workload) -> list[str]:
    """Return the names of the layers whose kernel is given under half of the zeros that they store."""
    model = workload.model
    kernels = _KernelWatcher()
    weights = {name.rpartition(".")[0]: (name, weight) for name, weight in prunable_weights(model).items()}
    layers = {model.get_submodule(path): (path or name, weight) for path, (name, weight) in weights.items()}
    # The layers of torch.nn use the weight that they store, unless a hook replaces it.
    own = [
        layer
        for layer in layers
        if not type(layer).forward.__module__.startswith("torch.nn") or layer._forward_pre_hooks
    ]
    if not own:
        return []
    with ExitStack() as hooks, kernels:
        for layer in own:
            hooks.enter_context(layer.register_forward_pre_hook(lambda m, _: setattr(kernels, "layer", layers[m])))
            hooks.enter_context(layer.register_forward_hook(lambda *_: setattr(kernels, "layer", None)))
        call_model(workload, workload.one_sample().inputs)
    return list(kernels.rebuilt)
