"""How much a sample's answer depends on the others in its batch, as in int8 that takes its ranges from each call."""

from dataclasses import dataclass

import torch

from pipeline.runtimes.verification import Expected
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
    # This is None where a sample's output is one number, which has no direction.
    cosine: float | None

    @property
    def figures(self) -> dict[str, float]:
        """The job's figures."""
        cosine = {} if self.cosine is None else {"batch_mates.cosine": self.cosine}
        return {"batch_mates.relative_error": self.relative_error, **cosine}

    @property
    def words(self) -> str:
        """The sentence that tells the user."""
        cosine = "" if self.cosine is None else f" (a cosine of {self.cosine:.4f})"
        return (
            f"A sample's answer depends on the others in its batch: among {self.samples} samples, the outputs moved "
            f"by up to {self.relative_error:.1%}{cosine} against running each alone. For "
            "repeatable answers, send one sample at a time, or use static int8 or a wider precision."
        )


def batch_mates(workload: Workload, expected: Expected) -> BatchMates | None:
    """Return how far the answers in one batch depend on each other, or None if they do not or that cannot be told."""
    # A text that is cut short is no longer a text that the model knows, so texts are taken whole and padded.
    mask = _token_mask(expected.whole_samples)
    inputs = expected.inputs if mask is None else expected.whole_samples
    if inputs is None:
        return None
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
    together = together.movedim(first.axis, 0)
    got, wanted = together.double(), torch.stack(alone).double().reshape(together.shape)
    if mask is not None and workload.source.task.answers_each_position and got.shape[:2] == mask.shape:
        # Nobody reads the answers at padded positions.
        got[mask == 0] = 0
        wanted[mask == 0] = 0
    got, wanted = got.reshape(len(alone), -1), wanted.reshape(len(alone), -1)
    error = float(((got - wanted).norm(dim=1) / wanted.norm(dim=1).clamp(min=float(wanted.norm(dim=1).mean()))).max())
    # A GPU rounds even fp32 to TF32, which has the digits of fp16.
    usual = FP32_ROUNDING if workload.device.type == "cpu" else ROUNDING[torch.float16]
    if not error > ROUNDING.get(together.dtype, usual):
        return None
    cosine = float(torch.cosine_similarity(got, wanted).min()) if got.shape[1] > 1 else None
    return BatchMates(len(alone), error, cosine)


def _token_mask(inputs: Inputs | None) -> torch.Tensor | None:
    """Return the attention mask of a batch of texts, in which 0 marks padding, or None for any other inputs."""
    if isinstance(inputs, dict) and {"input_ids", "attention_mask"} <= inputs.keys():
        mask: torch.Tensor = inputs["attention_mask"]
        return mask.cpu()
    return None
