"""Putting data through the very workload that was timed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from pipeline.core.errors import UserError, some
from pipeline.core.raw.processor import TextProcessor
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

# A batch of texts gains little beyond either of these sizes.
TEXTS_AT_ONCE = 16
TOKENS_AT_ONCE = 512


class Predictor:
    """A callable that returns the model's outputs for any number of samples, on the CPU.

    The samples go through the workload in batches of its timed size, and the last batch is filled up. With
    a `size` they go in batches of that, if the workload allows it. An output that is about a whole batch, such as a
    mean loss, cannot be joined. It becomes NaN, or with `keep_batch_figures` the value of the first batch.
    """

    def __init__(self, workload: Workload, keep_batch_figures: bool = False, size: int | None = None) -> None:
        self._workload = workload
        self._keep_batch_figures = keep_batch_figures
        self._size = size if size and BATCH in workload.free_axes else workload.batch_size
        self.samples_answered = 0
        with workload.active():
            self._session = workload.session()

    def __call__(self, inputs: Inputs) -> Any:
        workload = self._workload
        size = self._size
        parts = []
        inputs = _nested_as_timed(workload, inputs)
        pairs = list(zip(tensors_in(inputs), workload.input_axes, strict=True))
        count = next((tensor.shape[axis] for tensor, axis in pairs if axis is not None and axis < tensor.ndim), size)
        for start in range(0, count, size):
            # The last sample is repeated to fill up the last batch.
            rows = torch.arange(start, start + size).clamp(max=count - 1)
            batch = (_select_rows(tensor, axis, rows) for tensor, axis in pairs)
            with workload.active():
                outputs = self._session(_as_timed(workload, with_tensors(inputs, batch)))()
                # The outputs are copied, since a session writes each call's outputs to the same place.
                parts.append(map_tensors(_on_host, outputs))
        self.samples_answered += count
        return self._joined(parts, count)

    def _joined(self, parts: list[Any], count: int) -> Any:
        """Return the outputs of several batches as one, for the first `count` samples."""
        probe = self._workload.source.probe
        size = self._size
        if probe.lists_its_samples:
            return [item for part in parts for item in part][:count]
        axes = output_axes(self._workload, parts[0], size)
        by_part = [tensors_in(part) for part in parts]
        if axes is None or len({tuple(tensor.shape for tensor in tensors) for tensors in by_part}) > 1:
            if count == size:
                return parts[0]
            noun = "samples" if size > 1 else "sample"
            raise UserError(
                f"The shapes of the model's outputs do not follow its batch size, so several batches cannot be "
                f"joined. Give predict {size} {noun} at a time, with data.evaluate."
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


def scoring_batch_size(workload: Workload) -> int:
    """Return the batch size to score at. It is the timed one, unless a larger one gives the same answers much sooner.

    That holds for short texts in a Hugging Face model that runs in PyTorch as it was built, or as it was pruned.
    """
    source = workload.source
    has_own_stage = any(part.startswith("stage.") for part in source.identity.behaviour)
    is_plain = workload.engine is None and "runtime.precision" not in workload.facts and not has_own_stage
    is_batchable = source.probe.output_axes and not (source.probe.padding_matters or source.probe.variation)
    if not (is_plain and is_batchable and isinstance(source.processor, TextProcessor) and workload.lengths_vary):
        return workload.batch_size
    return max(workload.batch_size, min(TOKENS_AT_ONCE // max(workload.sizes_of(workload.inputs)), TEXTS_AT_ONCE))


def _select_rows(tensor: torch.Tensor, axis: int | None, rows: torch.Tensor) -> torch.Tensor:
    """Return these rows along the batch axis, or the whole tensor if it has no such axis."""
    if axis is None or axis >= tensor.ndim:
        return tensor
    return tensor.index_select(axis, rows.to(tensor.device))


def _unsqueezed(output: torch.Tensor, known: BatchAxis, size: int) -> torch.Tensor:
    """Return the output with any axes of size 1 that the model squeezed away put back."""
    shape = [known.rows * size if axis == known.axis else extent for axis, extent in enumerate(known.shape)]
    if output.ndim == len(shape):
        return output
    if output.numel() == math.prod(shape):
        return output.reshape(shape)
    # A sequence length may differ from the probe's, so the output keeps its own sizes.
    own_extents = iter(output.shape)
    return output.reshape([1 if extent == 1 else next(own_extents) for extent in shape])


def output_axes(workload: Workload, outputs: Any, batch_size: int | None = None) -> Sequence[BatchAxis] | None:
    """Return the batch axis of each of one batch's outputs, or None if the outputs do not follow the batch size.

    Outputs that the probe has not seen, as after a stage that has changed them, must lead with the batch axis.
    """
    probe = workload.source.probe
    tensors = tensors_in(outputs)
    batch_size = batch_size or workload.batch_size
    if probe.has_irregular_outputs:
        return None
    if probe.output_axes is not None and len(probe.output_axes) == len(tensors):
        # The probed shapes are those of a batch of two.
        sizes = [math.prod(known.shape) * (1 if known.axis is None else batch_size / 2) for known in probe.output_axes]
        if workload.length_axes or sizes == [tensor.numel() for tensor in tensors]:
            return probe.output_axes
    if not all(tensor.shape[:1] in ((), (batch_size,)) for tensor in tensors):
        return None
    return [BatchAxis((2, *tensor.shape[1:]), 0) if tensor.ndim else BatchAxis((), None, True) for tensor in tensors]


def _nested_as_timed(workload: Workload, inputs: Any) -> Inputs:
    """Return the inputs nested as the timed inputs are. Raise UserError if they cannot be."""
    timed = workload.inputs
    if isinstance(timed, dict) and isinstance(inputs, Mapping) and set(inputs) >= set(timed):
        # A tokenizer may give more than its model takes.
        keys = timed if workload.source.processor else {**timed, **inputs}
        inputs = {key: inputs[key] for key in keys}
    if isinstance(inputs, list) and isinstance(timed, tuple):
        inputs = tuple(inputs)
    if len(tensors_in(inputs)) != len(tensors_in(timed)) or isinstance(inputs, Mapping) != isinstance(timed, dict):
        wanted = ", ".join(tensor_names(timed, "input"))
        raise UserError(f"predict takes tensors that are nested as the timed inputs are ({wanted}). Give it those.")
    if workload.engine and plain_values_in(inputs) != plain_values_in(timed):
        raise UserError(
            "An engine is built for the timed inputs' values that are no tensors. Give predict the same ones."
        )
    return inputs


def _as_timed(workload: Workload, inputs: Inputs) -> Inputs:
    """Return the inputs conformed to the workload. Raise UserError if their shapes do not fit it."""
    if not workload.fits(tensors_in(inputs), workload.free_axes):
        timed = some([str(list(tensor.shape)) for tensor in tensors_in(workload.inputs)])
        given = some([str(list(tensor.shape)) for tensor in tensors_in(inputs)])
        raise UserError(
            f"The model is timed on batches of shape {timed} and was given {given}. "
            "Make the data and input_shape (or inputs, or length) agree."
        )
    return workload.conformed(inputs)


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    """Return a copy on the CPU, with 16-bit floats widened to float32."""
    is_half_precision = tensor.element_size() == 2 and tensor.is_floating_point()
    return tensor.to("cpu", torch.float32 if is_half_precision else None, copy=True)


def answers_key(workload: Workload) -> object:
    """Return a cache key of all that a workload's answers depend on."""
    hardware = describe_hardware(workload.device)
    # Dynamic quantisation takes its ranges from a whole batch.
    batch_size = workload.batch_size if workload.facts.get("runtime.quantization") == "dynamic" else None
    machine = hardware["cpu_features"], hardware["cpu_extensions"], hardware["gpu"]
    return workload_digest(workload), workload.length or workload.new_tokens or None, batch_size, machine
