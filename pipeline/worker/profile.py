"""Looking a model and its data over, so that a search can be planned."""

import time
from contextlib import suppress
from dataclasses import replace

import msgspec
import torch

from pipeline.core.errors import NotInstalled, UserError
from pipeline.core.results.metrics import Metric
from pipeline.core.results.profile import Profile, Refusal
from pipeline.core.settings import Settings
from pipeline.core.settings.sections import PruningOptions
from pipeline.data.calibration import open_calibration
from pipeline.data.kinds import open_dataset
from pipeline.measure.clocks import clock_for
from pipeline.measure.machine.device_lock import device_to_itself
from pipeline.models.build import is_hugging_face, is_own_code
from pipeline.models.layers import prunable_weights
from pipeline.pruning.methods.structures import Structures
from pipeline.stages.runtime import checked_runtime
from pipeline.tasks.common.task import Task
from pipeline.worker.steps.chain import final_workload
from pipeline.worker.steps.environment import prepare_process
from pipeline.worker.steps.quality import evaluation_of
from pipeline.workload import Workload


def profile(settings: Settings, sweep: str) -> Profile:
    """Return the profile of the unoptimised model at batch size 1.

    The scores that `data.evaluate` gives it are kept for the jobs of this sweep.
    """
    settings, _ = prepare_process(replace(settings.unoptimised(), batch_size=1))
    data = settings.data
    start = time.monotonic()
    workload = final_workload(settings)
    build_seconds = time.monotonic() - start
    if data.eval and not (settings.weights or is_own_code(settings.model) or is_hugging_face(settings.model)):
        raise UserError(
            f"model={settings.model} has random weights, so there is no accuracy to keep. "
            "Add weights=pretrained, or the path of your checkpoint."
        )
    clock = clock_for(workload.device, own_streams=True, cold_cache=False)
    with device_to_itself(workload.device), workload.active():
        sample_ms = min(clock.time_ms(workload.bind()) for _ in range(1 if workload.new_tokens else 2))
    calibration = open_calibration(workload, data, settings.seed, settings.project)
    evaluation = None
    if data.eval and not data.evaluate:
        evaluation = open_dataset("data.eval", data.eval, workload, data, settings.project)
    start = time.monotonic()
    metrics = _metrics_of(workload, settings, sweep, has_samples=len(calibration) > 1)
    weights = prunable_weights(workload.model).values()
    feedforward_share, block_share = _shares_of_structures(workload, settings)
    convolution_weights = sum(weight.numel() for weight in weights if weight.ndim > 2)
    all_weights = sum(weight.numel() for weight in weights)
    return Profile(
        own_evaluation_seconds=time.monotonic() - start if data.evaluate else 0,
        build_seconds=build_seconds,
        sample_seconds=sample_ms / 1000,
        threads=torch.get_num_threads(),
        calibration_samples=len(calibration) if calibration.is_real else 0,
        eval_samples=len(evaluation) if evaluation else 0,
        metrics=metrics,
        convolution_share=convolution_weights / max(all_weights, 1),
        feedforward_share=feedforward_share,
        block_share=block_share,
        generates=bool(workload.new_tokens),
    )


def refusals(jobs: list[Settings], generates: bool) -> list[Refusal | None]:
    """Return for each job why its runtime cannot do what it asks on this machine, or None if it can."""
    resolved, _ = prepare_process(jobs[0])
    device = torch.device(resolved.device)
    found: list[Refusal | None] = []
    for settings in jobs:
        try:
            checked_runtime(settings, device, generates)
            found.append(None)
        except UserError as error:
            found.append(Refusal(str(error), is_not_installed=isinstance(error, NotInstalled)))
    return found


def _metrics_of(workload: Workload, settings: Settings, sweep: str, has_samples: bool) -> list[Metric]:
    """Return the metrics of quality that a scored job will have."""
    data = settings.data
    if data.evaluate or data.eval:
        evaluation = evaluation_of(workload, settings, sweep)
        assert evaluation
        if not isinstance(evaluation, Task):
            return list(evaluation.score(workload, workload))
        return [metric for metric in evaluation.metrics if evaluation.has_labels or metric.is_relative]
    # The search has yet to say how many calibration samples it holds out, and any number shows the task.
    evaluation = evaluation_of(workload, replace(settings, data=replace(data, holdout=1))) if has_samples else None
    return [metric for metric in evaluation.metrics if metric.is_relative] if evaluation else []


def _shares_of_structures(workload: Workload, settings: Settings) -> tuple[float, float]:
    """Return the shares of the weights in feed-forward layers and in blocks, or zeros if it cannot be pruned."""
    options = msgspec.convert(settings.options("pruning"), PruningOptions)
    if "pruning" not in settings.stages or workload.new_tokens:
        return 0, 0
    # A model whose structure cannot be followed is not pruned.
    with suppress(UserError, RuntimeError), workload.active():
        return Structures(workload.model, 0, options, workload.inputs).removable_shares()
    return 0, 0
