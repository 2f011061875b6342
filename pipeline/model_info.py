"""What is known about a model from where it came."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class ImagePreprocessing:
    """Resize, crop the centre, scale to 0..1 and normalise, as `library` does it."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_fraction: float
    interpolation: str = "bilinear"
    crop_mode: str = "center"  # timm's: `squash` ignores the aspect ratio, and `border` pads to keep all of the image
    library: Literal["torchvision", "timm"] = "torchvision"


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A model's own input size, preprocessing and class names, and what identifies its code and weights."""

    input_shape: tuple[int, ...] | None = None
    preprocessing: ImagePreprocessing | None = None
    classes: tuple[str, ...] = ()
    scope: Callable[[], AbstractContextManager[Any]] = nullcontext  # makes the user's modules importable
    code_digest: str = ""
    checkpoint_sha256: str | None = None
    pickled_class: str | None = None
