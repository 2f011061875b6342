"""What cuDNN demands of recurrent layers. On a CPU none of it changes an answer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn


def with_flat_weights(model: nn.Module) -> nn.Module:
    """Flatten the weights of the recurrent layers in place, and return the same model.

    A copied model's recurrent weights lie apart in memory, and cuDNN would gather them anew in every call.
    """
    for layer in _recurrent_layers(model):
        layer.flatten_parameters()
    return model


@contextmanager
def differentiable(model: nn.Module) -> Iterator[None]:
    """Let gradients flow through the model's recurrent layers for the length of the block.

    cuDNN has no backward for a recurrent layer in eval mode, so each is called in training mode, without dropout.
    """
    dropouts: dict[nn.Module, float] = {}

    def before(layer: Any, _: Any) -> None:
        if not layer.training:
            dropouts[layer] = layer.dropout
            layer.training = True
            layer.dropout = 0.0

    def after(layer: Any, *_: Any) -> None:
        if layer in dropouts:
            layer.training = False
            layer.dropout = dropouts.pop(layer)

    with ExitStack() as hooks:
        for layer in _recurrent_layers(model):
            hooks.enter_context(layer.register_forward_pre_hook(before))
            hooks.enter_context(layer.register_forward_hook(after, always_call=True))
        yield


def _recurrent_layers(model: nn.Module) -> list[nn.RNNBase]:
    return [layer for layer in model.modules() if isinstance(layer, nn.RNNBase)]
