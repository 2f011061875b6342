"""Finding a model's task among those that are registered, and loading it."""

from collections.abc import Callable
from dataclasses import replace

from pipeline.core import entry_points
from pipeline.core.entry_points import Registered
from pipeline.tasks.common.task import Task
from pipeline.workload.model_info import Architecture, DataGlimpse, TaskTraits


def task_for(asked: str, data: Callable[[], DataGlimpse], architecture: Architecture | None) -> TaskTraits:
    """Return the traits of the task that the key `task` names, or with `auto` the first built-in one that suits.

    Only a Hugging Face model has an architecture. The task of any other is found from its outputs, once it is scored.
    """
    architecture = architecture and replace(architecture, data=data)
    if asked != "auto":
        registered = entry_points.find("task", asked)
        if architecture:
            with registered.blamed():
                registered.load(Task).check_architecture(architecture)
        return _traits_of(registered)
    if architecture is None:
        return TaskTraits()
    suitable = (task for task in entry_points.built_in("task") if task.load(Task).recognises(architecture))
    return _traits_of(next(suitable))


def task_type(traits: TaskTraits) -> type[Task] | None:
    """Return the class of the task that has these traits, or None if the task is not known yet."""
    return entry_points.find("task", traits.name).load(Task) if traits.name else None


def _traits_of(registered: Registered) -> TaskTraits:
    return replace(registered.load(Task).traits, name=registered.entry_point.name)
