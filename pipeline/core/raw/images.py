"""torchvision's and timm's evaluation transforms, in Pillow and NumPy, so that an export needs neither library."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True)
class ImageTransform:
    """A transform from an image to an array of `shape`. The other fields are the manifest's `preprocessing`."""

    # With only the number of channels, an image keeps its own size.
    shape: Sequence[int]
    mean: Sequence[float]
    std: Sequence[float]
    crop_fraction: float
    interpolation: str
    crop_mode: str
    library: str

    def __call__(self, image: Any) -> Any:
        """Return the image resized, cropped or padded around its centre, and normalised, with its channels first."""
        from PIL import Image

        channels, height, width = (*self.shape, image.height, image.width)[:3]
        mode = "L" if channels == 1 else "RGB"
        if image.mode != mode:
            image = image.convert(mode)
        if len(self.shape) > 1:
            image = image.resize(self._resized_size(*image.size), Image.Resampling[self.interpolation.upper()])
        canvas = Image.new(image.mode, (width, height), tuple(round(255 * mean) for mean in self.mean))
        left = _centring_offset(image.width, width)
        top = _centring_offset(image.height, height)
        canvas.paste(image, (left, top))
        pixels = np.asarray(canvas).reshape(height, width, channels).transpose(2, 0, 1).astype(np.float32, order="C")
        pixels /= 255
        pixels -= np.array(self.mean, np.float32)[:, None, None]
        pixels /= np.array(self.std, np.float32)[:, None, None]
        return pixels

    def _resized_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the width and height that an image of this size is resized to, before it is cropped or padded."""
        leeway = 1e-6 if self.library == "torchvision" else 0
        to_height, to_width = (math.floor(side / self.crop_fraction + leeway) for side in self.shape[1:])
        if self.crop_mode == "squash" or (self.library == "torchvision" and to_height != to_width):
            return to_width, to_height
        if self.crop_mode == "center" and to_height == to_width:
            shorter = min(width, height)
            return int(to_width * width / shorter), int(to_height * height / shorter)
        ratios = (width / to_width, height / to_height)
        # With a border the whole image must fit inside the target. Otherwise it must cover the target.
        ratio = max(ratios) if self.crop_mode == "border" else min(ratios)
        return round(width / ratio), round(height / ratio)


def padded_image(array: Any, sides: Sequence[int]) -> Any:
    """Return an array whose last two axes are an image's, with zeros below and to the right up to these sides."""
    missing = [(0, max(side - own, 0)) for side, own in zip(sides, array.shape[-2:], strict=True)]
    return np.pad(array, [(0, 0)] * (array.ndim - 2) + missing)


def _centring_offset(side: int, wanted: int) -> int:
    """Return where an image's side starts when it is centred on `wanted` pixels. A negative offset crops it."""
    if side < wanted:
        return (wanted - side) // 2
    return -round((side - wanted) / 2)
