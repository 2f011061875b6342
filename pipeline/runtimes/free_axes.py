"""Tracing a model so that it takes other batch sizes and lengths, as far as its code allows."""

import torch

from pipeline.workload import Workload
from pipeline.workload.lengths import length_of
from pipeline.workload.runner import BATCH, LENGTH
from pipeline.workload.tensors import tensors_in

# A tracer takes a size of 1 for a constant, and two equal sizes for one and the same.
TRACED_BATCH, SHORTEST_TRACED = 2, 7


def choices_of(workload: Workload) -> list[frozenset[str]]:
    """The axes to try to leave free, the most first and none last."""
    free = workload.replace(engine=None).free_axes
    # A graph for any batch size would keep the axis that the model squeezes away.
    is_squeezed = workload.source.probe.squeezes and workload.batch_size == 1
    if is_squeezed:
        free -= {BATCH}
    return list(dict.fromkeys([free, free - {LENGTH}, free - {BATCH}, frozenset()]))


def example_for(workload: Workload, free: frozenset[str]) -> tuple[torch.Tensor, ...]:
    """The tensors to trace it on."""
    length = max(length_of(workload.inputs, workload.length_axes) or 0, SHORTEST_TRACED)
    return tuple(
        tensors_in(workload.resized(TRACED_BATCH if BATCH in free else None, length if LENGTH in free else None))
    )
