"""Proving that pruning happened, to the weights that really run; and saying what it left alone."""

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

# Missing `prune` by more than these is no longer a matter of rounding.
SHORTFALL, OVERSHOOT = 0.02, 0.05
# Where pruning applies to less of the parameters than this, `sparsity` says little about the model.
MOST_PARAMETERS = 0.8
_KERNELS = (
    *(functional.linear, functional.conv1d, functional.conv2d, functional.conv3d),
    *(functional.conv_transpose1d, functional.conv_transpose2d, functional.conv_transpose3d),
)


def prove(pruned: Workload, dense: Workload, share: float, exclude: Sequence[str]) -> list[str]:
    """Notes on where the pruned model falls short of what was asked. Raises if the pruning had no effect."""
    if rebuilt := _run_without_their_zeros(pruned):
        raise Unsupported(
            f"The layers {some(rebuilt)} compute their weights anew on each call, so zeros would never reach a kernel. "
            "List them in stage.pruning.exclude, or use prune_method=channels."
        )
    before, after = (included_weights(workload.model, exclude) for workload in (dense, pruned))
    total = sum(weight.numel() for weight in before.values())
    reached = 1 - sum(int(weight.count_nonzero()) for weight in after.values()) / total
    if not reached and share * min(weight.numel() for weight in before.values()) >= 1:
        raise UserError("Pruning removed no weight from this model. Try another prune_method.")
    notes = (
        [f"Pruning removed {reached:.1%} of the weights, not the {share:.0%} asked."]
        if reached < share - SHORTFALL
        else []
    )
    had = 1 - sum(int(weight.count_nonzero()) for weight in before.values()) / total
    if reached > max(share, had) + OVERSHOOT:
        notes.append(f"Pruning removed {reached:.1%} of the weights, more than the {share:.0%} asked.")
    return [*notes, *_left_alone(dense.model, before), *_tied(dense.model, before)]


def _left_alone(model: nn.Module, included: Mapping[str, torch.Tensor]) -> list[str]:
    # By layer, since a parametrized weight is made of parameters of other names.
    layers = tuple(
        f"{name.rpartition('.')[0]}.".lstrip(".") for name in included if name not in dict(model.named_parameters())
    )
    taken = {id(weight) for weight in included.values()}
    others = {n: p.numel() for n, p in model.named_parameters() if id(p) not in taken and not n.startswith(layers)}
    count = sum(weight.numel() for weight in included.values())
    if (share := count / (count + sum(others.values()))) >= MOST_PARAMETERS:
        return []
    largest = sorted(others, key=others.__getitem__, reverse=True)
    return [f"Pruning applies to only {share:.1%} of this model's parameters, and left {some(largest)} alone."]


def _tied(model: nn.Module, included: Mapping[str, torch.Tensor]) -> list[str]:
    embeddings = {
        id(m.weight): name for name, m in model.named_modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)
    }
    return [
        f"{name} is tied to the embedding {embeddings[id(weight)]}, which was pruned with it; "
        f"'stage.pruning.exclude=[{name}]' leaves both alone."
        for name, weight in included.items()
        if id(weight) in embeddings
    ]


class _Kernels(TorchFunctionMode):
    """Compares the weight that a layer hands to its kernel with the one that it stores."""

    def __init__(self) -> None:
        super().__init__()
        self.layer: tuple[str, torch.Tensor] | None = None
        self.rebuilt: dict[str, None] = {}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.layer and func in _KERNELS:
            (name, stored), used = self.layer, args[1] if len(args) > 1 else kwargs["weight"]
            if used.numel() == stored.numel() and 2 * int((used == 0).sum()) < int((stored == 0).sum()):
                self.rebuilt[name] = None
        return func(*args, **(kwargs or {}))


def _run_without_their_zeros(workload: Workload) -> list[str]:
    model, kernels = workload.model, _Kernels()
    weights = {name.rpartition(".")[0]: (name, weight) for name, weight in prunable_weights(model).items()}
    layers = {model.get_submodule(path): (path or name, weight) for path, (name, weight) in weights.items()}
    # torch's own layers use what they store.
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
