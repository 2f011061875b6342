"""Putting a model through the configured stages."""

import inspect
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from pipeline.core import progress
from pipeline.core.cache import digest
from pipeline.core.errors import ModelFault, UserError, did_you_mean
from pipeline.core.identity import Identity, Sketch
from pipeline.core.settings import Settings
from pipeline.core.settings.schema import PLACING_STAGES
from pipeline.models.code import load_callable
from pipeline.models.identity import seeded, sketches, state_of, with_code, with_identity
from pipeline.models.probe import call_model
from pipeline.workload import Workload
from pipeline.workload.tensors import Inputs, tensors_in, to_device, with_tensors


def run_stages(settings: Settings, with_library: bool = False) -> Iterator[tuple[str, Workload]]:
    """Run the active stages in order, and yield each one's name and workload.

    The route through the model's own library holds the original in memory, so it stays only `with_library`.
    """
    workload = None
    for name in settings.active_stages:
        if name != "gpu_move" or settings.device != "cpu":
            progress.report(name)
        workload = apply_stage(name, workload, settings)
        if workload.source.library_route and not with_library:
            workload = workload.replace(source=replace(workload.source, library_route=None))
        yield name, workload


def final_workload(settings: Settings, with_library: bool = False) -> Workload:
    """Run the stages and return the last one's workload. Earlier ones are let go as it proceeds."""
    _, workload = deque(run_stages(settings, with_library), maxlen=1).pop()
    return workload


def reference_of(chain: dict[str, Workload], settings: Settings) -> Workload:
    """Return the model as it was built, on the final device with the final batch size.

    In the usual order that is the batching stage's workload; in any other it is made for the purpose.
    """
    reference = chain["setup"]
    in_order = True
    for name, workload in list(chain.items())[1:]:
        if name in PLACING_STAGES:
            reference = workload if in_order else apply_stage(name, reference, settings)
        elif not workload.does_same_work_as(reference):
            in_order = False
    return reference


@dataclass(frozen=True)
class Stage:
    """A stage that is ready to be called. `code_digest` is empty for a built-in one."""

    call: Callable[[Workload | None], Any]
    is_built_in: bool
    code_digest: str


def apply_stage(name: str, workload: Workload | None, settings: Settings) -> Workload:
    """Run one stage and return its workload. Raises UserError if a user's stage changes the one that it was given."""
    stage = resolve_stage(name, settings)
    before = None if stage.is_built_in or workload is None else state_of(workload)
    with workload.source.scope() if workload else nullcontext():
        result = stage.call(workload)
    if not isinstance(result, Workload):
        raise UserError(f"Stage {name} returned {type(result).__name__}. Return workload.replace(...).")
    if workload and before is not None and state_of(workload) != before:
        raise UserError(
            f"Stage {name} changed the workload it was given, which would falsify the stages before it. "
            "Change copy.deepcopy(workload.model) instead."
        )
    if stage.is_built_in or (workload and result.does_same_work_as(workload)):
        return result
    if workload and workload.engine and result.engine is workload.engine:
        raise UserError(f"Stage {name} changes a workload whose engine is already built. Put it before runtime.")
    if workload and result.real_batches and not workload.fits(tensors_in(result.inputs), ()):
        result = result.replace(real_batches=None).noting(
            f"Stage {name} has reshaped the inputs, which were timed as they are."
        )
    result = with_code(result, stage.code_digest, settings.options(name))
    return with_identity(result, Identity(behaviour={f"stage.{name}": _output_sketches(result)}))


def _output_sketches(workload: Workload) -> list[Sketch]:
    """Return sketches of the workload's outputs, by which a change in a user's stage is recognised.

    The input is the same for every batch size, unless a stage has changed what the inputs are.
    """
    inputs = workload.one_sample().inputs
    fresh = to_device(workload.make_inputs(1), workload.device)
    if _shapes_and_types(fresh) == _shapes_and_types(inputs):
        inputs = with_tensors(inputs, tensors_in(fresh))
    with seeded(0):
        try:
            return sketches(call_model(workload, inputs))
        except ModelFault:  # The stage has tied the model to its batch size.
            return sketches(call_model(workload, workload.inputs))


def _shapes_and_types(inputs: Inputs) -> list[tuple[object, ...]]:
    return [(tensor.shape, tensor.dtype) for tensor in tensors_in(inputs)]


def resolve_stage(name: str, settings: Settings) -> Stage:
    """Return the named stage, ready to be called. Raises UserError if its options do not fit its target.

    A function gets the workload and the options; a class is built from the options and then called.
    """
    target_name = settings.stage[name]["_target_"]
    target, folder = load_callable(f"stage.{name}._target_", target_name, settings.project)
    signature = inspect.signature(target)
    options = settings.options(name)
    is_class = inspect.isclass(target)
    if "settings" in signature.parameters:
        options["settings"] = settings
    try:
        if is_class:
            signature.bind(**options)
        else:
            # None stands in for the workload.
            signature.bind(None, **options)
    except TypeError as error:
        unknown = next((key for key in options if key not in signature.parameters), "")
        hint = did_you_mean(unknown, signature.parameters) or " Correct its options."
        raise UserError(f"stage.{name} does not fit its _target_{signature}: {error}.{hint}") from None

    def call(workload: Workload | None) -> Any:
        return target(**options)(workload) if is_class else target(workload, **options)

    if target_name.startswith("pipeline.stages."):
        return Stage(call, True, "")
    return Stage(folder.wrap(call), False, digest(target_name, folder.digest(target)))
