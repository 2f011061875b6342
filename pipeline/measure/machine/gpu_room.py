"""Refusing a job whose weights cannot fit the GPU, before any is copied there."""

import torch

from pipeline.core.errors import Unsupported, UserError
from pipeline.core.settings import Settings
from pipeline.core.settings.groups import HALF_PRECISIONS


def check_room_on_gpu(weights_bytes: int, weights_dtype: torch.dtype, device: torch.device, settings: Settings) -> None:
    """Raise UserError if the model does not fit the GPU, and Unsupported if its changed copies do not fit beside it."""
    free, _ = torch.cuda.mem_get_info(device)
    free += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    sizes = f"The model's weights take {weights_bytes / 1e9:,.1f} GB, and {device} has {free / 1e9:,.1f} GB free."
    fix = "Use a GPU with more memory, or device=cpu."
    if weights_dtype == torch.float32:
        how = "+model_args.dtype=bfloat16" if settings.model.startswith("hf/") else "a builder that returns it in bf16"
        fix = f"To halve them, load the original itself in half precision, with {how}."
    if weights_bytes > free:
        raise UserError(f"{sizes} {fix}")
    needed = weights_bytes * (1 + _copies(weights_dtype, settings))
    if needed > free:
        raise Unsupported(
            f"{sizes} This job holds a changed copy beside the original, and needs {needed / 1e9:,.1f} GB for both. "
            f"A job that changes nothing can still be measured. {fix}"
        )


def _copies(weights_dtype: torch.dtype, settings: Settings) -> float:
    """Return the least size of the copies that the job's later stages make, as a multiple of the original's."""
    narrows = settings.precision in HALF_PRECISIONS and not settings.autocast and weights_dtype == torch.float32
    is_in_pytorch = settings.runtime in ("eager", "compile", "cuda_graph")
    return bool(settings.prune) + (0.5 if narrows and is_in_pytorch else 0)
