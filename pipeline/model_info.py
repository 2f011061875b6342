"""What is known about a model from where it came."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

from pipeline.identity import Identity


@dataclass(frozen=True)
class ImagePreprocessing:
    """Resize, crop the centre, scale to 0..1 and normalise, as `library` does it."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_fraction: float
    interpolation: str = "bilinear"
    crop_mode: str = "center"  # timm's: `squash` ignores the aspect ratio, and `border` pads to keep all of the image
    library: Literal["torchvision", "timm"] = "torchvision"


@dataclass(frozen=True)
class BatchAxis:
    """Where a tensor of the inputs or outputs has its samples."""

    shape: tuple[int, ...]  # for a batch of two
    axis: int | None  # None if its shape is the same for every batch size
    is_about_the_batch: bool = False  # it has no such axis, yet its values depend on the batch, as a mean loss does

    @property
    def rows(self) -> int:
        """How many places along the axis one sample takes."""
        return 0 if self.axis is None else self.shape[self.axis] // 2


@dataclass(frozen=True, kw_only=True)
class Probe:
    """What calling the model showed. Axes are None where they were not looked for, or follow no rule."""

    input_axes: tuple[BatchAxis, ...] | None = None
    output_axes: tuple[BatchAxis, ...] | None = None
    has_irregular_outputs: bool = False  # their number or shapes are not in proportion to the batch size
    lists_its_samples: bool = False  # it returns a list with an item for each, as detectors do
    squeezes: bool = False  # its outputs lose an axis for a batch of one
    variation: float = 0.0  # the relative difference between two calls on the same input


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A model's own input size, preprocessing and class names, and what identifies its code and weights."""

    input_shape: tuple[int, ...] | None = None
    preprocessing: ImagePreprocessing | None = None
    classes: tuple[str, ...] = ()
    scope: Callable[[], AbstractContextManager[Any]] = nullcontext  # makes the user's modules importable
    code_digest: str = ""
    checkpoint_sha256: str | None = None
    weights_key: str | None = None  # which of the checkpoint's sets of weights it has
    pickled_class: str | None = None
    notes: tuple[str, ...] = ()  # on what loading it chose or left
    probe: Probe = Probe()
    identity: Identity = field(default_factory=Identity)
    # It is being built again for a result without an identity, whose cache entries have none either.
    predates_identity: bool = False
