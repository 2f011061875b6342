"""A pruned copy, with accuracy recovered if asked."""

import copy
from dataclasses import replace
from typing import Any

import msgspec

from pipeline import entry_points
from pipeline.data.calibration import calibrated_on, open_calibration
from pipeline.errors import Unsupported, some
from pipeline.pruning.method import Method
from pipeline.pruning.parametrizations import fold_parametrizations
from pipeline.pruning.proof import prove
from pipeline.pruning.recovery import prune_and_recover
from pipeline.settings import Settings
from pipeline.settings.sections import PruningOptions
from pipeline.workload import Workload


def pruning(workload: Workload, settings: Settings, **options: Any) -> Workload:
    """Remove the share `prune` of the weights by `prune_method`, then apply `recovery`."""
    if settings.prune == 0:
        return workload
    registered, model = entry_points.find("prune_method", settings.prune_method), copy.deepcopy(workload.model)
    folded = fold_parametrizations(model)
    with registered.blamed(only_if_on_the_stack=True):
        method = registered.load(Method)(
            model, settings.prune, msgspec.convert(options, PruningOptions), workload.one_sample().inputs
        )
        if not method.weights:
            raise Unsupported(
                "This model has no convolution, linear, recurrent or attention weight to prune, outside those excluded."
            )
        if settings.recovery == "none":
            method.finish()
            report = method.report
        else:
            calibration = open_calibration(workload, settings.data, settings.seed, settings.project)
            workload = calibrated_on(workload, calibration)
            report = prune_and_recover(
                method,
                settings.recovery,
                calibration,
                name=settings.prune_method,
                dense=workload,
                project=settings.project,
                cache=replace(settings.project.cache, salt=registered.code_digest).of(workload.source.identity),
            )
        method.check()
    pruned = workload.replace(model=model, curve=tuple(report.curve))
    notes = [*report.notes, *prove(pruned, workload, settings.prune, method.options.exclude)]
    if folded:
        notes.append(
            f"{some(folded)} became plain weights, so that zeros last. Not computing them is a speed-up of its own."
        )
    return pruned.noting(*notes, figures=report.figures, facts=report.facts)
