"""Reading the steps of an image processor, or of a torchvision transform. The caller checks what they give."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from pipeline.core.raw.light.pictures import ImageSteps

# Pillow and torch round a resized pixel differently, by up to this many of its 255 levels.
LEVELS_APART = 2.01
# Up to this size, ConvNeXt's processor crops, and above it, it squashes.
_CONVNEXT_CROPS_BELOW = 384


def steps_of_processor(library: Any, mode: str) -> ImageSteps:
    """Return the steps that an image processor of transformers says that it takes."""
    steps: list[dict[str, Any]] = []
    if library.do_resize:
        size = {name: value for name, value in dict(library.size).items() if value}
        resample = _resampling(library.resample)
        side, share = size.get("shortest_edge"), getattr(library, "crop_pct", None)
        if side is None:
            steps.append({"size": [size["height"], size["width"]], "resample": resample})
        elif share and side < _CONVNEXT_CROPS_BELOW:
            steps += [{"shortest": int(side / share), "resample": resample}, {"crop": [side, side]}]
        elif share:
            steps.append({"size": [side, side], "resample": resample})
        else:
            steps.append({"shortest": side, "longest": size.get("longest_edge"), "resample": resample})
    if getattr(library, "do_center_crop", False):
        steps.append({"crop": [library.crop_size["height"], library.crop_size["width"]]})
    mean, std = (library.image_mean, library.image_std) if library.do_normalize else (0, 1)
    return _with_scaling(mode, steps, library.rescale_factor if library.do_rescale else 1, mean, std, "transformers")


def steps_of_transform(transform: Callable[[Any], Any], image: Any) -> ImageSteps | None:
    """Return the steps of torchvision that the transform takes on this image, or None if it takes others too.

    They are watched as they run, so the transform may be any function that calls them.
    """
    called: list[Any] = []
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda module, _: called.append(module)):
        transform(image)
    steps: list[dict[str, Any]] = []
    mean, std = 0, 1
    for step in called:
        name = type(step).__name__ if type(step).__module__.startswith("torchvision.") else None
        if name == "Resize":
            steps.append(_resizing(step.size, step.max_size, step.interpolation))
        elif name == "CenterCrop":
            steps.append({"crop": list(step.size)})
        elif name == "Grayscale":
            steps += [{"mode": "L"}, {"mode": "RGB"}] if step.num_output_channels == 3 else [{"mode": "L"}]
        elif name == "Normalize":
            mean, std = step.mean, step.std
        elif name == "ImageClassification":
            steps += [_resizing(step.resize_size, None, step.interpolation), {"crop": (2 * step.crop_size)[:2]}]
            mean, std = step.mean, step.std
        elif name not in ("Compose", "ToImage", "ToDtype", "ToTensor", "ToPureTensor", "ConvertImageDtype", "RGB"):
            return None
    return _with_scaling(image.mode, steps, 1 / 255, mean, std, "torchvision")


def _resizing(size: Any, longest: int | None, interpolation: Any) -> dict[str, Any]:
    sides = [size] if isinstance(size, int) else list(size)
    target = {"shortest": sides[0], "longest": longest} if len(sides) == 1 else {"size": sides}
    return target | {"resample": _resampling(interpolation)}


def _resampling(mode: Any) -> int:
    """Return Pillow's number for a way of resampling, given as that number or by its name."""
    value = getattr(mode, "value", mode)
    return int(Image.Resampling[value.upper().partition("-")[0]] if isinstance(value, str) else value)


def _with_scaling(mode: str, steps: list[Any], factor: float, mean: Any, std: Any, rounds_as: str) -> ImageSteps:
    mean, std = np.broadcast_arrays(np.array(mean, float).reshape(-1), np.array(std, float).reshape(-1))
    scales, offsets = (factor / std).tolist(), (-mean / std).tolist()
    return ImageSteps(mode=mode, steps=steps, scales=scales, offsets=offsets, rounds_as=rounds_as)
