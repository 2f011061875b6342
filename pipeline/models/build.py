"""From `model=` to a module."""

import torch
import torchvision

from pipeline.errors import UserError, did_you_mean
from pipeline.settings import Settings


def check_model_name(name: str) -> None:
    names = torchvision.models.list_models()
    if name not in names:
        raise UserError(f"model={name} is not a torchvision model.{did_you_mean(name, names)}")


def build_model(settings: Settings) -> torch.nn.Module:
    check_model_name(settings.model)
    torch.manual_seed(settings.seed)
    return torchvision.models.get_model(settings.model).eval().requires_grad_(False)
