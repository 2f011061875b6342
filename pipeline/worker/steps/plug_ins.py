"""The runtime and pruning method that a job's settings name, be they built in or plug-ins."""

from contextlib import suppress

import torch

from pipeline.core import entry_points
from pipeline.core.entry_points import Registered
from pipeline.core.errors import UserError
from pipeline.core.settings import Settings
from pipeline.models.build import is_hugging_face
from pipeline.pruning.method import Method
from pipeline.runtimes.runtime import Runtime
from pipeline.stages.runtime import checked_runtime


def used_by(settings: Settings) -> list[Registered]:
    """Return the job's runtime, its pruning method if it prunes, and its task if it names one."""
    keys = ["runtime"]
    if settings.prune:
        keys.append("prune_method")
    if settings.task != "auto":
        keys.append("task")
    return [entry_points.find(key, getattr(settings, key)) for key in keys]


def check_usable(settings: Settings, device: torch.device) -> None:
    """Raise what would stop the job's runtime, scenario or pruning method here, before a stage has taken its time."""
    # Whether a Hugging Face model generates is known only once it is built, which takes little time.
    if not is_hugging_face(settings.model):
        checked_runtime(settings, device)
    settings.scenario_type.check_dependencies()
    if settings.prune:
        entry_points.find("prune_method", settings.prune_method).load(Method)


def packages_of(runtime: Registered) -> tuple[str, ...]:
    """Return the packages whose versions decide what a runtime builds."""
    return tuple(runtime.load(Runtime).packages)


def packages_to_record(settings: Settings) -> list[str]:
    """Return the packages of every built-in runtime, and of the job's scenario, plug-ins and own runtime."""
    packages = [package for runtime in entry_points.built_in("runtime") for package in packages_of(runtime)]
    packages += [needed.package for needed in settings.scenario_type.dependencies]
    # A broken plug-in fails its job, which should still say where it ran.
    with suppress(UserError):
        packages += [registered.package for registered in used_by(settings) if registered.package]
        packages += packages_of(entry_points.find("runtime", settings.runtime))
    return packages
