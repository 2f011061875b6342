"""Recovery by estimating BatchNorm's statistics again, for the pruned weights."""

from torch import nn

from pipeline.core import progress
from pipeline.core.errors import Unsupported, UserError
from pipeline.data.calibration import Calibration
from pipeline.workload.tensors import batch_size_of, bind_module

BATCH_SIZE = 32


def reestimate_batchnorm(model: nn.Module, calibration: Calibration) -> None:
    """Replace each BatchNorm's running statistics, in place, by those of one pass over the samples."""
    norms = [
        module
        for module in model.modules()
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.track_running_stats
    ]
    if not norms:
        raise Unsupported("This model has no BatchNorm layer. Use recovery=finetune.")
    momenta = [norm.momentum for norm in norms]
    seen = 0
    for batch in calibration.once(BATCH_SIZE):
        size = batch_size_of(batch)
        if size < 2:
            continue
        seen += size
        for norm in norms:
            # Each sample counts alike, and the first batch replaces the old statistics.
            norm.training = True
            norm.momentum = size / seen
        bind_module(model, batch)()
        progress.report("re-estimating BatchNorm", seen, len(calibration))
    if not seen:
        raise UserError("recovery=batchnorm needs at least two readable samples. Add more to data.calibration.")
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.training = False
        norm.momentum = momentum
