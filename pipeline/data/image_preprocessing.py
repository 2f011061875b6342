"""Turning an image into a model's input, with the transforms of the model's own library."""

import inspect
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import torch
from PIL import Image
from torchvision.models import ResNet18_Weights
from torchvision.transforms import InterpolationMode

from pipeline.core.errors import UserError, import_extra
from pipeline.core.project import Project
from pipeline.core.raw.images import ImageTransform
from pipeline.models.code import CodeFolder, load_callable
from pipeline.workload.model_info import ImagePreprocessing, ModelInfo

IMAGENET = ImagePreprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), crop_fraction=0.875)
# torchvision's detectors take the whole image from 0 to 1, and normalise it themselves.
FOR_DETECTORS = ImagePreprocessing(mean=(0, 0, 0), std=(1, 1, 1), crop_fraction=1, crop_mode="squash")


@dataclass(frozen=True)
class Preprocessor:
    """An image transform. `apply` returns one sample's tensor, and `key` changes whenever that tensor would."""

    apply: Callable[[Image.Image], torch.Tensor]
    key: object


def preprocessor_for(info: ModelInfo, shape: tuple[int, ...], transform: str | None, project: Project) -> Preprocessor:
    """Return the preprocessor for samples of this shape: `data.transform` if given, else what the weights ask for.

    A shape of only the channels stands for any height and width.
    """
    function, key = _transform_and_key(info, shape, transform, project)
    mode = "L" if shape[:1] == (1,) else "RGB"

    def apply(image: Image.Image) -> torch.Tensor:
        tensor = function(image.convert(mode))
        takes_any_size = len(shape) == 1 and getattr(tensor, "ndim", 0) == 3 and info.probe.width_axes
        if not isinstance(tensor, torch.Tensor) or tuple(tensor.shape[: 1 if takes_any_size else None]) != shape:
            got = list(tensor.shape) if isinstance(tensor, torch.Tensor) else type(tensor).__name__
            raise UserError(
                f"Preprocessing gives {got}, and the model is timed on {list(shape)}. "
                "Make data.transform and input_shape agree."
            )
        return tensor

    return Preprocessor(apply, (key, shape))


def preprocessing_of(info: ModelInfo, transform: str | None) -> ImagePreprocessing | None:
    """Return the standard preprocessing that applies, or None if the user's code does it or nothing is known."""
    if transform is None:
        return FOR_DETECTORS if info.task.finds_boxes and not info.processor else info.preprocessing
    return IMAGENET if transform == "imagenet" else None


def _transform_and_key(
    info: ModelInfo, shape: tuple[int, ...], spec: str | None, project: Project
) -> tuple[Callable[..., Any], object]:
    """Return the function from an image to a tensor, and a cache key for it."""
    if preprocessing := preprocessing_of(info, spec):
        if preprocessing is FOR_DETECTORS and shape[0] == len(preprocessing.mean):
            as_array = ImageTransform(shape=shape, **asdict(preprocessing))
            return lambda image: torch.from_numpy(as_array(image)).contiguous(), preprocessing
        if len(shape) != 3 or shape[0] != len(preprocessing.mean):
            raise UserError(f"The usual preprocessing cannot give {list(shape)}. Set data.transform=file.py:callable.")
        build = _timm_transform if preprocessing.library == "timm" else _torchvision_transform
        return build(preprocessing, shape), preprocessing
    if spec is None:
        raise UserError(
            "Nothing says how to preprocess images for this model. Set data.transform=file.py:callable, "
            "from an image to a tensor, or data.transform=imagenet for the usual resize, crop and normalisation."
        )
    transform, folder = _loaded_transform(spec, project)
    return folder.wrap(transform), (spec.rpartition(":")[2], folder.digest(transform))


def own_transform(spec: str, project: Project) -> Callable[..., Any]:
    """Return the user's own transform, as it is."""
    transform, folder = _loaded_transform(spec, project)
    return folder.wrap(transform)


def _loaded_transform(spec: str, project: Project) -> tuple[Callable[..., Any], CodeFolder]:
    """Return the transform that `data.transform` names, or that it builds if it takes no argument, and its folder."""
    transform, folder = load_callable("data.transform", spec, project)
    if inspect.isfunction(transform) and not inspect.signature(transform).parameters:
        with folder.active():
            transform = transform()
    return transform, folder


def _timm_transform(wanted: ImagePreprocessing, shape: tuple[int, ...]) -> Callable[..., Any]:
    return import_extra("timm", "timm").data.create_transform(
        shape,
        interpolation=wanted.interpolation,
        mean=wanted.mean,
        std=wanted.std,
        crop_pct=wanted.crop_fraction,
        crop_mode=wanted.crop_mode,
    )


def _torchvision_transform(wanted: ImagePreprocessing, shape: tuple[int, ...]) -> Callable[..., Any]:
    # All of torchvision's classifiers share this transform, which is public only through their weights.
    transform = ResNet18_Weights.IMAGENET1K_V1.transforms(
        mean=wanted.mean, std=wanted.std, interpolation=InterpolationMode(wanted.interpolation)
    )
    scaled = [math.floor(side / wanted.crop_fraction + 1e-6) for side in shape[1:]]
    transform.crop_size = list(shape[1:])
    # Given a single number, torchvision resizes the shorter side and keeps the aspect ratio.
    transform.resize_size = scaled[:1] if shape[1] == shape[2] else scaled
    return transform
