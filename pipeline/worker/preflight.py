"""The checks that need torch, made on every job before the first one runs."""

import math
import uuid
from contextlib import suppress
from dataclasses import replace

import msgspec
import psutil

from pipeline.core import entry_points
from pipeline.core.cache import digest, package_version
from pipeline.core.errors import ModelFault, Unsupported, UserError
from pipeline.core.identity import Identity, as_baseline
from pipeline.core.results.result import like_hardware
from pipeline.core.settings import Settings
from pipeline.core.settings.keys import Affects
from pipeline.core.settings.sections import PruningOptions
from pipeline.core.settings.values import affecting, changed_values, values_in_effect
from pipeline.data.calibration import open_calibration
from pipeline.data.library_check import check_against_library
from pipeline.data.model_inputs import timed_dataset
from pipeline.data.synthetic import DEFAULT_SHAPE
from pipeline.measure.machine.hardware import describe_hardware
from pipeline.models import from_torchvision
from pipeline.models.build import is_torchvision
from pipeline.models.code import code_digest
from pipeline.models.identity import tensors_digest, workload_digest
from pipeline.models.layers import size_bytes
from pipeline.pruning.method import included_weights
from pipeline.worker.steps.chain import apply_stage, resolve_stage
from pipeline.worker.steps.environment import device_of
from pipeline.worker.steps.plug_ins import packages_of, used_by
from pipeline.worker.steps.quality import evaluation_of
from pipeline.workload.tensors import tensors_in

FP32_BYTES = 4


def check_cell(settings: Settings, on_this_machine: bool) -> tuple[str, Identity] | None:
    """Return a hash of the code, weights, data and hardware that the settings point to, and their identity.

    Raises UserError if the settings are wrong. Returns None if the job itself will fail or be skipped, and say why.
    """
    hardware = describe_hardware(device_of(settings)) if on_this_machine else {}
    machine = (like_hardware(hardware), hardware.get("cpu_extensions"))
    stages = [resolve_stage(name, settings).code_digest for name in settings.stages]
    with suppress(Unsupported, ModelFault):
        content, identity = _check_model(settings, on_this_machine)
        baseline_content = None
        baseline_identity = Identity()
        if baseline := _check_baseline(settings):
            baseline_content = baseline[0]
            baseline_identity = as_baseline(baseline[1])
        return digest(stages, content, baseline_content, machine), identity | baseline_identity
    return None


def check_plug_ins(settings: Settings) -> list[str | None]:
    """Return the versions of the packages that the job's runtime needs, and a hash of each plug-in that it uses."""
    hashes = [registered.code_digest for registered in used_by(settings) if registered.package]
    packages = packages_of(entry_points.find("runtime", settings.runtime))
    versions = [package_version(package) for package in packages]
    return [*versions, *hashes]


def _check_baseline(settings: Settings) -> tuple[list[object], Identity] | None:
    """Check the baseline's model as `_check_model` does. Return None if the job has no baseline."""
    other_version = settings.of_baseline()
    if other_version is None:
        return None
    try:
        return _check_model(replace(other_version, resume=False), False)
    except UserError as error:
        raise type(error)(f"The baseline: {error}") from None


def _check_it_fits(settings: Settings, sample_bytes: int) -> None:
    """Raise UserError if the inputs of one batch alone need more memory than this machine has."""
    batch_size = settings.batch_size if "batching" in settings.stages else 1
    needed = batch_size * sample_bytes
    memory = psutil.virtual_memory().total
    if needed > memory:
        raise UserError(
            f"A batch of {batch_size:,} needs {needed / 1e9:,.0f} GB for its input alone, and this machine has "
            f"{memory / 1e9:,.0f} GB. Lower batch_size or input_shape."
        )


def _check_model(settings: Settings, on_this_machine: bool) -> tuple[list[object], Identity]:
    """Check the job's model and data, and return the values to be hashed for them, and their identity."""
    if on_this_machine and settings.input_shape:
        _check_it_fits(settings, FP32_BYTES * math.prod(settings.input_shape))
    data = settings.data
    if "pruning" in settings.stages:
        pruning = msgspec.convert(settings.options("pruning"), PruningOptions)
    else:
        pruning = PruningOptions()
    asked = changed_values(
        affecting(values_in_effect(settings.plain()), Affects.MODEL, Affects.DATA, Affects.INPUT_SIZE)
    )
    # Building a model takes seconds, and nothing can be wrong with a bare torchvision model but its name.
    is_bare = set(asked) <= {"model", "seed", "input_shape"} and not (pruning.exclude or pruning.finetune.train)
    if is_bare and is_torchvision(settings.model) and resolve_stage("setup", settings).is_built_in:
        from_torchvision.check_name(settings.model)
        if on_this_machine and not settings.input_shape:
            _check_it_fits(settings, FP32_BYTES * math.prod(DEFAULT_SHAPE))
        return [], Identity()
    setup = apply_stage("setup", None, settings)
    if on_this_machine:
        _check_it_fits(settings, size_bytes(tensors_in(setup.inputs)))
    if setup.source.library_route and (samples := timed_dataset(setup, data, settings.project)):
        check_against_library(setup, samples)
    identity = setup.source.identity
    content: list[object] = [workload_digest(setup), identity.hashes]
    # This is called only for the error that it raises if `exclude` is wrong.
    included_weights(setup.model, pruning.exclude)
    if pruning.finetune.train:
        content.append(code_digest("stage.pruning.finetune.train", pruning.finetune.train, settings.project))
    if settings.inputs:
        content.append(tensors_digest(tensors_in(setup.make_inputs(2))))
    if task := evaluation_of(setup, settings, uuid.uuid4().hex):
        content += task.key
        identity |= task.identity(setup) if settings.resume else Identity()
    if data.calibration:
        calibration = open_calibration(setup, data, settings.seed, settings.project)
        identity |= calibration.dataset.identity("data.calibration")
        content.append(calibration.key)
    return content, identity
