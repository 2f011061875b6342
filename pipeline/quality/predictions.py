"""Putting data through the very workload that was timed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from pipeline.errors import UserError
from pipeline.machine.hardware import describe_hardware
from pipeline.model_info import BatchAxis
from pipeline.models.identity import workload_digest
from pipeline.tensors import (
    Inputs,
    map_tensors,
    map_together,
    plain_values_in,
    tensor_names,
    tensors_in,
    with_tensors,
)
from pipeline.workload import Workload


class Predictor:
    """From any number of samples to the outputs that the model would give for them, on the CPU.

    The workload itself sees only its timed shape, so the samples go through it in padded batches. An output that is
    about a whole batch, such as a mean loss, cannot be joined. It is NaN, or with `keep_batch_figures` the first's.
    """

    def __init__(self, workload: Workload, keep_batch_figures: bool = False) -> None:
        self._workload, self._keep_batch_figures = workload, keep_batch_figures
        with workload.active():
            self._session = workload.session()

    def __call__(self, inputs: Inputs) -> Any:
        workload, size, parts = self._workload, self._workload.batch_size, []
        inputs = _nested_as_timed(workload, inputs)
        pairs = list(zip(tensors_in(inputs), workload.input_axes, strict=True))
        count = next((tensor.shape[axis] for tensor, axis in pairs if axis is not None and axis < tensor.ndim), size)
        for start in range(0, count, size):
            rows = torch.arange(start, start + size).clamp(max=count - 1)
            batch = (
                t if axis is None or axis >= t.ndim else t.index_select(axis, rows.to(t.device)) for t, axis in pairs
            )
            with workload.active():
                outputs = self._session(_as_timed(workload, with_tensors(inputs, batch)))()
                # Copied, since a session writes each call's outputs to the same place.
                parts.append(map_tensors(_on_host, outputs))
        return self._joined(parts, count)

    def _joined(self, parts: list[Any], count: int) -> Any:
        probe, size = self._workload.source.probe, self._workload.batch_size
        if probe.lists_its_samples:
            return [item for part in parts for item in part][:count]
        axes, by_part = output_axes(self._workload, parts[0]), [tensors_in(part) for part in parts]
        if axes is None or len({tuple(tensor.shape for tensor in tensors) for tensors in by_part}) > 1:
            if count == size:
                return parts[0]
            raise UserError(
                f"The shapes of the model's outputs do not follow its batch size, so several batches cannot be "
                f"joined. Give predict {size} sample{'s' * (size > 1)} at a time, with data.evaluate."
            )
        joined = []
        for known, pieces in zip(axes, zip(*by_part, strict=True), strict=True):
            if known.axis is not None:
                shape = [known.rows * size if axis == known.axis else n for axis, n in enumerate(known.shape)]
                whole = torch.cat(
                    [piece if piece.ndim == len(shape) else piece.reshape(shape) for piece in pieces], known.axis
                )
                joined.append(whole.narrow(known.axis, 0, known.rows * count))
            elif known.is_about_the_batch and count != size and not self._keep_batch_figures:
                joined.append(torch.full(pieces[0].shape, torch.nan))
            else:
                joined.append(pieces[0])
        return with_tensors(parts[0], joined)


def output_axes(workload: Workload, outputs: Any) -> Sequence[BatchAxis] | None:
    """Those of one batch's outputs. Unprobed ones, as after a stage that has changed them, must lead with the batch."""
    probe, tensors = workload.source.probe, tensors_in(outputs)
    if probe.has_irregular_outputs:
        return None
    if probe.output_axes is not None and len(probe.output_axes) == len(tensors):
        sizes = [math.prod(k.shape) * (1 if k.axis is None else workload.batch_size / 2) for k in probe.output_axes]
        if sizes == [tensor.numel() for tensor in tensors]:
            return probe.output_axes
    if not all(tensor.shape[:1] in ((), (workload.batch_size,)) for tensor in tensors):
        return None
    return [BatchAxis((2, *t.shape[1:]), 0) if t.ndim else BatchAxis((), None, True) for t in tensors]


def _nested_as_timed(workload: Workload, inputs: Any) -> Inputs:
    timed = workload.inputs
    if isinstance(timed, dict) and isinstance(inputs, Mapping) and set(inputs) == set(timed):
        inputs = {key: inputs[key] for key in timed}
    inputs = tuple(inputs) if isinstance(inputs, list) and isinstance(timed, tuple) else inputs
    if len(tensors_in(inputs)) != len(tensors_in(timed)) or isinstance(inputs, Mapping) != isinstance(timed, dict):
        wanted = ", ".join(tensor_names(timed, "input"))
        raise UserError(f"predict takes tensors that are nested as the timed inputs are ({wanted}). Give it those.")
    if workload.engine and plain_values_in(inputs) != plain_values_in(timed):
        raise UserError(
            "An engine is built for the timed inputs' values that are no tensors. Give predict the same ones."
        )
    return inputs


def _as_timed(workload: Workload, inputs: Inputs) -> Inputs:
    def conform(timed: Any, given: Any) -> Any:
        if not isinstance(timed, torch.Tensor):
            return given
        if given.shape != timed.shape:
            raise UserError(
                f"The model is timed on batches of shape {list(timed.shape)} and was given "
                f"{list(given.shape)}. Make the data and input_shape (or inputs) agree."
            )
        return torch.empty_like(timed).copy_(given)

    return map_together(conform, workload.inputs, inputs)


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(
        "cpu", torch.float32 if tensor.element_size() == 2 and tensor.is_floating_point() else None, copy=True
    )


def answers_key(workload: Workload) -> object:
    """A cache key of all that a workload's answers depend on. The batch size is not part of it."""
    hardware = describe_hardware(workload.device)
    return workload_digest(workload), hardware["cpu_features"], hardware["cpu_extensions"], hardware["gpu"]
