"""Setting a worker up for one job, and reading back what it got."""

from dataclasses import replace
from pathlib import Path

import torch

from pipeline.core.results.result import Environment
from pipeline.core.settings import Settings
from pipeline.measure.machine.allocator import pin_allocator
from pipeline.measure.machine.hardware import describe_hardware, describe_versions, resolve_device
from pipeline.worker.steps.plug_ins import packages_to_record


def device_of(settings: Settings) -> torch.device:
    """Return the device that the job ends on, which is the CPU if `gpu_move` is not among its stages."""
    return resolve_device(settings.device if "gpu_move" in settings.stages else "cpu")


def prepare_process(settings: Settings) -> tuple[Settings, Environment]:
    """Set this process up for the job, and return the settings as they turned out, and the environment.

    Those settings have the device, threads, allocator and batch size that are really used.
    """
    pinned = settings.allocator == "pinned" and pin_allocator()
    default_threads = torch.get_num_threads()
    if settings.threads is not None:
        torch.set_num_threads(settings.threads)
    torch.set_grad_enabled(False)
    device = device_of(settings)
    resolved = replace(
        settings,
        device=str(device),
        threads=torch.get_num_threads(),
        allocator="pinned" if pinned else "system",
        batch_size=settings.batch_size if "batching" in settings.stages else 1,
    )
    versions = describe_versions(Path(settings.start_folder), packages_to_record(settings))
    hardware = describe_hardware(device) | {"default_threads": str(default_threads)}
    return resolved, Environment(resolved.plain(), hardware, versions)
