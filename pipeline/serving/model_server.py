"""From some requests to an answer for each: joining, copying to the device, the call, and copying back."""

from collections.abc import Sequence

import torch

from pipeline.engine import BATCH
from pipeline.quality.predictions import output_axes
from pipeline.tensors import Inputs, nesting_of, tensors_in
from pipeline.timing.streams import Streams
from pipeline.workload import Workload

Answer = list[torch.Tensor]


class ModelServer:
    """Make it, and use it, inside the workload's `active()`. Requests name their samples by index."""

    def __init__(self, workload: Workload, samples: Sequence[Inputs]) -> None:
        self.largest_batch, self.sample_count = workload.batch_size, len(samples)
        self.streams = Streams(workload)
        self._samples = [tensors_in(sample) for sample in samples]
        self._nest, self._like = nesting_of(workload.inputs), tensors_in(workload.inputs)
        self._batch_axes = workload.input_axes
        self._length_axes = workload.length_axes or (None,) * len(self._like)
        self._fills_up = BATCH not in workload.free_axes
        # None where the outputs have no rows by sample; then each request gets them whole.
        self._output_axes = output_axes(workload, self.streams.sessions[0](workload.inputs)())

    def answer(self, stream: int, indices: Sequence[int]) -> list[Answer]:
        """The outputs for each of these samples, on the host. A short one's are as long as the batch's longest."""
        rows = [*indices, *[indices[-1]] * (self.largest_batch - len(indices))] if self._fills_up else indices
        by_input = zip(*(self._samples[index] for index in rows), strict=True)
        batch = map(_joined, by_input, self._like, self._batch_axes, self._length_axes)
        # Copies, since a session writes each call's outputs to the same place. They also wait for the device.
        outputs = [t.to("cpu", copy=True) for t in tensors_in(self.streams.sessions[stream](self._nest(batch))())]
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
    layouts = {} if like.is_contiguous() else {4: torch.channels_last, 5: torch.channels_last_3d}
    return whole.to(like.device, like.dtype, memory_format=layouts.get(like.ndim, torch.contiguous_format))
