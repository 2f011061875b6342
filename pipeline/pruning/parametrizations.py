"""Turns weights that a layer computes on each call into plain parameters, since zeros in them would not last."""

from contextlib import suppress

from torch import nn
from torch.nn.utils import parametrize, prune

from pipeline.models.layers import prunable_weights


def fold_parametrizations(model: nn.Module) -> list[str]:
    """Make each prunable weight a plain parameter of the same value, in place. Return the names of those changed."""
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
                # Each of these raises ValueError if the weight is not of its kind.
                with suppress(ValueError):
                    remove(layer, attribute)
                    folded.append(name)
        if name not in folded:
            continue
        folded_weight = getattr(layer, attribute)
        if not isinstance(folded_weight, nn.Parameter):
            # torch leaves a buffer where nothing needed gradients.
            delattr(layer, attribute)
            layer.register_parameter(attribute, nn.Parameter(folded_weight))
    model.requires_grad_(False)
    return folded
