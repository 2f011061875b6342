"""A workload as an ONNX file, which ONNX Runtime, TensorRT and OpenVINO all start from."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from pipeline import progress
from pipeline.cache import Cache
from pipeline.data.calibration import Calibration
from pipeline.errors import Unsupported
from pipeline.models.identity import workload_digest
from pipeline.runtimes.buffers import Buffers
from pipeline.runtimes.conversion import converting
from pipeline.runtimes.flat_model import FlatModel
from pipeline.tensors import batch_size_of, take_rows, tensor_names, tensors_in
from pipeline.workload import Workload

BATCH_AXIS = "batch"
FILE = "model.onnx"
# Ranges settle long before this many samples.
CALIBRATION_SAMPLES = 300
RANDOM_SAMPLES = 8


@dataclass(frozen=True)
class OnnxModel:
    """The file, and buffers of the shapes that the workload is timed at."""

    file: Path
    any_batch: bool
    buffers: Buffers


def export_onnx(workload: Workload, cache: Cache) -> OnnxModel:
    """The workload's ONNX file, from the cache if it is there. One serves every batch size, if the model allows."""
    names, tensors = tensor_names(workload.inputs, "input"), tensors_in(workload.inputs)
    with workload.active():
        nested = workload.bind()()
    if not tensors_in(nested):
        raise Unsupported(
            f"This model returns a {type(nested).__name__} without tensors, which ONNX cannot. Return tensors."
        )
    key = (workload_digest(workload), workload.device.type, metadata.version("onnxscript"))

    def fill_for_any_batch(entry: Path) -> None:
        # Two samples, since the exporter takes a size of 1 for a constant.
        pair = [tensor[:1].repeat_interleave(2, dim=0) for tensor in tensors]
        try:
            _write(workload, pair, names, entry, any_batch=True)
        except Unsupported:
            (entry / FILE).unlink(missing_ok=True)  # the empty entry saves the next job from trying

    file = None
    # A graph for any batch size would keep the axis that the model squeezes away.
    is_squeezed = workload.source.probe.squeezes and workload.batch_size == 1
    if all(axis == 0 for axis in workload.input_axes) and not is_squeezed:
        file = cache.entry("onnx", key, fill_for_any_batch) / FILE
    any_batch = file is not None and file.exists()
    if file is None or not any_batch:
        shapes = [tensor.shape for tensor in tensors]
        file = cache.entry("onnx", (key, shapes), lambda e: _write(workload, tensors, names, e, False)) / FILE
    return OnnxModel(file, any_batch, Buffers.like(workload.inputs, nested))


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
    """A model's main file, and then the files of weights that lie beside it."""
    return (main, *sorted(set(main.parent.iterdir()) - {main}))


def calibration_feeds(exported: OnnxModel, batch_size: int, calibration: Calibration) -> Iterator[dict[str, Any]]:
    """Arrays by input name, for a quantiser to take its ranges from."""
    size = batch_size if not exported.any_batch else 1 if calibration.is_real else RANDOM_SAMPLES
    total = min(len(calibration), CALIBRATION_SAMPLES)
    for seen, batch in zip(range(0, total, size), calibration.once(size), strict=False):
        progress.report("calibrating", seen, total)
        if calibration.is_real:  # the last batch may be short
            batch = take_rows(batch, torch.arange(size) % batch_size_of(batch))
        yield {name: tensor.numpy() for name, tensor in zip(exported.buffers.inputs, tensors_in(batch), strict=True)}
