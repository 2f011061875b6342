"""Checking a converted model's answers against those of the model it came from."""

from collections.abc import Container
from dataclasses import dataclass

import torch

from pipeline.core import progress
from pipeline.core.errors import Unsupported, WrongAnswers
from pipeline.data.calibration import Calibration
from pipeline.data.dataset import Dataset
from pipeline.models.identity import seeded
from pipeline.models.probe import call_model
from pipeline.runtimes.conversion import converting
from pipeline.runtimes.damage import FEWEST_SAMPLES, damage
from pipeline.runtimes.runtime import Target
from pipeline.tasks.common.predictions import Predictor, output_axes
from pipeline.workload import Workload
from pipeline.workload.lengths import joined, padded_to
from pipeline.workload.tensors import Inputs, relative_error, tensor_names, tensors_in

# Relative errors that rounding in each precision stays well below. A wrong answer is off by about 1.
TOLERANCES = {"fp32": 0.001, "tf32": 0.02, "fp16": 0.03, "bf16": 0.15, "int8": 0.5}
_ROUNDING = {"fp16": torch.finfo(torch.float16).eps, "bf16": torch.finfo(torch.bfloat16).eps}
# A conversion is checked on this many samples.
SAMPLES = 16
# A model that answers differently on each call may be off by this many times that difference.
VARIATIONS = 3
# A lower share of int8 gets a note. A quarter of a transformer's products have no weights, and may stay in float.
LITTLE_INT8 = 0.5
# On random inputs, outputs must stay this many times below fp16's largest value for an fp16 conversion to be checked.
HEADROOM = 8


@dataclass(frozen=True)
class Expected:
    """Inputs, and what the model answers to them before it is converted."""

    inputs: Inputs | None  # None stands for the timed inputs.
    is_real: bool
    outputs: dict[str, torch.Tensor]
    # This holds each output's batch axis, or None if the output is not to be searched for damage sample by sample.
    batch_axes: list[int | None]
    notes: tuple[str, ...] = ()
    # These are the same real samples as one padded batch, where `inputs` may have cut them to the shortest.
    whole_samples: Inputs | None = None


def expected_of(source: Workload, calibration: Calibration, evaluation: Dataset | None) -> Expected:
    """Return inputs on which to check a conversion, with the unconverted model's answers to them.

    Real samples that calibration does not see are preferred, then other real ones, then random ones. Raises ModelFault
    if the model fails as it is, which no engine must be blamed for.
    """
    with seeded(0):
        timed = call_model(source, source.inputs)
    axes = output_axes(source, timed)
    notes: list[str] = []
    inputs: Inputs | None
    whole = None
    if axes is None or all(axis is None for axis in source.input_axes):
        names = tensor_names(timed, "output")
        return Expected(None, False, dict(zip(names, _cpu_copies(timed), strict=True)), [None] * len(names))
    if calibration.held_out:
        inputs, whole = _real_samples(source, calibration.dataset, calibration.held_out)
    elif real := evaluation or (calibration.dataset if calibration.is_real else None):
        inputs, whole = _real_samples(source, real, None)
        if not evaluation:
            notes.append("data.calibration has too few samples to keep any back for checking the conversion.")
    else:
        inputs = source.make_inputs(_sample_count(source)) if source.source.probe.output_axes else None
    outputs = dict(zip(tensor_names(timed, "output"), _answers(source, inputs), strict=True))
    batch_axes = [known.axis if known.rows == 1 and inputs is not None else None for known in axes]
    if source.source.task.finds_boxes:
        # A detector also returns states that its later layers read. int8 rounds those, and no answer is made of them.
        batch_axes = [None if "hidden_state" in name else axis for name, axis in zip(outputs, batch_axes, strict=True)]
    return Expected(inputs, calibration.is_real or evaluation is not None, outputs, batch_axes, tuple(notes), whole)


def _sample_count(source: Workload) -> int:
    """Return how many samples check a conversion. Images at their own size are large, so fewer of them do."""
    return FEWEST_SAMPLES if source.takes_any_image_size else SAMPLES


def _real_samples(source: Workload, dataset: Dataset, among: Container[int] | None) -> tuple[Inputs, Inputs]:
    """Return one batch twice: cut to its shortest sample if padding would affect the answers, and whole."""
    batch = next(dataset.batches(_sample_count(source), None if among else 0, among))
    # Answers at padded positions mean nothing, and calibration has seen none.
    if source.lengths_vary and (source.source.probe.padding_matters or source.source.task.answers_each_position):
        alone = [dataset.collate([sample]) for sample in dataset.load(batch.indices)]
        smallest = [min(sizes) for sizes in zip(*map(source.sizes_of, alone), strict=True)]
        alone = [source.at_sizes(inputs, smallest, padded_to) for inputs in alone]
        return joined(alone, source.input_axes), batch.inputs
    return batch.inputs, batch.inputs


def verified(converted: Workload, expected: Expected, target: Target, is_calibrated: bool) -> Workload:
    """Return the converted workload with its error noted. Raises WrongAnswers if its answers are wrong or damaged."""
    progress.report("checking the conversion")
    if converted.figures.get("runtime.int8_share") == 0:
        raise Unsupported(f"runtime={target.runtime} runs no layer of this model in int8.")
    with converting("answering other inputs than the timed ones"):
        got = _answers(converted, expected.inputs)
    precision: str = "fp32" if target.precision == "default" else target.precision
    if precision == "fp32" and target.device.type == "cuda":
        precision = "tf32"  # The source model's own convolutions run in TF32 too.
    precision = max(precision, converted.facts.get("runtime.precision", ""), key=lambda name: TOLERANCES.get(name, 0))
    if precision == "fp16" and (reach := _beyond_fp16(expected)):
        return converted.noting(
            f"The conversion is unchecked: the model's outputs reach {reach:.1g}, which fp16 cannot hold. That is "
            "usual with random weights, and its time stands. For trained ones, use precision=bf16."
        )
    error = relative_error(got, list(expected.outputs.values()))
    variation = converted.source.probe.variation
    is_unfit = target.needs_calibration and not is_calibrated
    if variation and (error or 0) > TOLERANCES[precision] + VARIATIONS * variation:
        raise Unsupported("This model answers differently on each call, by too much for a conversion to be checked.")
    if not variation and (fault := _find_fault(got, expected, error, precision, in_detail=not is_unfit)):
        raise WrongAnswers(
            f"runtime={target.runtime} in {precision} gives wrong answers: {fault}. "
            "Use another runtime or a wider precision."
        )
    if is_unfit:
        converted = converted.noting(
            "int8 was calibrated on random inputs: it can be timed, but is not fit to ship. Set data.calibration.",
            facts={"fit_to_ship": "false"},
        )
    share = converted.figures.get("runtime.int8_share", 1)
    if share < LITTLE_INT8:
        converted = converted.noting(f"Only {share:.0%} of the convolutions and matrix products run in int8.")
    if error is None:
        return converted.noting("The conversion is unchecked: the model's outputs are all zero, or not finite.")
    return converted.noting(*expected.notes, figures={"runtime.relative_error": error})


def _beyond_fp16(expected: Expected) -> float | None:
    """Return the largest value of the first output that would overflow or wholly underflow in fp16, or None."""
    fp16 = torch.finfo(torch.float16)
    finite = (output[output.isfinite()] for output in expected.outputs.values() if output.is_floating_point())
    largest = [float(values.abs().max()) for values in finite if values.any()]
    # The layers before an output often reach several times as far. Real samples are held to the plain range.
    limit = fp16.max / (1 if expected.is_real else HEADROOM)
    return next((value for value in largest if not fp16.smallest_normal < value < limit), None)


def timed_outputs(workload: Workload) -> list[torch.Tensor]:
    """Return the outputs for the timed inputs, as copies on the CPU."""
    with workload.active():
        return _cpu_copies(workload.bind()())


def _find_fault(
    got: list[torch.Tensor], expected: Expected, error: float | None, precision: str, in_detail: bool
) -> str | None:
    """Return what is wrong with the outputs, or None. With `in_detail`, each is also searched for damage."""
    if len(got) != len(expected.outputs):
        return f"it returns {len(got)} torch tensors, and the model {len(expected.outputs)}"
    if error is not None and error > TOLERANCES[precision]:
        return f"their relative error is {error:.3g}, and {TOLERANCES[precision]:g} is allowed"
    for output, (name, wanted), axis in zip(got, expected.outputs.items(), expected.batch_axes, strict=True):
        if in_detail and axis is not None:
            rounding = _ROUNDING.get(precision, 0)
            if found := damage(output.movedim(axis, 0), wanted.movedim(axis, 0), rounding, expected.is_real):
                return f"in {name}, {found}"
    return None


def _cpu_copies(outputs: object) -> list[torch.Tensor]:
    return [tensor.to("cpu", copy=True) for tensor in tensors_in(outputs)]


def _answers(workload: Workload, inputs: Inputs | None) -> list[torch.Tensor]:
    """Return the outputs for these inputs, or for the timed ones if `inputs` is None, under a fixed seed."""
    with seeded(0):
        if inputs is None:
            return timed_outputs(workload)
        return tensors_in(Predictor(workload, keep_batch_figures=True)(inputs))
