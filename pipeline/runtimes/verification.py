"""Checking a converted model's answers against those of the model it came from."""

import math

import torch

from pipeline import progress
from pipeline.data.calibration import Calibration
from pipeline.errors import Unsupported, UserError
from pipeline.quality.predictions import Predictor
from pipeline.runtimes.runtime import Target
from pipeline.tensors import tensors_in
from pipeline.workload import Workload

# Relative errors that rounding in each precision stays well below. A wrong answer is off by about 1.
TOLERANCES = {"fp32": 0.001, "tf32": 0.02, "fp16": 0.03, "bf16": 0.15, "int8": 0.5}
SAMPLES = 8


def verified(converted: Workload, source: Workload, target: Target, calibration: Calibration) -> Workload:
    """The converted workload with its error noted. Raises UserError if that is past its precision's tolerance."""
    progress.report("checking the conversion")
    wanted, got = (_answers(workload, calibration) for workload in (source, converted))
    precision: str = "fp32" if target.precision == "default" else target.precision
    if precision == "fp32" and source.device.type == "cuda":
        precision = "tf32"  # as the source's own convolutions run
    precision = max(precision, converted.facts.get("runtime.precision", ""), key=lambda name: TOLERANCES.get(name, 0))
    error = relative_error(got, wanted)
    if error is not None and error > TOLERANCES[precision]:
        raise UserError(
            f"runtime={target.runtime} in {precision} gives wrong answers: their relative error is {error:.3g}, "
            f"and {TOLERANCES[precision]:g} is allowed. Use another runtime or a wider precision."
        )
    if converted.figures.get("runtime.int8_share") == 0:
        raise Unsupported(f"runtime={target.runtime} runs no layer of this model in int8.")
    if target.precision == "int8" and not calibration.is_real:
        converted = converted.noting(
            "int8 was calibrated on random inputs: it can be timed, but is not fit to ship. Set data.calibration.",
            facts={"fit_to_ship": "false"},
        )
    if error is None:
        return converted.noting("The conversion is unchecked: the model's outputs are all zero, or not finite.")
    return converted.noting(figures={"runtime.relative_error": error})


def relative_error(got: list[torch.Tensor], wanted: list[torch.Tensor]) -> float | None:
    """The error's norm over the right answer's, for the worst output. None if those are all zero or not finite."""
    if [tensor.shape for tensor in got] != [tensor.shape for tensor in wanted]:
        return math.inf
    errors = []
    for ours, theirs in zip(got, wanted, strict=True):
        finite = theirs.isfinite()
        ours, theirs = ours[finite].double(), theirs[finite].double()
        if theirs.norm() > 0:
            errors.append(float(((ours - theirs).norm() / theirs.norm()).nan_to_num(math.inf, math.inf)))
        elif ours.any():
            errors.append(math.inf)
    return max(errors, default=None)


def timed_outputs(workload: Workload) -> list[torch.Tensor]:
    """The outputs for the timed inputs, as copies on the CPU."""
    with workload.active():
        return [tensor.to("cpu", copy=True) for tensor in tensors_in(workload.bind()())]


def _answers(workload: Workload, calibration: Calibration) -> list[torch.Tensor]:
    if calibration.is_real:  # noise lies outside the ranges that int8 is calibrated for
        return tensors_in(Predictor(workload)(next(calibration.dataset.batches(SAMPLES, calibration.seed)).inputs))
    return timed_outputs(workload)
