"""A workload as an ONNX file, which ONNX Runtime, TensorRT and OpenVINO all start from."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from pipeline.core import progress
from pipeline.core.cache import Cache
from pipeline.core.errors import Unsupported
from pipeline.data.calibration import Calibration
from pipeline.models.identity import workload_digest
from pipeline.runtimes.buffers import Buffers
from pipeline.runtimes.conversion import converting
from pipeline.runtimes.flat_model import FlatModel
from pipeline.runtimes.free_axes import choices_of, example_for
from pipeline.runtimes.onnx.attention import remove_idle_nan_guards
from pipeline.runtimes.onnx.fused_attention import fuse_attention
from pipeline.runtimes.onnx.one_token import compute_one_token
from pipeline.runtimes.runtime import how_to_fix_the_size
from pipeline.workload import Workload
from pipeline.workload.lengths import length_of, repeated_to
from pipeline.workload.runner import BATCH, LENGTH
from pipeline.workload.tensors import tensor_names, tensors_in, with_tensors

FILE = "model.onnx"
# Ranges settle long before this many samples.
CALIBRATION_SAMPLES = 300
# Random calibration samples need no padding, so they go in batches of this size.
RANDOM_SAMPLES = 8


@dataclass(frozen=True)
class OnnxModel:
    """The file, the workload that it came from, and buffers of the shapes of that workload's inputs."""

    file: Path
    source: Workload
    free_axes: frozenset[str]
    buffers: Buffers


def export_onnx(workload: Workload, cache: Cache) -> OnnxModel:
    """Export the workload to ONNX, or find it in the cache. One file serves every shape, if the model allows."""
    with workload.active():
        nested = workload.bind()()
    if not tensors_in(nested):
        raise Unsupported(
            f"This model returns a {type(nested).__name__} without tensors, which ONNX cannot. Return tensors."
        )

    def fill(free: frozenset[str], entry: Path) -> None:
        try:
            _write_onnx(workload, free, entry)
        except Unsupported:
            if not free:
                raise
            (entry / FILE).unlink(missing_ok=True)  # The empty entry saves the next job from trying.

    for free in choices_of(workload):
        file = cache.entry("onnx", _cache_key(workload, free), partial(fill, free)) / FILE
        if file.exists():
            break
    if workload.lengths_vary and LENGTH not in free:
        raise Unsupported(f"This model can be exported to ONNX at one size only. {how_to_fix_the_size(workload)}")
    return OnnxModel(file, workload, free, Buffers.like(workload.inputs, nested))


def with_fused_attention(exported: OnnxModel, cache: Cache) -> OnnxModel:
    """Return the model with ONNX Runtime's own kernel for attention, or as it is if it has none to fuse."""

    def fill(entry: Path) -> None:
        import onnx_ir as ir
        from onnx_ir.passes.common import RemoveUnusedNodesPass

        with converting("fusing attention"):
            model = ir.load(exported.file)
            if not fuse_attention(model.graph):
                return
            RemoveUnusedNodesPass()(model)
            # The queries of the last block can now be left out too, for all but the token that is read.
            compute_one_token(model.graph)
            RemoveUnusedNodesPass()(model)
            for weights in files_of(exported.file)[1:]:
                shutil.copy(weights, entry)
            (entry / FILE).write_bytes(ir.to_proto(model).SerializeToString())

    file = cache.entry("onnx_fused", exported.file.parent.name, fill) / FILE
    return replace(exported, file=file) if file.exists() else exported


def _cache_key(workload: Workload, free: frozenset[str]) -> object:
    """Return the export's cache key. A free axis serves every size, so its size is no part of the key."""
    shapes = [
        [axes.get(at, size) for at, size in enumerate(tensor.shape)]
        for tensor, axes in zip(tensors_in(workload.inputs), workload.named_axes(free), strict=True)
    ]
    return workload_digest(workload), workload.device.type, metadata.version("onnxscript"), shapes


def _write_onnx(workload: Workload, free: frozenset[str], entry: Path) -> None:
    """Write the ONNX file into the cache entry. Raises Unsupported if it cannot be exported with these axes free."""
    named = workload.named_axes(free)
    with converting("exporting to ONNX"), workload.active():
        program = torch.onnx.export(
            FlatModel(workload.model, workload.inputs),
            example_for(workload, free),
            input_names=tensor_names(workload.inputs, "input"),
            dynamic_shapes=(tuple(axes or None for axes in named),) if free else None,
            dynamo=True,
            verbose=False,
        )
        assert program is not None
        for value, axes in zip(program.model.graph.inputs, named, strict=False):
            if any(str(value.shape and value.shape[at]) != name for at, name in axes.items()):
                raise Unsupported("The model fixes the size of an axis.")
        remove_idle_nan_guards(program.model.graph)
        compute_one_token(program.model.graph)
        program.save(entry / FILE, external_data=True)
        if LENGTH in free and any(isinstance(module, torch.nn.RNNBase) for module in workload.model.modules()):
            _call_at_another_length(workload, free, entry / FILE)


def _call_at_another_length(workload: Workload, free: frozenset[str], file: Path) -> None:
    """Run the file at a length that it was not traced at, which raises if the length is not really free.

    The exporter can write the traced length into a recurrent layer, and still call that axis free.
    """
    if find_spec("onnxruntime") is None:  # The check of the conversion then refuses such a model.
        return
    import onnxruntime

    traced = with_tensors(workload.inputs, example_for(workload, free))
    longer = repeated_to(traced, workload.length_axes, (length_of(traced, workload.length_axes) or 0) + 1)
    feed = {name: tensor.cpu().numpy() for name, tensor in Buffers.like(longer, None).inputs.items()}
    session = onnxruntime.InferenceSession(str(file), providers=["CPUExecutionProvider"])
    session.run(None, {value.name: feed[value.name] for value in session.get_inputs()})


def copy_without_sources(file: Path, folder: Path) -> None:
    """Copy a graph without the exporter's notes on it, which quote the model's source and name its files."""
    import onnx

    def clear_notes(message: Any) -> None:
        for field, value in message.ListFields():
            if field.name in ("metadata_props", "doc_string"):
                message.ClearField(field.name)
            elif field.message_type:
                for part in [value] if hasattr(value, "ListFields") else value:
                    clear_notes(part)

    model = onnx.load(file, load_external_data=False)
    clear_notes(model)
    (folder / file.name).write_bytes(model.SerializeToString())


def files_of(main: Path) -> tuple[Path, ...]:
    """Return a model's main file, followed by the files of weights that lie beside it."""
    return (main, *sorted(set(main.parent.iterdir()) - {main}))


def calibration_feeds(exported: OnnxModel, calibration: Calibration) -> Iterator[dict[str, Any]]:
    """Yield batches of arrays by input name, for a quantiser to take its ranges from.

    If the batch size is free, real samples go one at a time, so that they are not padded.
    """
    if BATCH not in exported.free_axes:
        size = exported.source.batch_size
    elif calibration.is_real:
        size = 1
    else:
        size = RANDOM_SAMPLES
    total = min(len(calibration), CALIBRATION_SAMPLES)
    for seen, batch in zip(range(0, total, size), calibration.once(size), strict=False):
        progress.report("calibrating", seen, total)
        whole = repeated_to(batch, exported.source.input_axes, size)  # The last batch may be short.
        yield {name: tensor.cpu().numpy() for name, tensor in exported.buffers.named(whole).items()}
