"""The stage that moves the model and its inputs to the chosen device."""

import copy
from dataclasses import replace

from pipeline.core.errors import Unsupported
from pipeline.core.settings import Settings
from pipeline.measure.machine.hardware import resolve_device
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
    return workload.replace(
        model=copy.deepcopy(workload.model).to(device),
        inputs=to_device(workload.inputs, device),
        device=device,
        flags=flags,
    )
