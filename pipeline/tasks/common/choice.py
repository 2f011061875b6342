"""Finding a model's task among those that are registered, and loading it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pipeline.core import entry_points
from pipeline.core.entry_points import Registered
from pipeline.core.errors import UserError
from pipeline.tasks.common.task import Task
from pipeline.workload.model_info import Architecture, DataGlimpse, TaskTraits


def task_for(asked: str, data: Callable[[], DataGlimpse], architecture: Architecture | None) -> TaskTraits:
    """Return the traits of the task that the key `task` names, or with `auto` the first built-in one that suits.

    Only a Hugging Face model has an architecture. The task of any other is found by `task_by_outputs`.
    """
    architecture = architecture and replace(architecture, data=data)
    if asked != "auto":
        registered = entry_points.find("task", asked)
        if architecture:
            with registered.blamed():
                registered.load(Task).check_architecture(architecture)
        traits = _traits_of(registered, architecture)
        if architecture is None and (traits.window_tokens or traits.needs_pairs or traits.generates):
            raise UserError(
                f"task={asked} needs a model with its tokenizer. Give one as model=hf/NAME or hf/FOLDER, "
                "or score this one with data.evaluate."
            )
        return traits
    if architecture is None:
        return TaskTraits()
    suitable = (task for task in _by_precedence() if task.load(Task).recognises(architecture))
    return _traits_of(next(suitable), architecture)


def task_by_outputs(outputs: Any, data: Callable[[], DataGlimpse]) -> TaskTraits:
    """Return the traits of the first built-in task that recognises these outputs, or else those of no known task."""
    for registered in _by_precedence():
        if registered.load(Task).recognises_outputs(outputs, data):
            return _traits_of(registered, None)
    return TaskTraits()


def task_type(traits: TaskTraits) -> type[Task] | None:
    """Return the class of the task that has these traits, or None if the task is not known yet."""
    return entry_points.find("task", traits.name).load(Task) if traits.name else None


def _by_precedence() -> list[Registered]:
    return sorted(entry_points.built_in("task"), key=lambda registered: -registered.load(Task).precedence)


def _traits_of(registered: Registered, architecture: Architecture | None) -> TaskTraits:
    return replace(registered.load(Task).traits_for(architecture), name=registered.entry_point.name)
