"""Checking that annotated boxes are in the pixels of their images."""

from itertools import islice

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipeline.core.errors import UserError
from pipeline.data.dataset import Dataset

# An image whose aspect is this near to that of its annotations is the same image, resized.
SAME_ASPECT = 0.02
# Annotations are checked on this many images, before any long work.
IMAGES_CHECKED = 32
# Annotators let a box reach a little past its image, but not by this factor.
FAR_OUTSIDE = 1.05


def check_boxes(dataset: Dataset) -> None:
    """Raise UserError if the first boxes show that they are written in another convention than they were read in."""
    annotated = (index for index in range(len(dataset)) if (dataset.target(index) or {}).get("boxes"))
    indices = list(islice(annotated, IMAGES_CHECKED))
    if not indices:
        return
    boxes = np.concatenate([dataset.target(index)["boxes"] for index in indices])
    fix = "Write each in pixels: under bbox as x, y, width and height, or under boxes as two corners."
    if (boxes[:, 2:] < 0).mean() > 0.1 or boxes.max() <= 1:
        raise UserError(f"The boxes of {dataset.name} have negative sides, or are shares of their image. {fix}")
    could_be_corners = bool((boxes[:, 2:] > boxes[:, :2]).all())
    for index, image in zip(indices, dataset.load(indices), strict=True):
        if isinstance(image, Image.Image):
            size = image.size * scales_to_annotations(image, dataset, index)
            own = np.array(dataset.target(index)["boxes"])
            if could_be_corners and (own[:, :2] + own[:, 2:] > FAR_OUTSIDE * size).any():
                raise UserError(f"A box of {dataset.sample_name(index)} in {dataset.name} runs out of its image. {fix}")


def scales_to_annotations(image: Image.Image, dataset: Dataset, index: int) -> NDArray[np.float64]:
    """Return the factors from the image's pixels to those of its annotations, which may be of a larger copy."""
    size = (dataset.target(index) or {}).get("size")
    if not (size and all(size)):
        return np.ones(2)
    scales = np.divide(np.array(size, dtype=float), image.size)
    if abs(scales[0] / scales[1] - 1) > SAME_ASPECT:
        raise UserError(
            f"The image of {dataset.sample_name(index)} in {dataset.name} has {image.width}×{image.height} pixels when "
            f"upright, and its annotations are for {size[0]}×{size[1]}. "
            "Save it as it was annotated, without EXIF rotation."
        )
    return scales
