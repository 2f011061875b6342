"""A pruned copy, with accuracy recovered if asked."""

import copy
from typing import Any

import msgspec

from pipeline.errors import Unsupported
from pipeline.pruning.method import method_named
from pipeline.pruning.recovery import prune_and_recover
from pipeline.settings import PruningOptions, Settings
from pipeline.workload import Workload


def pruning(workload: Workload, settings: Settings, **options: Any) -> Workload:
    if settings.prune == 0:
        return workload
    model = copy.deepcopy(workload.model)
    method = method_named(settings.prune_method)(
        model, settings.prune, msgspec.convert(options, PruningOptions), workload.one_sample().inputs
    )
    if not method.weights:
        raise Unsupported("This model has no convolution, linear or attention weight to prune, outside those excluded.")
    if settings.recovery == "none":
        method.finish()
        report = method.report
    else:
        report = prune_and_recover(method, workload, settings)
    method.check()
    pruned = workload.replace(model=model, curve=tuple(report.curve))
    return pruned.noting(*report.notes, figures=report.figures, facts=report.facts)
