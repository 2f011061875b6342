"""Putting data through the very workload that was timed."""

from typing import Any

import torch

from pipeline.errors import UserError
from pipeline.machine.hardware import describe_hardware
from pipeline.models.identity import workload_digest
from pipeline.tensors import Inputs, batch_size_of, concatenate, map_tensors, map_together, take_rows
from pipeline.workload import Workload


class Predictor:
    """From any number of samples to their outputs on the CPU. The workload itself sees only its timed shape."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        with workload.active():
            self._session = workload.session()

    def __call__(self, inputs: Inputs) -> Any:
        workload, count, parts = self._workload, batch_size_of(inputs), []
        for start in range(0, count, workload.batch_size):
            rows = torch.arange(start, start + workload.batch_size).clamp(max=count - 1)  # the last batch is padded
            with workload.active():
                outputs = self._session(_as_timed(workload, take_rows(inputs, rows)))()
                # Copied, since a session writes each call's outputs to the same place.
                parts.append(map_tensors(_on_host, outputs))
        return take_rows(concatenate(parts), slice(count))


def _as_timed(workload: Workload, inputs: Inputs) -> Inputs:
    def conform(timed: Any, given: Any) -> Any:
        if not isinstance(timed, torch.Tensor):
            return given
        if given.shape[1:] != timed.shape[1:]:
            raise UserError(
                f"The model is timed on samples of shape {list(timed.shape[1:])} and was given "
                f"{list(given.shape[1:])}. Make the data and input_shape (or inputs) agree."
            )
        return torch.empty_like(timed).copy_(given)

    return map_together(conform, workload.inputs, inputs)


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(
        "cpu", torch.float32 if tensor.element_size() == 2 and tensor.is_floating_point() else None, copy=True
    )


def identity(workload: Workload) -> object:
    """A cache key of all that a workload's answers depend on. The batch size is not part of it."""
    hardware = describe_hardware(workload.device)
    return workload_digest(workload), hardware["cpu_features"], hardware["gpu"]
