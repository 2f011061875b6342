"""Copying a model to another device or precision, without first holding it twice as it is."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import nn


def converted_copy(model: nn.Module, convert: Callable[[torch.Tensor], torch.Tensor]) -> nn.Module:
    """Return a deep copy whose plain weights and buffers are what `convert` makes of them. Tied weights stay tied."""
    made: dict[int, Any] = {}
    for tensor in (*model.parameters(), *model.buffers()):
        converted = convert(tensor) if type(tensor) in (nn.Parameter, torch.Tensor) else tensor
        if converted is not tensor:
            is_weight = isinstance(tensor, nn.Parameter)
            made[id(tensor)] = nn.Parameter(converted.detach(), tensor.requires_grad) if is_weight else converted
            vars(made[id(tensor)]).update(vars(tensor))
    return copy.deepcopy(model, made)


def choose_kernels_again(module: Any) -> None:
    """Give each model of transformers in the module the kernels that `device_map` would have for its present device.

    Where the `kernels` package is installed, `from_pretrained` picks them for the device that it loads onto.
    """
    if getattr(module, "use_kernels", False) is True and hasattr(module, "set_use_kernels"):
        module.set_use_kernels(True)
        return
    for child in module.children():
        choose_kernels_again(child)
