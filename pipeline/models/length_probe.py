"""Finding out whether a model takes longer and shorter samples, and whether padding changes its answers."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from pipeline.core.errors import ModelFault
from pipeline.core.raw.processor import ImageProcessor
from pipeline.models.identity import seeded
from pipeline.models.probe import call_model
from pipeline.workload import Workload
from pipeline.workload.lengths import length_of, padded_to, repeated_to
from pipeline.workload.tensors import Inputs, relative_error, tensors_in

# An axis that is shorter than this holds channels or coordinates.
SHORTEST = 4
# Tensors of more axes are images, unless the data show otherwise.
MOST_AXES = 3
IMAGE_AXES = 4
# This height, and a third more as the width, suit any usual stride.
ANOTHER_HEIGHT = 192
# The kernels for another length round differently, which moves the outputs by less than this.
ROUNDING = 1e-3


def with_length_axes(workload: Workload, other_shape: Inputs | None, is_sized: bool) -> Workload:
    """Return the workload with its length axes in its probe, if the model takes other lengths.

    `other_shape` is a real sample whose shape differs from that of the workload's inputs. `is_sized` says that the
    user or the model has named the inputs' shape.
    """
    if _may_take_any_image_size(workload, other_shape, is_sized):
        return _with_image_axes(workload)
    for axes in _possible_length_axes(workload, other_shape):
        if length := length_of(workload.inputs, axes):
            with suppress(ModelFault), seeded(0):
                for other_length in (length - 1, length // 2 + 1):
                    call_model(workload, repeated_to(workload.inputs, axes, other_length))
                return _with_probe(workload, length_axes=axes)
    return workload


def with_effect_of_padding(workload: Workload, alone_and_padded: tuple[Inputs, Inputs] | None) -> Workload:
    """Return the workload with a probe that says whether padding changes the model's answers.

    `alone_and_padded` is one sample without and with its padding. If it is None, the workload's own inputs are
    shortened and then padded with zeros.
    """
    length = length_of(workload.inputs, workload.length_axes)
    if not length or workload.takes_any_image_size:
        return workload
    if alone_and_padded is None:
        shorter = repeated_to(workload.inputs, workload.length_axes, length // 2 + 1)
        alone_and_padded = shorter, padded_to(shorter, workload.length_axes, length)
    with seeded(0):
        alone, padded = (tensors_in(call_model(workload, inputs)) for inputs in alone_and_padded)
    error = relative_error([_without_padding(*pair) for pair in zip(padded, alone, strict=False)], alone)
    return _with_probe(workload, padding_matters=(error or 0) > ROUNDING)


def _may_take_any_image_size(workload: Workload, other_shape: Inputs | None, is_sized: bool) -> bool:
    """Return whether the model's processor, its task or its data suggest that images keep their own size."""
    info = workload.source
    first = tensors_in(workload.inputs)[0]
    if first.ndim != IMAGE_AXES or info.probe.input_axes is None:
        return False
    if info.processor:
        return isinstance(info.processor, ImageProcessor) and info.processor.sizes_vary
    if other_shape is not None:
        differing = _differing_axes(first, tensors_in(other_shape)[0])
        return differing == [2, 3] or (info.task.finds_boxes and min(differing, default=0) >= 2)
    return info.task.finds_boxes and not is_sized


def _with_image_axes(workload: Workload) -> Workload:
    """Return the workload with the axes of its images' height and width, if the model takes another size."""
    tensors = tensors_in(workload.inputs)
    sides = tensors[0].shape[-2:]
    heights = tuple(tensor.ndim - 2 if tensor.shape[-2:] == sides else None for tensor in tensors)
    widths = tuple(None if axis is None else axis + 1 for axis in heights)
    # Padding always counts, since convolutions see it even where attention is masked.
    free = _with_probe(workload, length_axes=heights, width_axes=widths, padding_matters=True)
    with suppress(ModelFault), seeded(0):
        if not workload.source.processor:
            call_model(free, free.resized(length=ANOTHER_HEIGHT))
        return free
    return workload


def _possible_length_axes(workload: Workload, other_shape: Inputs | None) -> Iterator[tuple[int | None, ...]]:
    """Yield guesses at the length axis of each input tensor, the likeliest first.

    With a sample of another shape, the one guess is where the shapes differ. Without one, each size that the inputs
    have is tried as the length, from the largest down.
    """
    tensors = tensors_in(workload.inputs)
    batch_axes = workload.input_axes
    if workload.source.probe.input_axes is None:
        return
    if other_shape is not None:
        pairs = zip(tensors, tensors_in(other_shape), strict=True)
        differing = [_differing_axes(tensor, other) for tensor, other in pairs]
        lengths = {tensor.shape[axes[0]] for tensor, axes in zip(tensors, differing, strict=True) if axes}
        if all(len(axes) <= 1 for axes in differing) and len(lengths) == 1:
            yield tuple(axes[0] if axes else None for axes in differing)
    elif all(tensor.ndim <= MOST_AXES for tensor in tensors):
        sizes: set[int] = set()
        for tensor in tensors:
            sizes.update(size for size in tensor.shape if size >= SHORTEST)
        for size in sorted(sizes, reverse=True):
            yield tuple(
                _axis_of_size(tensor, size, batch_axis) for tensor, batch_axis in zip(tensors, batch_axes, strict=True)
            )


def _differing_axes(tensor: torch.Tensor, other: torch.Tensor) -> list[int]:
    """Return the axes along which the two tensors have different sizes."""
    return [axis for axis in range(min(tensor.ndim, other.ndim)) if tensor.shape[axis] != other.shape[axis]]


def _axis_of_size(tensor: torch.Tensor, size: int, batch_axis: int | None) -> int | None:
    """Return the tensor's first axis of this size that is not its batch axis, or None."""
    for axis in range(tensor.ndim):
        if tensor.shape[axis] == size and axis != batch_axis:
            return axis
    return None


def _without_padding(padded: torch.Tensor, alone: torch.Tensor) -> torch.Tensor:
    """Return the output for the padded sample, cut to the shape of the output for the sample alone."""
    return padded[tuple(slice(size) for size in alone.shape)] if padded.ndim == alone.ndim else padded


def _with_probe(workload: Workload, **found: Any) -> Workload:
    """Return the workload with these fields of its probe replaced."""
    probe = replace(workload.source.probe, **found)
    return workload.replace(source=replace(workload.source, probe=probe))
