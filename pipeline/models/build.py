"""Building a module from `model=` and `weights=`, with what is known about its inputs and outputs."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch.nn.parameter import is_lazy

from pipeline.core.cache import digest, file_digest
from pipeline.core.errors import UserError, did_you_mean
from pipeline.core.project import Project
from pipeline.core.redaction import redact_tree
from pipeline.core.settings.groups import ModelKeys
from pipeline.models import from_timm, from_torchvision
from pipeline.models.checkpoint import checkpoint_files, read_checkpoint
from pipeline.models.code import load_callable, start_folder_code
from pipeline.models.hugging_face import build as from_hugging_face
from pipeline.models.state import choose, load_state
from pipeline.workload.model_info import ModelInfo, TaskFinder

FirstCall = Callable[[torch.nn.Module, ModelInfo], object]
_CLASS_COUNT_NAMES = ("num_classes", "n_classes", "classes", "num_labels", "num_outputs", "out_features")


def is_own_code(model: str) -> bool:
    """Return whether `model=` names a callable in a file or a module."""
    return not is_hugging_face(model) and (":" in model or model.endswith(".py"))


def is_hugging_face(model: str) -> bool:
    """Return whether `model=` names a model on Hugging Face's hub, or a folder of that form.

    A Python file in a folder called hf/ is the user's own code.
    """
    return model.startswith(from_hugging_face.PREFIX) and ".py:" not in model


def is_torchvision(model: str) -> bool:
    """Return whether `model=` has the form of a torchvision name. The model need not exist."""
    return not (is_own_code(model) or is_hugging_face(model) or model.startswith(from_timm.PREFIX))


def build_model(
    settings: ModelKeys, project: Project, task_for: TaskFinder, first_call: FirstCall | None = None
) -> tuple[torch.nn.Module, ModelInfo]:
    """Return the seeded model with its weights, on the CPU, in eval mode and without gradients, and its info.

    `first_call` lets a model make parameters that its checkpoint has and its constructor does not.
    """
    weights_name, checkpoint = _weights_name_or_path(settings, project)
    torch.manual_seed(settings.seed)
    head_argument = "num_classes"
    if is_own_code(settings.model):
        model, info, head_argument = _build_own(settings, project)
    elif is_hugging_face(settings.model):
        model, info = from_hugging_face.build(settings, project, task_for)
        head_argument = "num_labels"
    elif is_torchvision(settings.model):
        model, info = from_torchvision.build(settings, weights_name)
    else:
        model, info = from_timm.build(settings, pretrained=weights_name is not None)
    if checkpoint:
        files = checkpoint_files(checkpoint)
        hashes = [file_digest(file) for file in files]
        with start_folder_code(project).active(), info.scope():
            sets = read_checkpoint(files, settings.trust_checkpoint)
        chosen = choose(sets, model, settings.weights_key, checkpoint.name)
        notes = []
        if isinstance(chosen.content, torch.nn.Module):
            info = _info_of_pickled(chosen.content, model, info, settings, project)
            model = chosen.content
            notes.append(f"The checkpoint is a whole {info.pickled_class}, and was measured in place of model.")
        else:
            if first_call and set(chosen.content) - set(model.state_dict()):
                model = _with_late_parameters(model, info, first_call)
            notes += load_state(model, chosen, checkpoint.name, head_argument)
        sha256 = hashes[0] if len(hashes) == 1 else digest(hashes)
        info = replace(info, checkpoint_sha256=sha256, weights_key=chosen.key or None, notes=(*info.notes, *notes))
    elif settings.weights_key:
        raise UserError(
            "weights_key chooses among the weights of a checkpoint. Give weights its path, or drop the key."
        )
    if is_hugging_face(settings.model):
        model = from_hugging_face.as_one_call(model, info)
    else:
        info = replace(info, task=task_for(None))
    return frozen(model.eval()), info


def frozen(model: torch.nn.Module) -> torch.nn.Module:
    """Turn off the gradients of every parameter that the model has made so far, and return the same model."""
    for parameter in model.parameters():
        if not is_lazy(parameter):
            parameter.requires_grad_(False)
    return model


def _with_late_parameters(model: torch.nn.Module, info: ModelInfo, first_call: FirstCall) -> torch.nn.Module:
    """Return a copy of the model that has been called once, if calling adds parameters, and otherwise the model.

    A copy is called because any other model must not see an input before it has its weights.
    """
    # If the model cannot be called, the probe will say why.
    with suppress(Exception):
        called = copy.deepcopy(model).eval()
        first_call(called, info)
        if set(called.state_dict()) > set(model.state_dict()):
            return called
    return model


def _weights_name_or_path(settings: ModelKeys, project: Project) -> tuple[str | None, Path | None]:
    """Return `weights=` as a name that the model's library knows or as a checkpoint's path. At most one is set."""
    names = []
    if is_torchvision(settings.model):
        from_torchvision.check_name(settings.model)
        names = from_torchvision.weights_names(settings.model)
    weights = settings.weights
    if weights is None:
        return None, None
    if weights.lower() == "pretrained":
        if is_own_code(settings.model):
            raise UserError(
                f"weights=pretrained is for torchvision and timm, and {settings.model} is your own builder. "
                "Let it load its weights, or give a checkpoint's path."
            )
        return "DEFAULT", None
    path = project.path(weights)
    if path.exists():
        return None, path
    name = weights.rpartition("_Weights.")[2].upper()
    if name in names:
        return name, None
    neighbours = [str(Path(weights).with_name(file.name)) for file in path.parent.glob("*")] if path.name else []
    options = ["pretrained", *names[1:]]
    hint = did_you_mean(weights, [*options, *neighbours]) or f" Give a checkpoint's path, or {', '.join(options)}."
    raise UserError(f"weights={weights}: there is no file {path}.{hint}")


def _build_own(settings: ModelKeys, project: Project) -> tuple[torch.nn.Module, ModelInfo, str]:
    """Return the model that the user's builder makes, its info, and the argument that sets its number of classes."""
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
        code_digest=digest(folder.digest(builder), redact_tree(settings.model_args)),
    )
    head_argument = next((name for name in _CLASS_COUNT_NAMES if name in signature.parameters), "num_classes")
    return model.cpu(), info, head_argument


def _info_of_pickled(
    loaded: torch.nn.Module, built: torch.nn.Module, info: ModelInfo, settings: ModelKeys, project: Project
) -> ModelInfo:
    """Return the info of a model that was unpickled from a checkpoint.

    The info of the built model is kept only if both are of the same class, or if `model=` is the user's own code.
    """
    if type(loaded) is type(built) or is_own_code(settings.model):
        return replace(info, pickled_class=type(loaded).__name__)
    folder = start_folder_code(project)
    return ModelInfo(scope=folder.active, code_digest=folder.digest(type(loaded)), pickled_class=type(loaded).__name__)
