"""A workload as an ONNX file, which ONNX Runtime, TensorRT and OpenVINO all start from."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from pipeline import progress
from pipeline.cache import cached
from pipeline.data.calibration import open_calibration
from pipeline.errors import Unsupported
from pipeline.models.identity import workload_digest
from pipeline.runtimes.conversion import converting
from pipeline.runtimes.flat_model import FlatModel, tensor_names, with_tensors
from pipeline.settings import Settings
from pipeline.workload import Workload, tensors_in

BATCH_AXIS = "batch"
FILE = "model.onnx"
# Ranges settle long before this many images.
CALIBRATION_IMAGES = 300


@dataclass(frozen=True)
class Exported:
    """The file, and the fixed places that an engine reads its inputs from and writes its outputs to."""

    file: Path
    any_batch: bool
    inputs: dict[str, torch.Tensor]
    outputs: list[torch.Tensor]
    nested_outputs: Any  # the same tensors, as the model returns them


def export_onnx(workload: Workload, settings: Settings) -> Exported:
    """One file serves every batch size, unless the model cannot be exported that way."""
    names, tensors = tensor_names(workload.inputs, "input"), tensors_in(workload.inputs)
    with workload.active():
        nested = workload.bind()()
    key = (workload_digest(workload), workload.device.type, metadata.version("onnxscript"))

    def fill_for_any_batch(entry: Path) -> None:
        # Two samples, since the exporter takes a size of 1 for a constant.
        pair = [tensor[:1].repeat_interleave(2, dim=0) for tensor in tensors]
        try:
            _write(workload, pair, names, entry, any_batch=True)
        except Unsupported:
            (entry / FILE).unlink(missing_ok=True)  # the empty entry saves the next job from trying

    file = None
    if all(tensor.shape[:1] == (workload.batch_size,) for tensor in tensors):
        file = cached(settings, "onnx", key, fill_for_any_batch) / FILE
    any_batch = file is not None and file.exists()
    if file is None or not any_batch:
        shapes = [tensor.shape for tensor in tensors]
        file = cached(settings, "onnx", (key, shapes), lambda e: _write(workload, tensors, names, e, False)) / FILE
    inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]
    outputs = [torch.empty_like(tensor, memory_format=torch.contiguous_format) for tensor in tensors_in(nested)]
    return Exported(file, any_batch, dict(zip(names, inputs, strict=True)), outputs, with_tensors(nested, outputs))


def _write(workload: Workload, example: list[torch.Tensor], names: list[str], entry: Path, any_batch: bool) -> None:
    with converting("exporting to ONNX"), workload.active():
        program = torch.onnx.export(
            FlatModel(workload.model, workload.inputs),
            tuple(example),
            input_names=names,
            dynamic_shapes=(tuple({0: BATCH_AXIS} for _ in example),) if any_batch else None,
            dynamo=True,
            verbose=False,
        )
        assert program is not None
        if any_batch and any(str(value.shape and value.shape[0]) != BATCH_AXIS for value in program.model.graph.inputs):
            raise Unsupported("The model fixes its batch size.")
        program.save(entry / FILE, external_data=True)


def files_of(main: Path) -> tuple[Path, ...]:
    """A model's weights lie in a second file beside it."""
    return (main, *sorted(set(main.parent.iterdir()) - {main}))


def calibration_key(workload: Workload, settings: Settings) -> object:
    return open_calibration(workload, settings).key if settings.data.calibration else ("random", settings.seed)


def calibration_feeds(exported: Exported, workload: Workload, settings: Settings) -> Iterator[dict[str, Any]]:
    """Inputs for a quantiser to take its ranges from: real images, else random ones."""
    if not settings.data.calibration:
        tensors = tensors_in(workload.make_inputs(8)) if exported.any_batch else exported.inputs.values()
        yield {name: tensor.numpy() for name, tensor in zip(exported.inputs, tensors, strict=True)}
        return
    calibration, size = open_calibration(workload, settings), 1 if exported.any_batch else workload.batch_size
    (name,), total = exported.inputs, min(len(calibration), CALIBRATION_IMAGES)
    for seen, batch in zip(range(0, total, size), calibration.once(size), strict=False):
        progress.report("calibrating", seen, total)
        yield {name: batch[torch.arange(size) % len(batch)].numpy()}
