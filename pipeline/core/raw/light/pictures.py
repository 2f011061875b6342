"""The usual preprocessing of an image, written out as data: resize, crop around the centre, and normalise."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import save_light


@dataclass(frozen=True, kw_only=True)
class ImageSteps:
    """A transform from an image to an array with its channels first."""

    # This is Pillow's name for the channels that the first step gets.
    mode: str
    # Each step has `size` as height and width, or `shortest` and perhaps `longest`, with `resample`; or `crop` as
    # height and width; or `mode`.
    steps: Sequence[Mapping[str, Any]]
    # A pixel's value, from 0 to 255, is multiplied by its channel's scale, and then its offset is added.
    scales: Sequence[float]
    offsets: Sequence[float]
    # transformers rounds a crop's corner down and a limited side to the nearest pixel. torchvision does the reverse.
    rounds_as: str

    def __call__(self, image: Any) -> Any:
        if image.mode != self.mode:
            image = image.convert(self.mode)
        for step in self.steps:
            if "mode" in step:
                image = image.convert(step["mode"])
            elif "crop" in step:
                image = self._cropped(image, *step["crop"])
            else:
                image = image.resize(self._resized_size(step, *image.size), step["resample"])
        pixels = np.asarray(image).reshape(image.height, image.width, -1).transpose(2, 0, 1)
        values = pixels.astype(np.float32, order="C")
        values *= np.array(self.scales, np.float32)[:, None, None]
        values += np.array(self.offsets, np.float32)[:, None, None]
        return values

    def _resized_size(self, step: Mapping[str, Any], width: int, height: int) -> tuple[int, int]:
        if "size" in step:
            return step["size"][1], step["size"][0]
        short, long = sorted((width, height))
        wanted, most = step["shortest"], step.get("longest")
        new_short, new_long = wanted, int(wanted * long / short)
        if most and self.rounds_as == "torchvision" and new_long > most:
            new_short, new_long = int(most * wanted / new_long), most
        elif most and self.rounds_as == "transformers" and long / short * wanted > most:
            exact = most * short / long
            new_short = round(exact)
            new_long = long if new_short == short else int(exact * long / short)
        return (new_short, new_long) if width <= height else (new_long, new_short)

    def _cropped(self, image: Any, height: int, width: int) -> Any:
        """Return the image's centre. What a small image lacks is black."""

        def start(side: int, wanted: int) -> int:
            if side < wanted:
                return -((wanted - side) // 2)
            return round((side - wanted) / 2) if self.rounds_as == "torchvision" else (side - wanted) // 2

        left, top = start(image.width, width), start(image.height, height)
        return image.crop((left, top, left + width, top + height))


@dataclass(frozen=True, kw_only=True)
class ImageProcessor:
    """An image processor that applies `ImageSteps`, whose fields are in `steps`."""

    steps: Mapping[str, Any]

    def __call__(self, images: Sequence[Any], do_resize: bool = True) -> dict[str, Any]:
        kept = [step for step in self.steps["steps"] if do_resize or "resample" not in step]
        rows = list(map(ImageSteps(**{**self.steps, "steps": kept}), images))
        return {"pixel_values": rows, "pixel_mask": [np.ones(row.shape[1:], np.int64) for row in rows]}

    def boxes_in(self, outputs: Mapping[str, Any], sides: Sequence[int]) -> tuple[Any, Any, Any]:
        """Return the boxes, scores and labels of a detector whose last class means no object, as DETR's does."""
        weights = np.exp(outputs["logits"] - outputs["logits"].max(axis=1, keepdims=True))
        probabilities = (weights / weights.sum(axis=1, keepdims=True))[:, :-1]
        centres, sizes = np.split(outputs["pred_boxes"], 2, axis=1)
        corners = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1)
        return corners * np.tile(sides[::-1], 2), probabilities.max(axis=1), probabilities.argmax(axis=1)

    def save_pretrained(self, folder: Path) -> None:
        """Write the steps into the folder."""
        save_light(self, folder, asdict(self))
