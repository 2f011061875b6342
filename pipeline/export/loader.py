"""An export's load.py, from its engine's template."""

import re
from pathlib import Path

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
    """Those that the engine's files leave free, and the batch if load.py can cut it into timed batches."""
    return loader.free_axes | ({BATCH} if _pieces(loader, workload) else set())


def write_loader(
    loader: Loader, workload: Workload, target: Target, raw: RawInputs | str, folder: Path, served: bool
) -> None:
    """`raw` is what `load(raw=True)` takes, or else why there is no such thing. `served`: it ran under load."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([loader.template.parent, LOADERS]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"repr": repr, "identifier": lambda name: re.sub(r"\W", "_", name)}
    tensors, free_axes = tensors_in(workload.inputs), workload.named_axes(axes_taken(loader, workload))
    shapes = [list(tensor.shape) for tensor in tensors]
    named = (
        ", ".join(str(free.get(*axis)) for axis in enumerate(s)) for s, free in zip(shapes, free_axes, strict=True)
    )
    text = templates.get_template(loader.template.name).render(
        target=target,
        workload=workload,
        engine=workload.engine,
        shapes=dict(zip(tensor_names(workload.inputs, "input"), shapes, strict=True)),
        shapes_in_words=", ".join(f"[{shape}]" for shape in named),
        dtypes=[str(tensor.dtype) for tensor in tensors],
        types=[str(tensor.dtype).removeprefix("torch.") for tensor in tensors],
        free_axes=free_axes,
        pieces=_pieces(loader, workload),
        raw=raw if isinstance(raw, RawInputs) else None,
        why_not_raw=raw,
        served=served,
    )
    (folder / LOADER).write_text(text, encoding="utf-8")


def _pieces(loader: Loader, workload: Workload) -> Pieces | None:
    """For files of one batch size: the batch axes of the inputs and outputs, and the outputs' unsqueezed shapes."""
    if BATCH in loader.free_axes or all(axis is None for axis in workload.input_axes):
        return None
    with workload.active():
        axes = output_axes(workload, workload.bind()())
    if axes is None or any(known.rows > 1 or known.is_about_the_batch for known in axes):
        return None
    shapes = [[workload.batch_size if at == known.axis else n for at, n in enumerate(known.shape)] for known in axes]
    return workload.input_axes, [known.axis for known in axes], shapes
