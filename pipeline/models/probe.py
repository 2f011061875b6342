"""Calling a model a few times before anything long, to learn what timing, scoring and conversion must allow for."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from pipeline.core.errors import ModelFault, UserError, is_out_of_memory, one_line, some
from pipeline.core.raw.processor import ImageProcessor
from pipeline.models.build import frozen
from pipeline.models.identity import seeded
from pipeline.workload import Workload
from pipeline.workload.model_info import BatchAxis, Probe
from pipeline.workload.tensors import (
    Inputs,
    bind_module,
    learn_containers,
    map_tensors,
    relative_error,
    tensors_in,
    to_device,
)

# The probe compares these two batch sizes, since no model squeezes them away.
SIZES = (2, 3)
# An image of this side suits any usual stride, and has enough places for a detector that picks its best few hundred.
SMALL_SIDE = 256
# Threads that add in another order move the outputs by less than this.
LEAST_VARIATION = 1e-5


def call_model(workload: Workload, inputs: Inputs) -> Any:
    """Return the outputs of the workload's model in plain PyTorch.

    Whatever the model raises becomes a ModelFault, unless it is a UserError or a lack of memory.
    """
    try:
        with workload.active():
            return bind_module(workload.model, to_device(inputs, workload.device))()
    except Exception as error:
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        shapes = some([str(list(tensor.shape)) for tensor in tensors_in(inputs)])
        raise ModelFault(
            f"The model itself fails on an input of shape {shapes} ({one_line(error)}). "
            "Check input_shape or inputs, and batch_size; job.log has the traceback."
        ) from error


def probed(workload: Workload, inputs: Inputs, seed: int, with_output_axes: bool) -> tuple[Workload, Any]:
    """Return the workload with what the probe found, and the outputs of the model's first call on these inputs.

    The model is changed in place: it makes its lazy parameters, and gets copies of its inputs if it writes to them.
    """
    model = workload.model
    notes = []
    given = map_tensors(torch.clone, inputs)
    with seeded(seed):
        outputs = call_model(workload, given)
        learn_containers(outputs)
        first = map_tensors(torch.clone, outputs)
        if _was_written_to(given, inputs):
            model.register_forward_pre_hook(_with_copies, with_kwargs=True)
            notes.append("The model changes its input in place, so each call is given a copy, which its time includes.")
        variation = relative_error(tensors_in(call_model(workload, inputs)), tensors_in(first)) or 0.0
    if unmade := [name for name, parameter in model.named_parameters() if is_lazy(parameter)]:
        raise ModelFault(f"The model's lazy {some(unmade)} is still not made after a call. Remove that unused layer.")
    frozen(model)
    if variation > LEAST_VARIATION:
        notes.append(
            f"The model answers differently on each call (by {variation:.2g}), so its scores and the checks of its "
            "conversions are uncertain. Look for dropout or noise that eval() leaves on, or state that it keeps."
        )
    probe = Probe(variation=variation if variation > LEAST_VARIATION else 0.0)
    # The axes stay unknown if the model takes only one batch size, or if no more than one sample fits in memory.
    with suppress(UserError, MemoryError, RuntimeError):
        batches = [_with_small_images(workload, workload.make_inputs(size)) for size in SIZES]
        probe = replace(probe, input_axes=_batch_axes(*map(tensors_in, batches)))
        if with_output_axes:
            batch_outputs = [map_tensors(torch.clone, call_model(workload, batch)) for batch in batches]
            probe = _with_output_axes(probe, first, batch_outputs)
    return workload.replace(source=replace(workload.source, probe=probe)).noting(*notes), first


def _with_small_images(workload: Workload, inputs: Inputs) -> Inputs:
    """Return a corner of the images if the model takes any size, since a detector needs seconds for each whole one."""
    processor = workload.source.processor
    if isinstance(processor, ImageProcessor) and processor.sizes_vary:
        return map_tensors(lambda tensor: tensor[..., :SMALL_SIDE, :SMALL_SIDE].contiguous(), inputs)
    return inputs


def _was_written_to(given: Inputs, original: Inputs) -> bool:
    """Return whether the model changed `given`, which began as a copy of `original`."""
    pairs = zip(tensors_in(given), tensors_in(original), strict=False)
    # The version counts a write even where these values happened to stay the same.
    return any(used._version or not torch.equal(used.nan_to_num(), kept.nan_to_num()) for used, kept in pairs)


def _with_copies(model: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    """Return copies of a call's arguments. As a forward pre-hook, this keeps the model from changing the originals."""
    return map_tensors(torch.clone, (args, kwargs))


def _with_output_axes(probe: Probe, of_one: Any, outputs: Sequence[Any]) -> Probe:
    """Return the probe with what it learns from the outputs for one sample and for batches of each of SIZES."""
    if all(isinstance(items, list | tuple) and len(items) == size for items, size in zip(outputs, SIZES, strict=True)):
        return replace(probe, lists_its_samples=True, has_irregular_outputs=True)
    axes = _batch_axes(*map(tensors_in, outputs))
    squeezes = any(one.ndim != len(axis.shape) for one, axis in zip(tensors_in(of_one), axes or (), strict=False))
    return replace(probe, output_axes=axes, squeezes=squeezes, has_irregular_outputs=axes is None)


def _batch_axes(of_two: list[torch.Tensor], of_three: list[torch.Tensor]) -> tuple[BatchAxis, ...] | None:
    """Return each tensor's batch axis, by comparing a batch of two with a batch of three.

    The result is None if the tensors do not grow in proportion to the batch, each along at most one axis.
    """
    if [tensor.ndim for tensor in of_two] != [tensor.ndim for tensor in of_three]:
        return None
    axes = []
    for two, three in zip(of_two, of_three, strict=True):
        grown = [axis for axis in range(two.ndim) if two.shape[axis] != three.shape[axis]]
        if len(grown) > 1 or any(3 * two.shape[axis] != 2 * three.shape[axis] for axis in grown):
            return None
        is_about_the_batch = not grown and not torch.equal(two, three)
        axes.append(BatchAxis(tuple(two.shape), grown[0] if grown else None, is_about_the_batch))
    return tuple(axes)
