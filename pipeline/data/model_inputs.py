"""What a model is timed on: random inputs of its own kind, and real samples where their lengths matter."""

from contextlib import suppress

import numpy as np

from pipeline.core.cache import digest
from pipeline.core.errors import UserError
from pipeline.core.project import Project
from pipeline.core.settings.groups import ModelKeys
from pipeline.core.settings.sections import DataSettings
from pipeline.data.dataset import Dataset
from pipeline.data.kinds import is_own_dataset, open_dataset
from pipeline.data.modalities import modality_of
from pipeline.data.own_dataset import Items, as_inputs, is_raw
from pipeline.data.raw_samples import as_tensors
from pipeline.data.synthetic import (
    DEFAULT_SHAPE,
    Synthetic,
    inputs_like,
    own_inputs,
    processed_inputs,
    random_inputs,
)
from pipeline.data.timed_batches import TimedBatches
from pipeline.models.length_probe import with_effect_of_padding
from pipeline.workload import Workload
from pipeline.workload.lengths import length_of, repeated_to
from pipeline.workload.model_info import ModelInfo
from pipeline.workload.tensors import Inputs, tensors_in, with_tensors

# Samples that are looked through for one of another shape.
LOOKED_AT = 32


def inputs_for(info: ModelInfo, settings: ModelKeys, data: DataSettings, project: Project) -> Synthetic:
    """By the settings, else by what is known of the model, else like the samples of the user's dataset."""
    seed = settings.seed
    if settings.inputs:
        return own_inputs(settings.inputs, seed, project)
    if info.processor:
        return processed_inputs(info.processor, seed)
    shape = settings.input_shape or info.input_shape
    if not shape and (items := _own_items(data, project)) and not is_raw(items.split(0)[0]):
        return inputs_like(items)
    return random_inputs(shape or DEFAULT_SHAPE, seed)


def sample_of_another_shape(workload: Workload, data: DataSettings, project: Project) -> Inputs | None:
    """From the user's dataset, a batch of one that is shaped unlike the workload's inputs, if there is one."""
    own, items = tensors_in(workload.inputs), None if workload.source.processor else _own_items(data, project)
    for index in range(min(len(items), LOOKED_AT)) if items else ():
        assert items
        with suppress(TypeError, ValueError, RuntimeError, IndexError, KeyError):  # the dataset will say what is wrong
            sample = items.split(index, len(own))[0]
            if isinstance(workload.inputs, dict) and isinstance(sample, dict):
                sample = {key: sample[key] for key, value in workload.inputs.items() if tensors_in(value)}
            pairs = zip(tensors_in(as_inputs(sample)), workload.input_axes, strict=True)
            tensors = [tensor if axis is None else tensor.unsqueeze(axis) for tensor, axis in pairs]
            if [tensor.shape for tensor in tensors] != [tensor.shape for tensor in own]:
                return with_tensors(workload.inputs, tensors)
    return None


def with_lengths(workload: Workload, settings: ModelKeys, data: DataSettings, project: Project) -> Workload:
    """At `length`, or with real batches to be timed on. Its random inputs get the median length of those."""
    axes, processor, length = workload.length_axes, workload.source.processor, settings.length
    if not axes:
        if length:
            raise UserError(
                "length is for a model that takes longer and shorter inputs, and this one does not. Drop it."
            )
        return workload
    _check_length(length, workload.source)
    workload = with_effect_of_padding(workload, _alone_and_padded(workload)).replace(length=length)
    dataset = _timed_dataset(workload, data, project)
    batches, random = TimedBatches(dataset) if dataset else None, workload.make_inputs

    def make_inputs(size: int) -> Inputs:
        if batches:
            return repeated_to(random(size), axes, length_of(batches.batch(size, 0), axes) or 1)
        if processor:
            return processed_inputs(processor, settings.seed, length).example(size)
        return repeated_to(random(size), axes, length) if length else random(size)

    timed = batches if batches and batches.vary else None
    workload = workload.replace(inputs=make_inputs(1), make_inputs=make_inputs, real_batches=timed)
    if dataset:
        return workload.noting(facts={"timed_on": digest(dataset.key)[:16]})
    if processor and not length:
        size = f"{length_of(workload.inputs, axes):,} {modality_of(processor).length_unit}"
        return workload.noting(f"It was timed on random inputs of {size}; data.eval or length changes that.")
    return workload


def _check_length(length: int | None, info: ModelInfo) -> None:
    if length and info.longest_input and length > info.longest_input:
        raise UserError(f"length={length} is past this model's limit. Use at most length={info.longest_input}.")
    if length and info.processor:
        modality = modality_of(info.processor)
        least = modality.least_length(info.processor)
        if length < least:
            raise UserError(
                f"length={length} leaves no room for a sample: it counts {modality.length_unit}. Use at least {least}."
            )


def _alone_and_padded(workload: Workload) -> tuple[Inputs, Inputs] | None:
    if (processor := workload.source.processor) is None:
        return None
    modality, generator = modality_of(processor), np.random.default_rng(0)
    short = modality.short_length(processor)
    samples = [modality.random_sample(processor, generator, length) for length in (short, 3 * short)]
    return as_tensors(processor(samples[:1])), as_tensors(processor(samples))


def _sources(data: DataSettings) -> list[tuple[str, str]]:
    """`data.evaluate` reads data.eval in its own way."""
    named = {"data.eval": None if data.evaluate else data.eval, "data.calibration": data.calibration}
    return [(key, text) for key, text in named.items() if text]


def _own_items(data: DataSettings, project: Project) -> Items | None:
    for key, text in _sources(data):
        if is_own_dataset(text, project):
            return Items(f"{key}={text}", text, data.limit, project)
    return None


def _timed_dataset(workload: Workload, data: DataSettings, project: Project) -> Dataset | None:
    for key, text in _sources(data):
        is_own = is_own_dataset(text, project)
        # A path that was there when the job was checked may be gone when it is exported.
        if is_own or (workload.source.processor and project.path(text).exists()):
            return open_dataset(key, text, workload, data, project)
    return None
