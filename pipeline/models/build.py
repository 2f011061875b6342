"""From `model=` and `weights=` to a module, with what is known about its inputs and outputs."""

import inspect
from dataclasses import replace
from pathlib import Path

import torch

from pipeline.cache import digest, file_digest
from pipeline.errors import UserError, did_you_mean
from pipeline.model_info import ModelInfo
from pipeline.models import from_timm, from_torchvision
from pipeline.models.checkpoint import read_checkpoint
from pipeline.models.code import load_callable, start_folder_code
from pipeline.models.state import load_state
from pipeline.project import Project
from pipeline.settings.sections import ModelSettings

_CLASS_COUNT_NAMES = ("num_classes", "n_classes", "classes", "num_labels", "num_outputs", "out_features")


def is_own_code(model: str) -> bool:
    """Whether `model=` names a file or a module's callable."""
    return ":" in model or model.endswith(".py")


def is_torchvision(model: str) -> bool:
    """Whether `model=` has the form of a torchvision name. It need not exist."""
    return not (is_own_code(model) or model.startswith(from_timm.PREFIX))


def build_model(settings: ModelSettings, project: Project) -> tuple[torch.nn.Module, ModelInfo]:
    """The seeded model with its weights, on the CPU, in eval mode and without gradients."""
    named, checkpoint = _which_weights(settings, project)
    torch.manual_seed(settings.seed)
    head_argument = "num_classes"
    if is_own_code(settings.model):
        model, info, head_argument = _build_own(settings, project)
    elif is_torchvision(settings.model):
        model, info = from_torchvision.build(settings, named)
    else:
        model, info = from_timm.build(settings, pretrained=named is not None)
    if checkpoint:
        with start_folder_code(project).active(), info.scope():
            loaded = read_checkpoint(checkpoint, settings.trust_checkpoint)
        if isinstance(loaded, torch.nn.Module):
            model, info = loaded, _info_of_pickled(loaded, model, info, settings, project)
        else:
            load_state(model, loaded, checkpoint.name, head_argument)
        info = replace(info, checkpoint_sha256=file_digest(checkpoint))
    return model.eval().requires_grad_(False), info


def _which_weights(settings: ModelSettings, project: Project) -> tuple[str | None, Path | None]:
    """A name that the model's library knows, or a checkpoint."""
    names = []
    if is_torchvision(settings.model):
        from_torchvision.check_name(settings.model)
        names = from_torchvision.weights_names(settings.model)
    if (weights := settings.weights) is None:
        return None, None
    if weights.lower() == "pretrained":
        if is_own_code(settings.model):
            raise UserError(
                f"weights=pretrained is for torchvision and timm, and {settings.model} is your own builder. "
                "Let it load its weights, or give a checkpoint's path."
            )
        return "DEFAULT", None
    if (path := project.path(weights)).is_file():
        return None, path
    if (name := weights.rpartition("_Weights.")[2].upper()) in names:
        return name, None
    if path.is_dir():
        raise UserError(f"weights={weights} is a folder. Name the checkpoint file in it.")
    beside = [str(Path(weights).with_name(file.name)) for file in path.parent.glob("*")] if path.name else []
    options = ["pretrained", *names[1:]]
    hint = did_you_mean(weights, [*options, *beside]) or f" Give a checkpoint's path, or {', '.join(options)}."
    raise UserError(f"weights={weights}: there is no file {path}.{hint}")


def _build_own(settings: ModelSettings, project: Project) -> tuple[torch.nn.Module, ModelInfo, str]:
    builder, folder = load_callable("model", settings.model, project)
    if isinstance(builder, torch.nn.Module):
        raise UserError(f"model={settings.model} is a model already. Name a function or class that builds it.")
    signature = inspect.signature(builder)
    try:
        signature.bind(**settings.model_args)
    except TypeError as error:
        raise UserError(
            f"model_args do not fit {settings.model}{signature}: {error}. Give each as +model_args.NAME=VALUE."
        ) from None
    with folder.active():
        model = builder(**settings.model_args)
    if not isinstance(model, torch.nn.Module):
        raise UserError(f"model={settings.model} returned {type(model).__name__}. It must return a torch.nn.Module.")
    info = from_timm.info_of(model, {}) if getattr(model, "pretrained_cfg", None) else ModelInfo()
    shape = getattr(model, "input_shape", None)
    info = replace(
        info,
        input_shape=tuple(shape) if isinstance(shape, tuple | list) else info.input_shape,
        scope=folder.active,
        code_digest=digest(folder.digest(builder), settings.model_args),
    )
    head_argument = next((name for name in _CLASS_COUNT_NAMES if name in signature.parameters), "num_classes")
    return model.cpu(), info, head_argument


def _info_of_pickled(
    loaded: torch.nn.Module, built: torch.nn.Module, info: ModelInfo, settings: ModelSettings, project: Project
) -> ModelInfo:
    """What `model=` says holds for a pickled model only if that is of the same class."""
    if type(loaded) is type(built) or is_own_code(settings.model):
        return replace(info, pickled_class=type(loaded).__name__)
    folder = start_folder_code(project)
    return ModelInfo(scope=folder.active, code_digest=folder.digest(type(loaded)), pickled_class=type(loaded).__name__)
