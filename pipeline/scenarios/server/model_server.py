"""From some requests to an answer for each: joining, copying to the device, the call, and copying back."""

from collections.abc import Iterable, Sequence

import torch

from pipeline.measure.streams import Streams
from pipeline.tasks.common.predictions import output_axes
from pipeline.workload import Workload
from pipeline.workload.runner import BATCH, LENGTH
from pipeline.workload.tensors import Inputs, layout_of, nesting_of, tensors_in

Answer = list[torch.Tensor]


class ModelServer:
    """A workload that answers batches of requests, which name their samples by index.

    Create it, and use it, inside the workload's `active()`.
    """

    def __init__(self, workload: Workload, samples: Sequence[Inputs]) -> None:
        self.largest_batch = workload.batch_size
        self.sample_count = len(samples)
        self.streams = Streams(workload)
        self.lengths_vary = workload.lengths_vary
        self._samples = [tensors_in(sample) for sample in samples]
        self._nest = nesting_of(workload.inputs)
        self._timed_inputs = tensors_in(workload.inputs)
        self._batch_axes = workload.input_axes
        self._size_axes = workload.named_axes([LENGTH])
        self._needs_full_batch = BATCH not in workload.free_axes
        # An engine writes each call's outputs to the same place.
        self._copies_outputs = workload.engine is not None or workload.device.type != "cpu"
        is_as_timed = all(
            (given.device, given.dtype) == (like.device, like.dtype) and like.is_contiguous()
            for given, like in zip(self._samples[0], self._timed_inputs, strict=True)
        )
        # A lone sample that already has the timed device, type and layout is passed on as it is.
        self._ready_samples = list(map(self._nest, self._samples)) if is_as_timed else []
        # This is None where the outputs have no rows by sample, and each request then gets them whole.
        self._output_axes = output_axes(workload, self.streams.sessions[0](workload.inputs)())

    def answer(self, stream: int, indices: Sequence[int]) -> list[Answer]:
        """Return the outputs for each of these samples, on the host. They are padded to the batch's longest."""
        rows = indices
        if self._needs_full_batch:
            filler = [indices[-1]] * (self.largest_batch - len(indices))
            rows = [*indices, *filler]
        if len(rows) == 1 and self._ready_samples:
            batch = self._ready_samples[rows[0]]
        else:
            by_input = zip(*(self._samples[index] for index in rows), strict=True)
            batch = self._nest(map(_joined, by_input, self._timed_inputs, self._batch_axes, self._size_axes))
        outputs = tensors_in(self.streams.sessions[stream](batch)())
        if self._copies_outputs:
            # The copy also waits for the device.
            outputs = [tensor.to("cpu", copy=True) for tensor in outputs]
        if len(rows) == 1 or self._output_axes is None:
            return [outputs] * len(indices)
        outputs_with_axes = list(zip(outputs, self._output_axes, strict=True))
        answers = []
        for row in range(len(indices)):
            answers.append(
                [
                    tensor if known.axis is None else tensor.narrow(known.axis, row * known.rows, known.rows)
                    for tensor, known in outputs_with_axes
                ]
            )
        return answers


def _joined(
    parts: Sequence[torch.Tensor], like: torch.Tensor, batch_axis: int | None, size_axes: Iterable[int]
) -> torch.Tensor:
    """Return the parts as one batch, with the device, type and layout of `like`.

    Shorter parts are padded with zeros, which for an attention mask means padding.
    """
    for length_axis in size_axes if len(parts) > 1 else ():
        longest = max(part.shape[length_axis] for part in parts)
        no_padding_of_later_axes = (0, 0) * (like.ndim - 1 - length_axis)
        parts = [
            torch.constant_pad_nd(part, (*no_padding_of_later_axes, 0, longest - part.shape[length_axis]))
            for part in parts
        ]
    whole = parts[0] if batch_axis is None or len(parts) == 1 else torch.cat(list(parts), batch_axis)
    return whole.to(like.device, like.dtype, memory_format=layout_of(like))
