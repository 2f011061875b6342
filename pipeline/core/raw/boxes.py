"""From a detector's outputs to boxes in the pixels of the image that it was given."""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .processor import Processor

# These are the columns of an array of detections. The first four are xmin, ymin, xmax and ymax.
SCORE, LABEL = 4, 5
# A transform whose image lies within this many pixels of the input's edges has only resized it.
_SNAP_PIXELS = 2.0


def by_role(outputs: Mapping[str, Any]) -> tuple[Any, Any, Any] | None:
    """Return the boxes, scores and labels among one image's outputs, by name or else by shape and type, or None."""
    if {"boxes", "scores", "labels"} <= outputs.keys():
        return outputs["boxes"], outputs["scores"], outputs["labels"]
    boxes = [array for array in outputs.values() if array.ndim == 2 and array.shape[1] == 4]
    others = [array for array in outputs.values() if boxes and array.shape == boxes[0].shape[:1]]
    by_kind = {array.dtype.kind: array for array in others}
    if len(outputs) == 3 and len(boxes) == 1 and by_kind.keys() == {"f", "i"}:
        return boxes[0], by_kind["f"], by_kind["i"]
    return None


def detections_in(outputs: Mapping[str, Any], image: Any, preprocessing: Any, is_on_a_square: bool = False) -> Any:
    """Return a row for each box, the surest first. `preprocessing` is a processor, a transform, or None for neither.

    `is_on_a_square` says that the image was padded to a square, and that the model was not told where it ends.
    """
    found: Any = by_role(outputs)
    if isinstance(preprocessing, Processor):
        sides = (max(image.size),) * 2 if is_on_a_square else (image.height, image.width)
        found = _post_processed(outputs, preprocessing.library, sides)
    elif preprocessing is not None:
        scales, offsets = placement(preprocessing, image.size)
        found = (found[0] - np.tile(offsets, 2)) / np.tile(scales, 2), found[1], found[2]
    rows = np.column_stack(found).astype(np.float64)
    rows = rows[np.isfinite(rows).all(axis=1)]
    return rows[np.argsort(-rows[:, SCORE], kind="stable")]


def decode(
    outputs: Mapping[str, Any],
    image: Any,
    processor: Any,
    classes: Sequence[str] = (),
    is_on_a_square: bool = False,
    threshold: float = 0.0,
) -> list[dict[str, Any]]:
    """Return the boxes that score at least `threshold`, with the keys of transformers' pipeline."""
    found = []
    for *box, score, number in detections_in(outputs, image, processor, is_on_a_square).tolist():
        label = classes[int(number)] if 0 <= number < len(classes) else str(int(number))
        corners = dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
        if score >= threshold:
            found.append({"label": label, "score": score, "box": corners})
    return found


def placement(transform: Callable[[Any], Any], size: tuple[int, int]) -> tuple[Any, Any]:
    """Return the scales and offsets, along x and y, by which a transform moves the pixels of an image of this size.

    They are measured on a marked image, since a user's transform may crop or pad as well as resize.
    """
    from PIL import Image

    blank = Image.new("RGB", size)
    marked = blank.copy()
    starts = np.array(size) // 3
    ends = np.array(size) - starts
    marked.paste((255, 255, 255), (*starts.tolist(), *ends.tolist()))
    mark = np.abs(np.asarray(transform(marked), float) - np.asarray(transform(blank), float)).mean(axis=0)
    # A resampling filter overshoots at the edges, so the mark's height is taken from its inside.
    inside = mark > mark.max() / 2
    mark /= np.median(mark[inside])
    scales, offsets = [], []
    for axis, side in enumerate(size):
        across = np.flatnonzero(inside.any(axis=1 - axis))
        profile = mark.take(across[len(across) // 2], axis=axis).clip(max=1)
        scale = profile.sum() / (ends[axis] - starts[axis])
        offset = np.average(np.arange(len(profile)) + 0.5, weights=profile) - scale * side / 2
        if max(abs(offset), abs(offset + scale * side - len(profile))) < _SNAP_PIXELS:
            scale, offset = len(profile) / side, 0.0
        scales.append(scale)
        offsets.append(offset)
    return np.array(scales), np.array(offsets)


def _post_processed(outputs: Mapping[str, Any], library: Any, sides: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """Return the boxes, scores and labels that a processor of transformers finds in one image's outputs."""
    if hasattr(library, "boxes_in"):
        return library.boxes_in(outputs, sides)
    import torch

    batch = SimpleNamespace(**{name: torch.tensor(row)[None].float() for name, row in outputs.items()})
    (found,) = library.post_process_object_detection(batch, threshold=0, target_sizes=[sides])
    return found["boxes"].numpy(), found["scores"].numpy(), found["labels"].numpy()
