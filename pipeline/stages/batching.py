"""The same model with `batch_size` inputs."""

from pipeline.settings import Settings
from pipeline.tensors import to_device
from pipeline.workload import Workload


def batching(workload: Workload, settings: Settings) -> Workload:
    """Give the workload `batch_size` seeded inputs on its device."""
    if settings.batch_size == workload.batch_size:
        return workload
    inputs = to_device(workload.make_inputs(settings.batch_size), workload.device)
    return workload.replace(inputs=inputs, batch_size=settings.batch_size)
