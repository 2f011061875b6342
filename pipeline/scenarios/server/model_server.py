"""From some requests to an answer for each: joining, copying to the device, the call, and copying back."""

from collections.abc import Sequence

import torch

from pipeline.measure.streams import Streams
from pipeline.tasks.common.predictions import output_axes
from pipeline.workload import Workload
from pipeline.workload.runner import BATCH
from pipeline.workload.tensors import Inputs, layout_of, nesting_of, tensors_in

Answer = list[torch.Tensor]


class ModelServer:
    """Make it, and use it, inside the workload's `active()`. Requests name their samples by index."""

    def __init__(self, workload: Workload, samples: Sequence[Inputs]) -> None:
        self.largest_batch, self.sample_count = workload.batch_size, len(samples)
        self.streams, self.lengths_vary = Streams(workload), workload.lengths_vary
        self._samples = [tensors_in(sample) for sample in samples]
        self._nest, self._like = nesting_of(workload.inputs), tensors_in(workload.inputs)
        self._batch_axes = workload.input_axes
        self._length_axes = workload.length_axes or (None,) * len(self._like)
        self._fills_up = BATCH not in workload.free_axes
        # An engine writes each call's outputs to the same place.
        self._copies_outputs = workload.engine is not None or workload.device.type != "cpu"
        is_as_timed = all(
            (given.device, given.dtype) == (like.device, like.dtype) and like.is_contiguous()
            for given, like in zip(self._samples[0], self._like, strict=True)
        )
        self._ready_samples = list(map(self._nest, self._samples)) if is_as_timed else []
        # None where the outputs have no rows by sample; then each request gets them whole.
        self._output_axes = output_axes(workload, self.streams.sessions[0](workload.inputs)())

    def answer(self, stream: int, indices: Sequence[int]) -> list[Answer]:
        """The outputs for each of these samples, on the host. A short one's are as long as the batch's longest."""
        rows = [*indices, *[indices[-1]] * (self.largest_batch - len(indices))] if self._fills_up else indices
        if len(rows) == 1 and self._ready_samples:
            batch = self._ready_samples[rows[0]]
        else:
            by_input = zip(*(self._samples[index] for index in rows), strict=True)
            batch = self._nest(map(_joined, by_input, self._like, self._batch_axes, self._length_axes))
        outputs = tensors_in(self.streams.sessions[stream](batch)())
        if self._copies_outputs:
            outputs = [tensor.to("cpu", copy=True) for tensor in outputs]  # which also waits for the device
        if len(rows) == 1 or self._output_axes is None:
            return [outputs] * len(indices)
        pairs = list(zip(outputs, self._output_axes, strict=True))
        return [
            [t if known.axis is None else t.narrow(known.axis, row * known.rows, known.rows) for t, known in pairs]
            for row in range(len(indices))
        ]


def _joined(
    parts: Sequence[torch.Tensor], like: torch.Tensor, batch_axis: int | None, length_axis: int | None
) -> torch.Tensor:
    """Padded with zeros, which for an attention mask means padding; on the device, in the type and layout of `like`."""
    if length_axis is not None and len(parts) > 1:
        longest = max(part.shape[length_axis] for part in parts)
        later = (0, 0) * (like.ndim - 1 - length_axis)
        parts = [torch.constant_pad_nd(part, (*later, 0, longest - part.shape[length_axis])) for part in parts]
    whole = parts[0] if batch_axis is None or len(parts) == 1 else torch.cat(list(parts), batch_axis)
    return whole.to(like.device, like.dtype, memory_format=layout_of(like))
