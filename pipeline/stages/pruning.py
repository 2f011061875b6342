"""The stage that prunes a copy of the model, and recovers its accuracy if asked."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from pipeline.core import entry_points
from pipeline.core.errors import Unsupported, some
from pipeline.core.settings import Settings
from pipeline.core.settings.rules import timed_settings
from pipeline.core.settings.sections import PruningOptions
from pipeline.data.calibration import calibrated_on, open_calibration
from pipeline.models.recurrent import with_flat_weights
from pipeline.pruning.method import Method
from pipeline.pruning.methods.part_costs import PartTimer
from pipeline.pruning.methods.structures import Structures
from pipeline.pruning.parametrizations import fold_parametrizations
from pipeline.pruning.proof import prove
from pipeline.pruning.recovery.recover import prune_and_recover
from pipeline.runtimes.part_timing import time_parts
from pipeline.stages.runtime import checked_runtime, target_of
from pipeline.workload import Workload, on_device


def pruning(workload: Workload, settings: Settings, **options: Any) -> Workload:
    """Remove the share `prune` of the weights by `prune_method`, then apply `recovery`."""
    if settings.prune == 0:
        return workload
    registered = entry_points.find("prune_method", settings.prune_method)
    structures = entry_points.structures_in(settings.prune_method)
    if workload.new_tokens and (settings.recovery != "none" or structures or settings.prune_method == "channels"):
        raise Unsupported(
            "A model that generates can only have weights set to zero, without recovery. Use prune_method=magnitude, "
            "or set task=other to prune and time one forward pass."
        )
    model = copy.deepcopy(workload.model)
    folded = fold_parametrizations(model)
    # The workload's flags must apply already, since cuDNN keeps the plan of a shape's first call.
    with registered.blamed(only_if_on_the_stack=True), workload.flags.applied(), on_device(workload.device):
        method = registered.load(Method)(
            model, settings.prune, msgspec.convert(options, PruningOptions), workload.one_sample().inputs
        )
        if not method.weights:
            raise Unsupported(
                "This model has no convolution, linear, recurrent or attention weight to prune, outside those excluded."
            )
        if isinstance(method, Structures):
            method.kinds = structures or method.kinds
            if method.options.timed_in:
                engine = timed_settings(settings, method.options.timed_in)
                method.timer = _part_timer(workload, engine)
                method.runs_on_one_token = checked_runtime(engine, workload.device).starts_from_onnx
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
    pruned = workload.replace(model=with_flat_weights(model), curve=tuple(report.curve))
    notes = [*report.notes, *prove(pruned, workload, settings.prune, method.options.exclude)]
    if folded:
        notes.append(
            f"{some(folded)} became plain weights, so that zeros last. Not computing them is a speed-up of its own."
        )
    return pruned.noting(*notes, figures=report.figures, facts=report.facts)


def _part_timer(workload: Workload, engine_settings: Settings) -> PartTimer:
    """Return a function that times parts of the model in the runtime that these settings name."""
    runtime = checked_runtime(engine_settings, workload.device)
    target = target_of(engine_settings, workload.device)
    return partial(time_parts, runtime, target, engine_settings.project.cache)
