"""Further views of images, for a model that learns from another. Any view will do, since the teacher labels it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

# Most of what a crop teaches, for about half the work.
CROP_SHARE, SMALLEST_CROPPED_SIDE = 5 / 7, 128


def random_views(model: Callable[[torch.Tensor], Any]) -> Callable[[torch.Tensor], torch.Tensor]:
    """From a batch to zoomed, flipped and blended views of it, which are smaller if the model takes that."""
    crops = None

    def views(batch: torch.Tensor) -> torch.Tensor:
        nonlocal crops
        crops = _takes_crops(model, batch) if crops is None else crops
        return _augmented(batch, crops)

    return views


def _takes_crops(model: Callable[[torch.Tensor], Any], batch: torch.Tensor) -> bool:
    if batch.ndim != 4 or min(batch.shape[2:]) < SMALLEST_CROPPED_SIDE:
        return False
    try:
        with torch.no_grad():
            model(_augmented(batch[:1], crops=True))
    except (RuntimeError, AssertionError, ValueError):  # it is built for one size
        return False
    return True


def _augmented(batch: torch.Tensor, crops: bool) -> torch.Tensor:
    if batch.ndim != 4:
        return batch
    if min(batch.shape[2:]) >= SMALLEST_CROPPED_SIDE:
        size = [round(side * (CROP_SHARE if crops else 1)) for side in batch.shape[2:]]
        batch = torch.cat([_random_view(image[None], size) for image in batch])
        # Half of the views are blended with another, which stretches a few hundred images further.
        blend = torch.rand(len(batch), 1, 1, 1, device=batch.device).sub(0.5).clamp(min=0)
        batch = torch.lerp(batch, batch.roll(1, dims=0), blend)
    return batch.contiguous(memory_format=torch.channels_last) if crops else batch


def _random_view(image: torch.Tensor, size: list[int]) -> torch.Tensor:
    zoom = 0.5 + 0.5 * float(torch.rand(()))
    height, width = (round(zoom * side) for side in image.shape[2:])
    top, left = (
        int(torch.randint(side - part + 1, ())) for side, part in zip(image.shape[2:], (height, width), strict=True)
    )
    view = nn.functional.interpolate(
        image[..., top : top + height, left : left + width], size, mode="bilinear", antialias=True
    )
    return view.flip(-1) if torch.rand(()) < 0.5 else view
