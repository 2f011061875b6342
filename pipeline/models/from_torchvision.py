"""Building the models of `model=NAME`, which are torchvision's, with their named weights."""

import inspect
import socket
from pathlib import Path
from typing import Any

import torch
from torchvision import models

from pipeline.core.errors import UserError, did_you_mean, one_line
from pipeline.core.settings.groups import ModelKeys
from pipeline.workload.model_info import ImagePreprocessing, ModelInfo

DOWNLOAD_TIMEOUT_S = 10


def check_name(name: str) -> None:
    """Raise UserError, with the nearest names, if torchvision has no such model."""
    names = models.list_models()
    if name not in names:
        if "/" in name or Path(name).is_dir():
            hint = f" For a Hugging Face model or folder, write model=hf/{name}"
        else:
            other_forms = " The other forms are hf/NAME, timm/NAME, file.py:callable and package.module:callable."
            hint = did_you_mean(name, names) or other_forms
        raise UserError(f"model={name} is not a torchvision model.{hint}")


def weights_names(model: str) -> list[str]:
    """Return the names that `weights=` accepts for this model, beginning with DEFAULT."""
    return ["DEFAULT", *(weights.name for weights in models.get_model_weights(model))]


def build(settings: ModelKeys, weights_name: str | None) -> tuple[torch.nn.Module, ModelInfo]:
    """Return the torchvision model and its info. Named weights are downloaded if need be, and nothing else is."""
    known: Any = models.get_model_weights(settings.model)
    weights = known[weights_name] if weights_name else None
    arguments = dict(settings.model_args)
    if "weights_backbone" in inspect.signature(models.get_model_builder(settings.model)).parameters:
        # torchvision would otherwise download the backbone's weights, even with weights=None.
        arguments.setdefault("weights_backbone", None)
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(DOWNLOAD_TIMEOUT_S)
    try:
        model = models.get_model(settings.model, weights=weights, **arguments)
    except OSError as error:
        raise UserError(
            f"The weights of {settings.model} could not be downloaded ({one_line(error)}). "
            f"Fetch {weights.url if weights else 'them'} elsewhere and give its path as weights."
        ) from None
    except (TypeError, ValueError) as error:
        raise UserError(f"model_args do not fit {settings.model}: {error}. Correct or drop them.") from None
    finally:
        socket.setdefaulttimeout(timeout)
    return model, _info_of(model, weights or next(iter(known)), has_those_weights=weights is not None)


def _info_of(model: torch.nn.Module, weights: Any, has_those_weights: bool) -> ModelInfo:
    """Return the input size and preprocessing that go with these weights, and their classes if the model has them."""
    preset = weights.transforms()
    crop = getattr(preset, "crop_size", None)
    side = getattr(model, "image_size", None) or (crop[0] if crop and len(crop) == 1 else None)
    preprocessing = None
    if hasattr(preset, "interpolation") and hasattr(preset, "mean"):
        fraction = crop[0] / preset.resize_size[0] if crop else 1.0
        preprocessing = ImagePreprocessing(tuple(preset.mean), tuple(preset.std), fraction, preset.interpolation.value)
    return ModelInfo(
        input_shape=(3, side, side) if side else None,
        preprocessing=preprocessing,
        classes=tuple(weights.meta.get("categories", ())) if has_those_weights else (),
    )
