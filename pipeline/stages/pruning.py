"""A pruned copy."""

import copy

from pipeline.measure.weights import prunable_weights
from pipeline.pruning.magnitude import prune_by_magnitude
from pipeline.settings import Settings
from pipeline.workload import Workload


def pruning(workload: Workload, settings: Settings) -> Workload:
    if settings.prune == 0:
        return workload
    model = copy.deepcopy(workload.model)
    prune_by_magnitude(prunable_weights(model), settings.prune)
    return workload.replace(model=model)
