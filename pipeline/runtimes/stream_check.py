"""Checking that calls which run at once do not get each other's answers."""

import torch

from pipeline.core.errors import UserError
from pipeline.measure.streams import Streams
from pipeline.runtimes.verification import VARIATIONS
from pipeline.workload import Workload
from pipeline.workload.lengths import split
from pipeline.workload.tensors import relative_error, tensors_in

# Each stream makes this many calls while the others run.
CALLS = 4
# The same kernels answer both times. Only threads that add in another order can move them.
TOLERANCE = 2e-3


def check_streams(workload: Workload) -> None:
    """Give each stream its own inputs, alone and then all at once. Raises UserError if its answers change."""
    if workload.streams == 1:
        return
    size = workload.batch_size
    batches = split(workload.make_inputs(size * workload.streams), workload.input_axes, size)
    # A stage may have reshaped the inputs, so that newly made ones no longer fit.
    if len(batches) < workload.streams or not workload.is_timed_shape(batches[0]):
        batches = [workload.inputs] * workload.streams
    with workload.active():
        streams = Streams(workload)

        def answer(number: int) -> list[torch.Tensor]:
            outputs = streams.sessions[number](workload.conformed(batches[number]))()
            return [tensor.to("cpu", copy=True) for tensor in tensors_in(outputs)]

        alone = [answer(number) for number in range(workload.streams)]

        def largest_error(number: int) -> float:
            return max(relative_error(answer(number), alone[number]) or 0 for _ in range(CALLS))

        errors = streams.each(largest_error)
    rounding = 10 if workload.facts.get("runtime.precision") in ("fp16", "bf16", "int8") else 1
    if max(errors) > rounding * TOLERANCE + VARIATIONS * workload.source.probe.variation:
        raise UserError(
            f"With streams={workload.streams} the answers change (by {max(errors):.2g}) when calls run at once, as "
            "when a model keeps a call's values in its own attributes. Mend that, or use streams=1."
        )
