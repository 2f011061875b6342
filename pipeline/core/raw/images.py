"""torchvision's and timm's evaluation transforms, in Pillow and NumPy, so that an export needs neither library."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True)
class ImageTransform:
    """From an image to an array of `shape`. The other fields are those of the manifest's `preprocessing`."""

    shape: Sequence[int]
    mean: Sequence[float]
    std: Sequence[float]
    crop_fraction: float
    interpolation: str
    crop_mode: str
    library: str

    def __call__(self, image: Any) -> Any:
        from PIL import Image

        channels, height, width = self.shape
        image = image.convert("L" if channels == 1 else "RGB")
        image = image.resize(self._scaled(*image.size), Image.Resampling[self.interpolation.upper()])
        canvas = Image.new(image.mode, (width, height), tuple(round(255 * mean) for mean in self.mean))
        left, top = (
            (wanted - side) // 2 if side < wanted else -round((side - wanted) / 2)
            for side, wanted in zip(image.size, canvas.size, strict=True)
        )
        canvas.paste(image, (left, top))
        pixels = np.asarray(canvas, np.float32).reshape(height, width, channels) / 255
        return ((pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)).transpose(2, 0, 1)

    def _scaled(self, width: int, height: int) -> tuple[int, int]:
        leeway = 1e-6 if self.library == "torchvision" else 0
        to_height, to_width = (math.floor(side / self.crop_fraction + leeway) for side in self.shape[1:])
        if self.crop_mode == "squash" or (self.library == "torchvision" and to_height != to_width):
            return to_width, to_height
        if self.crop_mode == "center" and to_height == to_width:
            shorter = min(width, height)
            return int(to_width * width / shorter), int(to_height * height / shorter)
        ratio = (max if self.crop_mode == "border" else min)(width / to_width, height / to_height)
        return round(width / ratio), round(height / ratio)
