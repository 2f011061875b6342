"""Counting the arithmetic in a model."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from pipeline.workload import Workload
from pipeline.workload.flags import readable_switches


def count_gmacs(workload: Workload) -> float | None:
    """Return the billions of multiply-adds per sample in convolutions and matrix products, or None if uncountable."""
    # Fused attention and fused recurrent layers hide their products from the counter.
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with (
            readable_switches(),
            workload.active(),
            sdpa_kernel(SDPBackend.MATH),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None),
            torch.backends.cudnn.flags(enabled=False),
            FlopCounterMode(display=False) as counter,
        ):
            workload.bind()()
    except Exception:
        # The model has been timed, so it runs. It is the counter that cannot follow it.
        return None
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
    # The counter takes a multiply-add for two operations.
    gmacs = counter.get_total_flops() / 2e9 / workload.batch_size
    return gmacs or None
