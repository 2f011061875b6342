"""Putting a model through the configured stages."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from pipeline import progress
from pipeline.errors import UserError, did_you_mean
from pipeline.models.code import CodeFolder, load_callable
from pipeline.models.fingerprint import model_digest, tensors_digest
from pipeline.settings import Settings
from pipeline.workload import Workload, tensors_in

# Stages that decide where and how much is computed, and optimise nothing.
PLACING_STAGES = ("setup", "gpu_move", "batching")


def run_stages(settings: Settings) -> Iterator[tuple[str, Workload]]:
    workload = None
    for name in settings.stages:
        progress.report(name)
        workload = apply_stage(name, workload, settings)
        yield name, workload


def reference_of(chain: dict[str, Workload], settings: Settings) -> Workload:
    """The model as it was built, on the final device with the final batch size.

    In the usual order that is the batching stage's workload; in any other it is made for the purpose.
    """
    reference, in_order = chain["setup"], True
    for name, workload in list(chain.items())[1:]:
        if name in PLACING_STAGES:
            reference = workload if in_order else apply_stage(name, reference, settings)
        elif not workload.does_same_work_as(reference):
            in_order = False
    return reference


def apply_stage(name: str, workload: Workload | None, settings: Settings) -> Workload:
    stage, folder = resolve_stage(name, settings)
    if _is_built_in(name, settings):
        return stage(workload)
    before = _state(workload)
    with folder.active():
        result = stage(workload)
    if not isinstance(result, Workload):
        raise UserError(f"Stage {name} returned {type(result).__name__}. Return workload.replace(...).")
    if _state(workload) != before:
        raise UserError(
            f"Stage {name} changed the workload it was given, which would falsify the stages before it. "
            "Change copy.deepcopy(workload.model) instead."
        )
    return result


def resolve_stage(name: str, settings: Settings) -> tuple[Callable[[Workload | None], Any], CodeFolder]:
    """A function gets the workload and the options; a class is built from the options and then called."""
    target, folder = load_callable(f"stage.{name}._target_", settings.stage[name]["_target_"], settings)
    signature, options = inspect.signature(target), settings.options(name)
    if "settings" in signature.parameters:
        options["settings"] = settings
    try:
        signature.bind(*([] if inspect.isclass(target) else [None]), **options)
    except TypeError as error:
        unknown = next((key for key in options if key not in signature.parameters), "")
        hint = did_you_mean(unknown, signature.parameters) or " Correct its options."
        raise UserError(f"stage.{name} does not fit its _target_{signature}: {error}.{hint}") from None
    if inspect.isclass(target):
        build: Any = target
        return lambda workload: build(**options)(workload), folder
    return lambda workload: target(workload, **options), folder


def _is_built_in(name: str, settings: Settings) -> bool:
    return settings.stage[name]["_target_"].startswith("pipeline.stages.")


def _state(workload: Workload | None) -> object:
    if workload is None:
        return None
    tensors = [*workload.model.parameters(), *tensors_in(workload.inputs)]
    places = [(tensor.device, tensor.stride() if not tensor.is_sparse_csr else None) for tensor in tensors]
    return model_digest(workload.model), tensors_digest(tensors_in(workload.inputs)), places
