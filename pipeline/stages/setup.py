"""The first stage, which builds the model in eval mode with a batch of one and finds the samples it is timed on."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from pipeline.core.cache import digest
from pipeline.core.errors import ModelFault, UserError
from pipeline.core.identity import Identity
from pipeline.core.settings import Settings
from pipeline.core.settings.scenarios import Generation
from pipeline.data.glimpse import glimpse_of
from pipeline.data.model_inputs import inputs_for, sample_of_another_shape, with_lengths
from pipeline.data.prompt_inputs import with_prompts
from pipeline.measure.machine.hardware import resolve_device
from pipeline.models.build import build_model, is_hugging_face
from pipeline.models.copies import choose_kernels_again
from pipeline.models.identity import sketches, with_identity
from pipeline.models.length_probe import with_length_axes
from pipeline.models.probe import probed
from pipeline.models.sources import watching_sources
from pipeline.tasks.common.choice import task_by_outputs, task_for
from pipeline.workload import CPU, Workload
from pipeline.workload.model_info import Architecture, DataGlimpse, ModelInfo, TaskTraits
from pipeline.workload.tensors import Inputs, bind_module, plain_values_in, to_device


def setup(workload: None, settings: Settings) -> Workload:
    """Build `model`, load `weights`, make a batch of one, and probe the model with it."""
    data = settings.data
    project = settings.project

    def question_for(info: ModelInfo) -> Inputs:
        """Return an input that is the same for every seed, so that all jobs know the model by the same answer."""
        return inputs_for(info, replace(settings, seed=0), data, project).example(1)

    def first_call(model: torch.nn.Module, info: ModelInfo) -> None:
        with info.scope(), torch.no_grad():
            bind_module(model, question_for(info))()

    feeds_it_data = bool(data.eval or data.evaluate or data.calibration) or "runtime" in settings.active_stages
    glimpse = cache(partial(glimpse_of, data, project))
    with watching_sources(project) as sources:
        model, info = build_model(settings, project, partial(_task_of, settings, glimpse), first_call)
        if not info.task.generates and settings.max_new_tokens != Settings.max_new_tokens:
            raise UserError("max_new_tokens is for a model that generates, and this job's does not. Drop it.")
        timed = inputs_for(info, settings, data, project)
        question = question_for(info)
        built = Workload(model=model, inputs=timed.example(1), make_inputs=timed.example, source=info, notes=info.notes)
        built, answer = _probed_where_it_runs(built, question, settings, feeds_it_data and not info.task.generates)
    if not info.task.name:
        built = built.replace(source=replace(built.source, task=task_by_outputs(answer, glimpse)))
    if info.task.generates:
        built = with_prompts(built, settings)
    else:
        is_sized = bool(settings.input_shape or settings.inputs or info.input_shape)
        built = with_length_axes(built, sample_of_another_shape(built, data, project), is_sized)
        built = with_lengths(built, settings, data, project)
    built = built.replace(inputs=to_device(built.inputs, built.device))
    hashes = {
        # Which files transformers opens depends on what its cache holds.
        "code": info.code_digest if is_hugging_face(settings.model) else sources.digest,
        "weights": digest(info.checkpoint_sha256, info.weights_key),
        "inputs": digest(plain_values_in(question)),
    }
    facts = {
        "checkpoint_sha256": info.checkpoint_sha256,
        "weights_key": info.weights_key,
        "code_sha256": info.code_digest,
        "model_input_shape": info.input_shape and str(list(info.input_shape)),
        "model_revision": info.revision,
        "task": built.source.task.name,
    }
    built = with_identity(built, Identity(hashes, {"model": sketches(answer)}))
    return built.noting(facts={name: str(value) for name, value in facts.items() if value})


def _task_of(settings: Settings, glimpse: Callable[[], DataGlimpse], architecture: Architecture | None) -> TaskTraits:
    """Return the model's task. The user's own inputs and evaluation deal in tensors, and so in one forward pass."""
    task = task_for(settings.task, glimpse, architecture)
    if task.generates and (settings.inputs or settings.data.evaluate):
        if settings.task != "auto":
            raise UserError(f"task={task.name} takes its prompts from data.eval. Drop inputs and data.evaluate.")
        return task_for("other", glimpse, architecture)
    if task.generates:
        Generation().check(settings, settings.measure, settings.timeout_seconds)
    return task


def _probed_where_it_runs(
    built: Workload, question: Inputs, settings: Settings, with_output_axes: bool
) -> tuple[Workload, Any]:
    """Return the probed workload and the model's outputs for `question`.

    The model is probed on the CPU. If it fails there, as one with only GPU kernels does, it moves to the job's device.
    """
    try:
        return probed(built, question, settings.seed, with_output_axes)
    except ModelFault:
        device = CPU
        # The job's device may be missing here, as it is on a cluster's login node.
        with suppress(UserError):
            device = resolve_device(settings.device) if "gpu_move" in settings.stages else CPU
        if device == CPU:
            raise
    moved = built.replace(model=built.model.to(device), inputs=to_device(built.inputs, device), device=device)
    choose_kernels_again(moved.model)
    moved = moved.replace(source=replace(built.source, library_route=None))
    moved = moved.noting(f"The model fails on the CPU, so it was on {device} from the start.")
    return probed(moved, to_device(question, device), settings.seed, with_output_axes)
