"""The stage that moves the model and its inputs to the chosen device."""

from dataclasses import replace

import torch

from pipeline.core.errors import Unsupported
from pipeline.core.settings import Settings
from pipeline.measure.machine.gpu_room import check_room_on_gpu
from pipeline.measure.machine.hardware import resolve_device
from pipeline.models.copies import choose_kernels_again, converted_copy
from pipeline.models.layers import size_bytes
from pipeline.workload import Workload
from pipeline.workload.tensors import to_device


def gpu_move(workload: Workload, settings: Settings) -> Workload:
    """Put a copy of the model, and its inputs, on `device`. An option that needs CUDA skips a job without it."""
    device = resolve_device(settings.device)
    cuda_only = {
        "cudnn_benchmark": settings.cudnn_benchmark,
        "measure.cold_cache": settings.measure.cold_cache,
    }
    for key, asked in cuda_only.items():
        if asked and device.type != "cuda":
            raise Unsupported(f"{key}=true needs a CUDA device, and this job runs on {device}.")
    flags = replace(workload.flags, cudnn_benchmark=settings.cudnn_benchmark)
    if device == workload.device:
        return workload.replace(flags=flags) if settings.cudnn_benchmark else workload
    weights = list(workload.model.parameters())
    if device.type == "cuda" and weights:
        check_room_on_gpu(size_bytes(weights), max(weights, key=torch.numel).dtype, device, settings)
    model = converted_copy(workload.model, lambda tensor: tensor.to(device)).to(device)
    choose_kernels_again(model)
    return workload.replace(
        model=model,
        inputs=to_device(workload.inputs, device),
        device=device,
        flags=flags,
    )
