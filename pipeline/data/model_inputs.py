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
from pipeline.data.own_items import Items, as_inputs, is_raw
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
from pipeline.workload.lengths import repeated_to
from pipeline.workload.model_info import ModelInfo
from pipeline.workload.tensors import Inputs, tensors_in, with_tensors

# At most this many samples are read in the search for one of another shape.
MAX_SAMPLES_SEARCHED = 32


def inputs_for(info: ModelInfo, settings: ModelKeys, data: DataSettings, project: Project) -> Synthetic:
    """Return the model's made-up inputs.

    They follow the settings, else what is known of the model, else the samples of the user's dataset.
    """
    seed = settings.seed
    if settings.inputs:
        return own_inputs(settings.inputs, seed, project)
    if info.processor:
        return processed_inputs(info.processor, seed)
    shape = settings.input_shape or info.input_shape
    if not shape:
        items = _own_items(data, project)
        if items and not is_raw(items.split(0)[0]):
            return inputs_like(items)
    return random_inputs(shape or DEFAULT_SHAPE, seed)


def sample_of_another_shape(workload: Workload, data: DataSettings, project: Project) -> Inputs | None:
    """Return a batch of one from the user's dataset that is shaped unlike the workload's inputs, or None."""
    timed_tensors = tensors_in(workload.inputs)
    items = None if workload.source.processor else _own_items(data, project)
    if not items:
        return None
    for index in range(min(len(items), MAX_SAMPLES_SEARCHED)):
        # A bad sample is skipped here, since the dataset will say what is wrong with it.
        with suppress(TypeError, ValueError, RuntimeError, IndexError, KeyError):
            sample = items.split(index, len(timed_tensors))[0]
            if isinstance(workload.inputs, dict) and isinstance(sample, dict):
                sample = {key: sample[key] for key, value in workload.inputs.items() if tensors_in(value)}
            pairs = zip(tensors_in(as_inputs(sample)), workload.input_axes, strict=True)
            tensors = [tensor if axis is None else tensor.unsqueeze(axis) for tensor, axis in pairs]
            if [tensor.shape for tensor in tensors] != [tensor.shape for tensor in timed_tensors]:
                return with_tensors(workload.inputs, tensors)
    return None


def with_lengths(workload: Workload, settings: ModelKeys, data: DataSettings, project: Project) -> Workload:
    """Return the workload at the `length` setting, or with real batches to be timed on.

    Where there are real batches, its random inputs get their median length.
    """
    axes = workload.length_axes
    processor = workload.source.processor
    length = settings.length
    if not axes:
        if length:
            raise UserError(
                "length is for a model that takes longer and shorter inputs, and this one does not. Drop it."
            )
        return workload
    if length and workload.takes_any_image_size and not processor:
        raise UserError("length would cut this model's images. Give their size as input_shape instead.")
    _check_length(length, workload.source)
    workload = with_effect_of_padding(workload, _alone_and_padded(workload)).replace(length=length)
    dataset = timed_dataset(workload, data, project)
    batches = TimedBatches(dataset, workload) if dataset else None
    make_random = workload.make_inputs

    def make_inputs(size: int) -> Inputs:
        if batches:
            return workload.at_sizes(make_random(size), workload.sizes_of(batches.batch(size, 0)))
        if processor:
            return processed_inputs(processor, settings.seed, length).example(size)
        return repeated_to(make_random(size), axes, length) if length else make_random(size)

    timed = batches if batches and batches.vary else None
    workload = workload.replace(inputs=make_inputs(1), make_inputs=make_inputs, real_batches=timed)
    if dataset:
        return workload.noting(facts={"timed_on": digest(dataset.key)[:16]})
    if processor and not length:
        size = "×".join(f"{size:,}" for size in workload.sizes_of(workload.inputs))
        size += f" {modality_of(processor).length_unit}"
        if data.eval:
            fix = ", since only data.evaluate can read data.eval; data.text_column, data.calibration or length"
        else:
            fix = "; data.eval or length"
        return workload.noting(f"It was timed on random inputs of {size}{fix} changes that.")
    return workload


def _check_length(length: int | None, info: ModelInfo) -> None:
    """Raise UserError if `length` is past the model's limit, or too short to hold a sample."""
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
    """Return a short sample alone, and in a batch that pads it. Return None for a model without a processor."""
    processor = workload.source.processor
    if processor is None or workload.takes_any_image_size:
        return None
    modality = modality_of(processor)
    generator = np.random.default_rng(0)
    short = modality.short_length(processor)
    samples = [modality.random_sample(processor, generator, length) for length in (short, 3 * short)]
    return as_tensors(processor(samples[:1])), as_tensors(processor(samples))


def _dataset_settings(data: DataSettings) -> list[tuple[str, str]]:
    """Return the key and value of each dataset that is set."""
    named = {"data.eval": data.eval, "data.calibration": data.calibration}
    return [(key, text) for key, text in named.items() if text]


def _own_items(data: DataSettings, project: Project) -> Items | None:
    """Return the items of the first dataset that is the user's own code, or None if there is none."""
    for key, text in _dataset_settings(data):
        if is_own_dataset(text, project):
            return Items(f"{key}={text}", text, data.limit, project)
    return None


def timed_dataset(workload: Workload, data: DataSettings, project: Project) -> Dataset | None:
    """Return the first dataset whose samples the workload can be timed on, or None if there is none."""
    for key, text in _dataset_settings(data):
        is_own = is_own_dataset(text, project)
        # A path that was there when the job was checked may be gone when it is exported.
        if is_own or ((workload.source.processor or workload.takes_any_image_size) and project.path(text).exists()):
            try:
                return open_dataset(key, text, workload, data, project)
            except UserError:
                # The user's own evaluation may read a file of any form, which then cannot be timed on.
                if key != "data.eval" or not data.evaluate:
                    raise
    return None
