"""An export's load.py, from its engine's template."""

import re
from pathlib import Path
from typing import Any

import jinja2

from pipeline.export.raw_inputs import RawInputs
from pipeline.runtimes.runtime import LOADERS, Target
from pipeline.tasks.common.predictions import output_axes
from pipeline.workload import Workload
from pipeline.workload.engine import Loader
from pipeline.workload.runner import BATCH
from pipeline.workload.tensors import tensor_names, tensors_in

LOADER = "load.py"
Pieces = tuple[list[int | None], list[int | None], list[list[int]]]


def axes_taken(loader: Loader, workload: Workload) -> frozenset[str]:
    """Return the axes along which the export takes any size.

    They are those that the engine's files leave free, and the batch if load.py can cut it into timed batches.
    """
    if _batch_pieces(loader, workload):
        return loader.free_axes | {BATCH}
    return loader.free_axes


def write_loader(
    loader: Loader,
    workload: Workload,
    target: Target,
    raw: RawInputs | str,
    folder: Path,
    served: bool,
    keeps_memory: bool,
) -> None:
    """Write load.py into the folder.

    `raw` is what `load(raw=True)` takes, or else the reason why that is not available. `served` says whether the job
    was measured under a server's load, and `keeps_memory` whether it was with the pinned allocator.
    """
    tensors = tensors_in(workload.inputs)
    free_axes = workload.named_axes(axes_taken(loader, workload))
    shapes = [list(tensor.shape) for tensor in tensors]
    named_shapes = []
    for shape, free in zip(shapes, free_axes, strict=True):
        named_shapes.append(", ".join(str(free.get(axis, size)) for axis, size in enumerate(shape)))
    text = rendered(
        loader.template,
        target=target,
        workload=workload,
        engine=workload.engine,
        packages=loader.packages,
        shapes=dict(zip(tensor_names(workload.inputs, "input"), shapes, strict=True)),
        shapes_in_words=", ".join(f"[{shape}]" for shape in named_shapes),
        dtypes=[str(tensor.dtype) for tensor in tensors],
        types=[str(tensor.dtype).removeprefix("torch.") for tensor in tensors],
        free_axes=free_axes,
        pieces=_batch_pieces(loader, workload),
        raw=raw if isinstance(raw, RawInputs) else None,
        why_not_raw=raw,
        served=served,
        keeps_memory=keeps_memory,
    )
    (folder / LOADER).write_text(text, encoding="utf-8")


def rendered(template: Path, **values: Any) -> str:
    """Return the text of a template, which may extend or include those of this package."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, LOADERS]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"repr": repr, "identifier": lambda name: re.sub(r"\W", "_", name)}
    templates.tests["using_threads"] = lambda code: re.search(r"\bthreads\b", code) is not None
    return templates.get_template(template.name).render(**values)


def _batch_pieces(loader: Loader, workload: Workload) -> Pieces | None:
    """Return what load.py needs to cut a batch into timed batches, or None if it cannot or need not.

    That is the batch axes of the inputs, those of the outputs, and the outputs' unsqueezed shapes.
    """
    if BATCH in loader.free_axes or all(axis is None for axis in workload.input_axes):
        return None
    with workload.active():
        axes = output_axes(workload, workload.bind()())
    if axes is None or any(known.rows > 1 or known.is_about_the_batch for known in axes):
        return None
    shapes = [
        [workload.batch_size if axis == output.axis else size for axis, size in enumerate(output.shape)]
        for output in axes
    ]
    return workload.input_axes, [known.axis for known in axes], shapes
