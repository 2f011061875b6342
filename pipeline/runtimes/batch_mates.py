"""How much a sample's answer depends on the others in its batch, as in int8 that takes its ranges from each call."""

from dataclasses import dataclass

import torch

from pipeline.workload import Workload
from pipeline.workload.lengths import split
from pipeline.workload.runner import BATCH
from pipeline.workload.tensors import Inputs, tensors_in

# Kernels for another batch size round differently, which moves the outputs by less than this.
ROUNDING = {torch.float16: 0.02, torch.bfloat16: 0.1}
FP32_ROUNDING = 2e-3


@dataclass(frozen=True)
class BatchMates:
    """The most that the first output of one of `samples` samples moved between a batch of all and being alone."""

    samples: int
    relative_error: float
    cosine: float

    @property
    def words(self) -> str:
        """The sentence that tells the user."""
        return (
            f"A sample's answer depends on the others in its batch: among {self.samples} samples, the outputs moved "
            f"by up to {self.relative_error:.1%} (a cosine of {self.cosine:.4f}) against running each alone. For "
            "repeatable answers, send one sample at a time, or use static int8 or a wider precision."
        )


def batch_mates(workload: Workload, inputs: Inputs) -> BatchMates | None:
    """Return how far the answers to this batch depend on each other, or None if they do not or that cannot be told."""
    probe = workload.source.probe
    first = next(iter(probe.output_axes or ()), None)
    if BATCH not in workload.free_axes or first is None or first.axis is None or first.rows != 1 or probe.variation:
        return None
    with workload.active():
        session = workload.session()

        def first_output(batch: Inputs) -> torch.Tensor:
            return tensors_in(session(workload.conformed(batch))())[0].to("cpu", copy=True)

        together = first_output(inputs)
        alone = [first_output(one).flatten() for one in split(inputs, workload.input_axes, 1)]
    if len(alone) < 2 or not together.is_floating_point():
        return None
    got, wanted = together.movedim(first.axis, 0).reshape(len(alone), -1).double(), torch.stack(alone).double()
    error = float(((got - wanted).norm(dim=1) / wanted.norm(dim=1).clamp(min=float(wanted.norm(dim=1).mean()))).max())
    # A GPU rounds even fp32 to TF32, which has the digits of fp16.
    usual = FP32_ROUNDING if workload.device.type == "cpu" else ROUNDING[torch.float16]
    if not error > ROUNDING.get(together.dtype, usual):
        return None
    return BatchMates(len(alone), error, float(torch.cosine_similarity(got, wanted).min()))
