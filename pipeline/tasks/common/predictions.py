"""Putting data through the very workload that was timed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from pipeline.core.errors import UserError, some
from pipeline.measure.machine.hardware import describe_hardware
from pipeline.models.identity import workload_digest
from pipeline.workload import Workload
from pipeline.workload.model_info import BatchAxis
from pipeline.workload.runner import BATCH
from pipeline.workload.tensors import (
    Inputs,
    map_tensors,
    plain_values_in,
    tensor_names,
    tensors_in,
    with_tensors,
)


class Predictor:
    """From any number of samples to the outputs that the model would give for them, on the CPU.

    The samples go through the workload in batches of its timed size, the last one filled up; or `one_by_one`, if it
    takes that. An output that is about a whole batch, such as a mean loss, cannot be joined. It is NaN, or with
    `keep_batch_figures` the first's.
    """

    def __init__(self, workload: Workload, keep_batch_figures: bool = False, one_by_one: bool = False) -> None:
        self._workload, self._keep_batch_figures = workload, keep_batch_figures
        self._size = 1 if one_by_one and BATCH in workload.free_axes else workload.batch_size
        self.samples_answered = 0
        with workload.active():
            self._session = workload.session()

    def __call__(self, inputs: Inputs) -> Any:
        workload, size, parts = self._workload, self._size, []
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
        self.samples_answered += count
        return self._joined(parts, count)

    def _joined(self, parts: list[Any], count: int) -> Any:
        probe, size = self._workload.source.probe, self._size
        if probe.lists_its_samples:
            return [item for part in parts for item in part][:count]
        axes, by_part = output_axes(self._workload, parts[0], size), [tensors_in(part) for part in parts]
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
                whole = torch.cat([_unsqueezed(piece, known, size) for piece in pieces], known.axis)
                joined.append(whole.narrow(known.axis, 0, known.rows * count))
            elif known.is_about_the_batch and count != size and not self._keep_batch_figures:
                joined.append(torch.full(pieces[0].shape, torch.nan))
            else:
                joined.append(pieces[0])
        return with_tensors(parts[0], joined)


def _unsqueezed(output: torch.Tensor, known: BatchAxis, size: int) -> torch.Tensor:
    shape = [known.rows * size if axis == known.axis else n for axis, n in enumerate(known.shape)]
    if output.ndim == len(shape):
        return output
    kept = iter(output.shape)  # a length among them may be another than the probe's
    return output.reshape(shape if output.numel() == math.prod(shape) else [1 if n == 1 else next(kept) for n in shape])


def output_axes(workload: Workload, outputs: Any, batch_size: int | None = None) -> Sequence[BatchAxis] | None:
    """Those of one batch's outputs. Unprobed ones, as after a stage that has changed them, must lead with the batch."""
    probe, tensors = workload.source.probe, tensors_in(outputs)
    batch_size = batch_size or workload.batch_size
    if probe.has_irregular_outputs:
        return None
    if probe.output_axes is not None and len(probe.output_axes) == len(tensors):
        sizes = [math.prod(k.shape) * (1 if k.axis is None else batch_size / 2) for k in probe.output_axes]
        if workload.length_axes or sizes == [tensor.numel() for tensor in tensors]:
            return probe.output_axes
    if not all(tensor.shape[:1] in ((), (batch_size,)) for tensor in tensors):
        return None
    return [BatchAxis((2, *t.shape[1:]), 0) if t.ndim else BatchAxis((), None, True) for t in tensors]


def _nested_as_timed(workload: Workload, inputs: Any) -> Inputs:
    timed = workload.inputs
    if isinstance(timed, dict) and isinstance(inputs, Mapping) and set(inputs) >= set(timed):
        # A tokenizer may give more than its model takes.
        inputs = {key: inputs[key] for key in (timed if workload.source.processor else {**timed, **inputs})}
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
    if not workload.fits(tensors_in(inputs), workload.free_axes):
        timed, given = (some([str(list(t.shape)) for t in tensors_in(tree)]) for tree in (workload.inputs, inputs))
        raise UserError(
            f"The model is timed on batches of shape {timed} and was given {given}. "
            "Make the data and input_shape (or inputs, or length) agree."
        )
    return workload.conformed(inputs)


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(
        "cpu", torch.float32 if tensor.element_size() == 2 and tensor.is_floating_point() else None, copy=True
    )


def answers_key(workload: Workload) -> object:
    """A cache key of all that a workload's answers depend on."""
    hardware = describe_hardware(workload.device)
    # Dynamic quantisation takes its ranges from a whole batch.
    batch_size = workload.batch_size if workload.facts.get("runtime.quantization") == "dynamic" else None
    machine = hardware["cpu_features"], hardware["cpu_extensions"], hardware["gpu"]
    return workload_digest(workload), workload.length, batch_size, machine
