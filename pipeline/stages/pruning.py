"""A pruned copy, with accuracy recovered if asked."""

import copy
from dataclasses import replace
from typing import Any

import msgspec

from pipeline import entry_points
from pipeline.data.calibration import open_calibration
from pipeline.errors import Unsupported
from pipeline.pruning.method import Method
from pipeline.pruning.recovery import prune_and_recover
from pipeline.settings import Settings
from pipeline.settings.sections import PruningOptions
from pipeline.workload import Workload


def pruning(workload: Workload, settings: Settings, **options: Any) -> Workload:
    """Remove the share `prune` of the weights by `prune_method`, then apply `recovery`."""
    if settings.prune == 0:
        return workload
    registered, model = entry_points.find("prune_method", settings.prune_method), copy.deepcopy(workload.model)
    with registered.blamed(only_if_on_the_stack=True):
        method = registered.load(Method)(
            model, settings.prune, msgspec.convert(options, PruningOptions), workload.one_sample().inputs
        )
        if not method.weights:
            raise Unsupported(
                "This model has no convolution, linear or attention weight to prune, outside those excluded."
            )
        if settings.recovery == "none":
            method.finish()
            report = method.report
        else:
            report = prune_and_recover(
                method,
                settings.recovery,
                open_calibration(workload, settings.data, settings.seed, settings.project),
                name=settings.prune_method,
                dense=workload,
                project=settings.project,
                cache=replace(settings.project.cache, salt=registered.code_digest),
            )
        method.check()
    pruned = workload.replace(model=model, curve=tuple(report.curve))
    return pruned.noting(*report.notes, figures=report.figures, facts=report.facts)
