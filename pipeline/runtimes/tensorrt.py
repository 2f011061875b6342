"""TensorRT, through ONNX Runtime's provider for it."""

import os

import torch

from pipeline.cache import digest
from pipeline.errors import Unsupported, UserError
from pipeline.models.identity import workload_digest
from pipeline.runtimes import eager, onnxruntime
from pipeline.runtimes.conversion import describe_cuda, need_cuda, refuse_layout
from pipeline.settings import Settings
from pipeline.workload import Workload

PROVIDER = "TensorrtExecutionProvider"


def describe() -> str:
    describe_cuda()
    onnxruntime.need_provider(PROVIDER)
    return "ONNX Runtime lists the provider; a job shows whether its libraries load"


def check(settings: Settings, device: torch.device) -> None:
    need_cuda(settings, device)
    refuse_layout(settings)
    if settings.precision in ("bf16", "int8"):
        raise Unsupported(f"runtime=tensorrt takes fp32, tf32 and fp16, not {settings.precision}.")
    eager.check_hardware(settings.precision, device)
    onnxruntime.need_provider(PROVIDER)


def prepare(workload: Workload, settings: Settings) -> Workload:
    if settings.precision == "fp32":  # the provider has no option for it, and TensorRT allows TF32 by default
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    # The provider names its cached plans by the graph's names alone, so each model gets a folder of its own.
    key = digest(workload_digest(workload), workload.batch_size, settings.precision, onnxruntime.library().__version__)
    plans = settings.path(settings.cache_folder) / "tensorrt" / key[:32]
    plans.mkdir(parents=True, exist_ok=True)
    options = {
        "device_id": str(workload.device.index),
        "trt_fp16_enable": str(settings.precision == "fp16"),
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": str(plans),
    }
    providers = [(PROVIDER, options), onnxruntime.cuda_provider(workload, settings)]
    converted, used = onnxruntime.in_session(workload, settings, providers)
    if not any(plans.glob("*.engine")):  # a provider stays first in the list even when it takes no node
        raise UserError("TensorRT took no part of this model; job.log says why. Use runtime=onnxruntime.")
    has_tf32 = settings.precision != "fp32" and eager.has_tf32(workload.device)
    precision = "fp16" if used.get("trt_fp16_enable") in ("1", "True") else "tf32" if has_tf32 else "fp32"
    return converted.noting(facts={"runtime.precision": precision})
