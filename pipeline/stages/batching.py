"""The stage that gives the model `batch_size` inputs."""

from pipeline.core.settings import Settings
from pipeline.workload import Workload
from pipeline.workload.tensors import to_device


def batching(workload: Workload, settings: Settings) -> Workload:
    """Give the workload `batch_size` seeded inputs on its device."""
    if settings.batch_size == workload.batch_size:
        return workload
    inputs = to_device(workload.make_inputs(settings.batch_size), workload.device)
    return workload.replace(inputs=inputs, batch_size=settings.batch_size)
