"""Weights that a layer computes on each call, in which zeros would not last."""

from contextlib import suppress

from torch import nn
from torch.nn.utils import parametrize, prune

from pipeline.models.layers import prunable_weights


def fold_parametrizations(model: nn.Module) -> list[str]:
    """Make each prunable weight a plain parameter of the same value, in place. Returns those that were not."""
    folded = []
    for name, weight in prunable_weights(model).items():
        path, _, attribute = name.rpartition(".")
        layer = model.get_submodule(path)
        if parametrize.is_parametrized(layer, attribute):
            # A copy shares its class with the original, and removing a parametrization changes the class.
            kind = type(layer)
            layer.__class__ = type(kind.__name__, kind.__bases__, dict(vars(kind)))
            parametrize.remove_parametrizations(layer, attribute)
            folded.append(name)
        elif not isinstance(weight, nn.Parameter):
            for remove in (nn.utils.remove_weight_norm, nn.utils.remove_spectral_norm, prune.remove):
                with suppress(ValueError):  # it is not of that kind
                    remove(layer, attribute)
                    folded.append(name)
        if name in folded and not isinstance(now := getattr(layer, attribute), nn.Parameter):
            delattr(layer, attribute)  # torch leaves a buffer where nothing needed gradients
            layer.register_parameter(attribute, nn.Parameter(now))
    model.requires_grad_(False)
    return folded
