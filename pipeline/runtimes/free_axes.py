"""Tracing a model so that it takes other batch sizes and lengths, as far as its code allows."""

import torch

from pipeline.workload import Workload
from pipeline.workload.lengths import length_of
from pipeline.workload.runner import BATCH, LENGTH
from pipeline.workload.tensors import tensors_in

# A tracer takes a size of 1 for a constant, so the traced batch is larger.
TRACED_BATCH = 2
# A tracer takes two equal sizes for one and the same, so the traced length stays clear of the batch size.
SHORTEST_TRACED = 7


def choices_of(workload: Workload) -> list[frozenset[str]]:
    """Return the sets of axes to try to leave free, from the largest set to the empty one."""
    free = workload.replace(engine=None).free_axes
    # A graph for any batch size would keep the axis that the model squeezes away.
    is_squeezed = workload.source.probe.squeezes and workload.batch_size == 1
    if is_squeezed:
        free -= {BATCH}
    return list(dict.fromkeys([free, free - {LENGTH}, free - {BATCH}, frozenset()]))


def example_for(workload: Workload, free: frozenset[str]) -> tuple[torch.Tensor, ...]:
    """Return the input tensors on which to trace the model so that these axes stay free."""
    length = max(length_of(workload.inputs, workload.length_axes) or 0, SHORTEST_TRACED)
    traced_batch = TRACED_BATCH if BATCH in free else None
    traced_length = length if LENGTH in free else None
    return tuple(tensors_in(workload.resized(traced_batch, traced_length)))
