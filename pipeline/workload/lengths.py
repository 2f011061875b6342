"""Resizing, joining and splitting inputs whose samples may be longer or shorter."""

from collections.abc import Sequence

import torch

from pipeline.workload.tensors import Inputs, tensors_in, with_tensors

# For each tensor of the inputs, the index of its length axis or its batch axis, or None if it has no such axis.
Axes = Sequence[int | None]


def length_of(inputs: Inputs, axes: Axes) -> int | None:
    """Return the padded length of the batch, or None if no tensor has a length axis."""
    for tensor, axis in zip(tensors_in(inputs), axes, strict=False):
        if axis is not None:
            return tensor.shape[axis]
    return None


def repeated_to(inputs: Inputs, axes: Axes, length: int) -> Inputs:
    """Return the inputs cut or extended to `length` along the axes.

    A tensor is extended by repeating it from its start, so that every value is one that the model takes.
    """

    def resized(tensor: torch.Tensor, axis: int) -> torch.Tensor:
        return tensor.index_select(axis, torch.arange(length, device=tensor.device) % tensor.shape[axis])

    pairs = zip(tensors_in(inputs), axes, strict=True)
    return with_tensors(inputs, (tensor if axis is None else resized(tensor, axis) for tensor, axis in pairs))


def padded_to(inputs: Inputs, axes: Axes, length: int) -> Inputs:
    """Return the inputs cut or padded with zeros to `length`. In an attention mask, zeros mean padding."""

    def resized(tensor: torch.Tensor, axis: int) -> torch.Tensor:
        kept = tensor.narrow(axis, 0, min(length, tensor.shape[axis]))
        padding_shape = [length - size if index == axis else size for index, size in enumerate(kept.shape)]
        return torch.cat([kept, kept.new_zeros(padding_shape)], axis)

    pairs = zip(tensors_in(inputs), axes, strict=True)
    return with_tensors(inputs, (tensor if axis is None else resized(tensor, axis) for tensor, axis in pairs))


def joined(samples: Sequence[Inputs], batch_axes: Axes) -> Inputs:
    """Return batches of equal length as one batch. A tensor without a batch axis is taken from the first."""
    parts_by_input = zip(*map(tensors_in, samples), strict=True)
    pairs = zip(parts_by_input, batch_axes, strict=True)
    return with_tensors(samples[0], (parts[0] if axis is None else torch.cat(parts, axis) for parts, axis in pairs))


def split(inputs: Inputs, batch_axes: Axes, size: int) -> list[Inputs]:
    """Return one batch as several of this size, without any remainder. Each gets the tensors with no batch axis."""
    pairs = list(zip(tensors_in(inputs), batch_axes, strict=False))
    sample_count = next((tensor.shape[axis] for tensor, axis in pairs if axis is not None), size)
    batches = []
    for start in range(0, sample_count - size + 1, size):
        tensors = (tensor if axis is None else tensor.narrow(axis, start, size) for tensor, axis in pairs)
        batches.append(with_tensors(inputs, tensors))
    return batches
