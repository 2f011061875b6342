"""Zeroes the smallest weights of the whole model by one threshold, without emptying any layer."""

import math

import torch

from pipeline.pruning.method import Method
from pipeline.pruning.methods.magnitude import smallest

# Every layer keeps at least this part of the share that the model as a whole keeps.
LAYER_FLOOR = 0.1


class GlobalThreshold(Method):
    """The method `prune_method=global`, which ranks the weights of all layers together."""

    def zero(self, fraction: float) -> None:
        weights = list(self.weights.values())
        scores = [weight.detach().abs().flatten().float() for weight in weights]
        for score in scores:
            protected = math.ceil(LAYER_FLOOR * (1 - self.share) * len(score))
            score[~smallest(score, len(score) - protected)] = math.inf
        together = torch.cat(scores)
        count = min(round(fraction * self.share * len(together)), int(together.isfinite().sum()))
        masks = smallest(together, count).split([len(score) for score in scores])
        for weight, mask in zip(weights, masks, strict=True):
            weight.data.masked_fill_(mask.view(weight.shape), 0)
