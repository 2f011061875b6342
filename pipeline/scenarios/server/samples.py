"""What requests carry: single samples, ready as tensors on the host."""

from pipeline.core.errors import Unsupported
from pipeline.data.dataset import Dataset
from pipeline.models.layers import size_bytes
from pipeline.workload import CPU, Workload
from pipeline.workload.lengths import split
from pipeline.workload.runner import BATCH, LENGTH
from pipeline.workload.tensors import Inputs, tensors_in, to_device

# The samples are all kept in memory, so no more than this many are read.
MOST_SAMPLES = 1024
# Reading also stops once they take more than this many bytes.
MOST_BYTES = 100_000_000


def real_samples(workload: Workload, dataset: Dataset) -> list[Inputs]:
    """Return a seeded choice of the dataset's samples, or none if a stage has changed the shape of the inputs."""
    samples: list[Inputs] = []
    held_bytes = 0
    for batch in dataset.batches(1, seed=0):
        if not workload.fits(tensors_in(batch.inputs), {BATCH} | (workload.free_axes & {LENGTH})):
            return []
        samples.append(batch.inputs)
        held_bytes += size_bytes(tensors_in(batch.inputs))
        if len(samples) == MOST_SAMPLES or held_bytes > MOST_BYTES:
            break
    return samples


def timed_samples(workload: Workload) -> list[Inputs]:
    """Return the workload's own inputs, split into single samples."""
    if workload.batch_size > 1 and all(axis is None for axis in workload.input_axes):
        raise Unsupported("This model's inputs have no batch axis, so requests cannot be joined. Use batch_size=1.")
    return split(to_device(workload.inputs, CPU), workload.input_axes, 1)
