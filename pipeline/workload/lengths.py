"""Inputs whose samples may be longer or shorter. `axes` has each tensor's length axis, or None."""

from collections.abc import Sequence

import torch

from pipeline.workload.tensors import Inputs, tensors_in, with_tensors

Axes = Sequence[int | None]


def length_of(inputs: Inputs, axes: Axes) -> int | None:
    """The padded length of the batch; None if there is no length axis."""
    return next((t.shape[axis] for t, axis in zip(tensors_in(inputs), axes, strict=False) if axis is not None), None)


def repeated_to(inputs: Inputs, axes: Axes, length: int) -> Inputs:
    """Cut, or continued from their own start, so that all of the values are ones that the model takes."""

    def resized(tensor: torch.Tensor, axis: int) -> torch.Tensor:
        return tensor.index_select(axis, torch.arange(length, device=tensor.device) % tensor.shape[axis])

    pairs = zip(tensors_in(inputs), axes, strict=True)
    return with_tensors(inputs, (tensor if axis is None else resized(tensor, axis) for tensor, axis in pairs))


def padded_to(inputs: Inputs, axes: Axes, length: int) -> Inputs:
    """Cut, or with zeros after their end, which for an attention mask means padding."""

    def resized(tensor: torch.Tensor, axis: int) -> torch.Tensor:
        kept = tensor.narrow(axis, 0, min(length, tensor.shape[axis]))
        missing = [length - size if at == axis else size for at, size in enumerate(kept.shape)]
        return torch.cat([kept, kept.new_zeros(missing)], axis)

    pairs = zip(tensors_in(inputs), axes, strict=True)
    return with_tensors(inputs, (tensor if axis is None else resized(tensor, axis) for tensor, axis in pairs))


def joined(samples: Sequence[Inputs], batch_axes: Axes) -> Inputs:
    """Batches of one length as one batch. A tensor without a batch axis is taken from the first."""
    by_input = zip(zip(*map(tensors_in, samples), strict=True), batch_axes, strict=True)
    return with_tensors(samples[0], (parts[0] if axis is None else torch.cat(parts, axis) for parts, axis in by_input))


def split(inputs: Inputs, batch_axes: Axes, size: int) -> list[Inputs]:
    """One batch as several of this size. A tensor without a batch axis goes with each."""
    pairs = list(zip(tensors_in(inputs), batch_axes, strict=False))
    count = next((tensor.shape[axis] for tensor, axis in pairs if axis is not None), size)
    return [
        with_tensors(inputs, (tensor if axis is None else tensor.narrow(axis, start, size) for tensor, axis in pairs))
        for start in range(0, count - size + 1, size)
    ]
