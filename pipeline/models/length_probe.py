"""Finding out whether a model takes longer and shorter samples, and whether padding changes its answers."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from pipeline.core.errors import ModelFault
from pipeline.models.identity import seeded
from pipeline.models.probe import call_model
from pipeline.workload import Workload
from pipeline.workload.lengths import length_of, padded_to, repeated_to
from pipeline.workload.tensors import Inputs, relative_error, tensors_in

# An axis this short holds channels or coordinates.
SHORTEST = 4
# Tensors of more axes are images, unless the data show otherwise.
MOST_AXES = 3
# Kernels for another length round otherwise, by less than this.
ROUNDING = 1e-3


def with_length_axes(workload: Workload, other_shape: Inputs | None) -> Workload:
    """With the length axes in its probe, if it has any. `other_shape` is a real sample whose shape differs."""
    for axes in _candidates(workload, other_shape):
        if length := length_of(workload.inputs, axes):
            with suppress(ModelFault), seeded(0):
                for other in (length - 1, length // 2 + 1):
                    call_model(workload, repeated_to(workload.inputs, axes, other))
                return _with_probe(workload, length_axes=axes)
    return workload


def with_effect_of_padding(workload: Workload, alone_and_padded: tuple[Inputs, Inputs] | None) -> Workload:
    """Given one sample without and with its padding; or else the workload's own, padded with zeros."""
    if not (length := length_of(workload.inputs, workload.length_axes)):
        return workload
    if alone_and_padded is None:
        shorter = repeated_to(workload.inputs, workload.length_axes, length // 2 + 1)
        alone_and_padded = shorter, padded_to(shorter, workload.length_axes, length)
    with seeded(0):
        alone, padded = (tensors_in(call_model(workload, inputs)) for inputs in alone_and_padded)
    error = relative_error([_start_of(*pair) for pair in zip(padded, alone, strict=False)], alone)
    return _with_probe(workload, padding_matters=(error or 0) > ROUNDING)


def _candidates(workload: Workload, other_shape: Inputs | None) -> Iterator[tuple[int | None, ...]]:
    tensors, batch_axes = tensors_in(workload.inputs), workload.input_axes
    if workload.source.probe.input_axes is None:
        return
    if other_shape is not None:
        pairs = zip(tensors, tensors_in(other_shape), strict=True)
        differ = [
            [at for at, sizes in enumerate(zip(a.shape, b.shape, strict=False)) if len(set(sizes)) > 1]
            for a, b in pairs
        ]
        if (
            all(len(axes) <= 1 for axes in differ)
            and len({t.shape[a[0]] for t, a in zip(tensors, differ, strict=True) if a}) == 1
        ):
            yield tuple(next(iter(axes), None) for axes in differ)
    elif all(tensor.ndim <= MOST_AXES for tensor in tensors):
        for size in sorted({n for tensor in tensors for n in tensor.shape if n >= SHORTEST}, reverse=True):
            yield tuple(
                next((at for at, n in enumerate(tensor.shape) if n == size and at != batch), None)
                for tensor, batch in zip(tensors, batch_axes, strict=True)
            )


def _start_of(padded: torch.Tensor, alone: torch.Tensor) -> torch.Tensor:
    return padded[tuple(slice(size) for size in alone.shape)] if padded.ndim == alone.ndim else padded


def _with_probe(workload: Workload, **found: Any) -> Workload:
    probe = replace(workload.source.probe, **found)
    return workload.replace(source=replace(workload.source, probe=probe))
