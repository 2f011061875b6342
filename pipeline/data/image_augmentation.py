"""Further views of images, for a model that learns from another. Any view will do, since the teacher labels it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

# A crop with this share of each side teaches most of what the whole image does, for about half the work.
CROP_SHARE = 5 / 7
# An image with a shorter side than this has too little detail to be cropped.
SMALLEST_CROPPED_SIDE = 128


def random_views(model: Callable[[torch.Tensor], Any]) -> Callable[[torch.Tensor], torch.Tensor]:
    """Return a function that makes zoomed, flipped and blended views of a batch, smaller ones if the model allows."""
    crops = None

    def views(batch: torch.Tensor) -> torch.Tensor:
        nonlocal crops
        if crops is None:
            crops = _takes_crops(model, batch)
        return _augmented(batch, crops)

    return views


def _takes_crops(model: Callable[[torch.Tensor], Any], batch: torch.Tensor) -> bool:
    """Return whether the images are large enough to crop, and the model runs on the smaller size."""
    if batch.ndim != 4 or min(batch.shape[2:]) < SMALLEST_CROPPED_SIDE:
        return False
    try:
        with torch.no_grad():
            model(_augmented(batch[:1], crops=True))
    except (RuntimeError, AssertionError, ValueError):  # The model is built for one size.
        return False
    return True


def _augmented(batch: torch.Tensor, crops: bool) -> torch.Tensor:
    """Return a random view of each image, smaller if `crops` is set. Small images keep their pixels."""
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
    """Return a random part of the image, resized to `size` and flipped half of the time."""
    zoom = 0.5 + 0.5 * float(torch.rand(()))
    full_height, full_width = image.shape[2:]
    height = round(zoom * full_height)
    width = round(zoom * full_width)
    top = int(torch.randint(full_height - height + 1, ()))
    left = int(torch.randint(full_width - width + 1, ()))
    view = nn.functional.interpolate(
        image[..., top : top + height, left : left + width], size, mode="bilinear", antialias=True
    )
    return view.flip(-1) if torch.rand(()) < 0.5 else view
