"""Trying an export in a new process: on the timed inputs, at other sizes, and on raw inputs."""

import json
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pipeline.core.errors import ModelFault, UserError
from pipeline.export import trial
from pipeline.export.raw_check import RawCall
from pipeline.models.probe import call_model
from pipeline.runtimes.verification import TOLERANCES, VARIATIONS, timed_outputs
from pipeline.workload import Workload
from pipeline.workload.lengths import length_of
from pipeline.workload.runner import BATCH, LENGTH
from pipeline.workload.tensors import relative_error, tensors_in

RAW = "raw"


@dataclass(frozen=True)
class Expected:
    """Calls for a new process to make, by BATCH, LENGTH or RAW, and what they should answer. It holds no GPU memory."""

    calls: dict[str, Any]
    # For each call, this has the outputs for each of its items.
    answers: dict[str, list[list[torch.Tensor]]]
    error_when_timed: float  # This is the largest relative error that is allowed on the timed inputs.
    error_otherwise: float  # This is the largest that is allowed on the other calls.
    varies: bool  # If set, the model answers differently on each call.
    error_from_raw: float = 0.0  # From raw inputs, this much more is allowed.


def as_array(tensor: torch.Tensor) -> Any:
    """Return the tensor as a NumPy array on the host. bf16 becomes fp32, since NumPy has no such type."""
    return tensor.to("cpu", torch.float32 if tensor.dtype == torch.bfloat16 else None).contiguous().numpy()


def expected_of(workload: Workload, precision: str, free_axes: frozenset[str], raw: RawCall | None) -> Expected:
    """Return the calls that check an export, with their right answers."""
    calls: dict[str, Any] = {}
    wanted: dict[str, Any] = {}
    for axis in free_axes:
        with suppress(ModelFault):  # If the model itself fails at that size, the export is not tried at it.
            inputs = workload.resized(**_another_size(workload, axis))
            wanted[axis] = [[tensor.cpu() for tensor in tensors_in(call_model(workload, inputs))]]
            calls[axis] = list(map(as_array, tensors_in(inputs)))
    if raw:
        calls[RAW], wanted[RAW] = raw.items, raw.outputs
    # The same engine gives the same answers. A traced program may take other kernels, which round otherwise.
    if precision in ("fp16", "bf16"):
        rounding = precision
    elif workload.device.type == "cpu":
        rounding = "fp32"
    else:
        rounding = "tf32"
    variation = workload.source.probe.variation
    # Other sizes are held against PyTorch, from which the conversion differs at the timed size too.
    conversion_error = relative_error(timed_outputs(workload), timed_outputs(workload.replace(engine=None))) or 0
    tolerance = TOLERANCES["int8" if precision == "int8" else rounding]
    return Expected(
        calls,
        wanted,
        error_when_timed=TOLERANCES[rounding] + VARIATIONS * variation,
        error_otherwise=tolerance + VARIATIONS * max(variation, conversion_error),
        varies=bool(variation),
    )


def check_export(folder: Path, expected: Expected, scratch: Path) -> tuple[dict[str, float], dict[str, str]]:
    """Run the export, and return the figures that load.py printed and what was wrong with each faulty call.

    Raises UserError if it does not run, or is wrong on the timed inputs.
    """
    figures, answers = _run_in_new_process(folder, expected.calls, scratch / "calls")
    if not figures["relative_error"] <= expected.error_when_timed:
        fix = (
            "The model answers differently on each call; mend that."
            if expected.varies
            else "Export another runtime's run."
        )
        raise UserError(f"The written model's outputs are off by {figures['relative_error']:.3g}. {fix}")
    faults = {}
    for name, wanted in expected.answers.items():
        allowed = expected.error_otherwise + (expected.error_from_raw if name == RAW else 0)
        faults[name] = _find_fault(answers[name], wanted, allowed)
    return figures, {name: fault for name, fault in faults.items() if fault}


def _another_size(workload: Workload, axis: str) -> dict[str, int]:
    """Return the argument of `Workload.resized` that gives this axis another size than the timed one."""
    if axis == BATCH:
        return {"batch_size": 5 if workload.batch_size == 3 else 3}
    assert axis == LENGTH
    length = length_of(workload.inputs, workload.length_axes) or 0
    if length > 12:
        return {"length": length * 2 // 3}
    longer = length + 5
    return {"length": min(longer, workload.source.longest_input or longer)}


def _run_in_new_process(folder: Path, calls: dict[str, Any], file: Path) -> tuple[dict[str, float], dict[str, Any]]:
    """Run the export's own check and these calls in a new process. Return its figures and the answers."""
    file.write_bytes(pickle.dumps(calls))
    done = subprocess.run(
        [sys.executable, "-B", "-P", trial.__file__, file],
        cwd=folder,
        env={**os.environ, "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise UserError(f"The written model does not run in a new process: {last_line}")
    printed = next(line for line in done.stdout.splitlines() if line.startswith('{"relative_error"'))
    return json.loads(printed), pickle.loads(file.read_bytes())


def _find_fault(answers: Any, wanted: list[list[torch.Tensor]], allowed: float) -> str | None:
    """Return what is wrong with a call's answers, or None. A string in their place is the error that it raised."""
    if isinstance(answers, str):
        return answers
    for arrays, tensors in zip(answers, wanted, strict=True):
        # A model that squeezes loses its axes of size one.
        # A model that lists its samples may have been given copies of the one, to fill its batch.
        got = [torch.as_tensor(array).squeeze() for array in arrays[: len(tensors)]]
        error = relative_error(got, [tensor.squeeze() for tensor in tensors]) or 0
        if error > allowed:
            return f"its outputs are off by {error:.3g}"
    return None
