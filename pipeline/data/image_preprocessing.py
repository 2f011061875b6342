"""From an image to a model's input."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torchvision import transforms

from pipeline.errors import UserError
from pipeline.models.code import load_callable
from pipeline.settings import Settings
from pipeline.workload import ImagePreprocessing, Workload

IMAGENET = ImagePreprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), crop_fraction=0.875)


@dataclass(frozen=True)
class Preprocessor:
    apply: Callable[[Image.Image], torch.Tensor]
    key: object  # changes whenever the result would


def preprocessor_for(workload: Workload, settings: Settings) -> Preprocessor:
    if not isinstance(workload.inputs, torch.Tensor):
        raise UserError("Image folders need a model that takes one tensor. For other tasks, use data.evaluate.")
    shape = tuple(workload.inputs.shape[1:])
    transform, key = _transform(workload, settings, shape)
    mode = "L" if shape[:1] == (1,) else "RGB"

    def apply(image: Image.Image) -> torch.Tensor:
        tensor = transform(image.convert(mode))
        if not isinstance(tensor, torch.Tensor) or tuple(tensor.shape) != shape:
            got = list(tensor.shape) if isinstance(tensor, torch.Tensor) else type(tensor).__name__
            raise UserError(
                f"Preprocessing gives {got}, and the model is timed on {list(shape)}. "
                "Make data.transform and input_shape agree."
            )
        return tensor

    return Preprocessor(apply, (key, shape))


def preprocessing_of(workload: Workload, settings: Settings) -> ImagePreprocessing | None:
    """None where the user's own code does the preprocessing, or nothing is known."""
    if settings.data.transform is None:
        return workload.source.preprocessing
    return IMAGENET if settings.data.transform == "imagenet" else None


def _transform(workload: Workload, settings: Settings, shape: tuple[int, ...]) -> tuple[Callable[..., Any], object]:
    if preprocessing := preprocessing_of(workload, settings):
        if len(shape) != 3 or shape[0] != len(preprocessing.mean):
            raise UserError(f"The usual preprocessing cannot give {list(shape)}. Set data.transform=file.py:callable.")
        return _follow(preprocessing, shape[1], shape[2]), preprocessing
    if settings.data.transform is None:
        raise UserError(
            f"Nothing says how to preprocess images for {settings.model}. Set data.transform=file.py:callable, "
            "from an image to a tensor, or data.transform=imagenet for the usual resize, crop and normalisation."
        )
    transform, folder = load_callable("data.transform", settings.data.transform, settings)
    if inspect.isfunction(transform) and not inspect.signature(transform).parameters:
        with folder.active():
            transform = transform()
    return folder.wrap(transform), (settings.data.transform.rpartition(":")[2], folder.digest(transform))


def _follow(preprocessing: ImagePreprocessing, height: int, width: int) -> Callable[..., Any]:
    scaled = [math.floor(side / preprocessing.crop_fraction + 1e-6) for side in (height, width)]
    size = scaled[0] if preprocessing.keep_aspect and height == width else scaled
    return transforms.Compose(
        [
            transforms.Resize(size, transforms.InterpolationMode(preprocessing.interpolation)),
            transforms.CenterCrop((height, width)),
            transforms.ToTensor(),
            transforms.Normalize(preprocessing.mean, preprocessing.std),
        ]
    )
