"""TensorRT, through ONNX Runtime's provider for it."""

import os
from pathlib import Path

from pipeline.cache import Cache
from pipeline.data.calibration import Calibration
from pipeline.errors import Unsupported, UserError
from pipeline.models.identity import workload_digest
from pipeline.runtimes.onnxruntime import OnnxRuntime, Providers, library, need_provider
from pipeline.runtimes.precision import check_hardware, has_tf32
from pipeline.runtimes.runtime import Target, describe_cuda, need_cuda, need_one_length, refuse_layout
from pipeline.workload import Workload

PROVIDER = "TensorrtExecutionProvider"


class TensorRt(OnnxRuntime):
    """It fails the job if TensorRT is not what runs."""

    loader = "tensorrt"

    def describe(self) -> str:
        describe_cuda()
        need_provider(PROVIDER)
        return "ONNX Runtime lists the provider; a job shows whether its libraries load"

    def check(self, target: Target) -> None:
        need_cuda(target)
        refuse_layout(target)
        if target.precision in ("bf16", "int8"):
            raise Unsupported(f"runtime=tensorrt takes fp32, tf32 and fp16, not {target.precision}.")
        check_hardware(target.precision, target.device)
        need_provider(PROVIDER)

    def providers(self, workload: Workload, target: Target, cache: Cache) -> Providers:
        options = {
            "device_id": str(workload.device.index),
            "trt_fp16_enable": str(target.precision == "fp16"),
            "trt_engine_cache_enable": "True",
            "trt_engine_cache_path": str(_plans(workload, target, cache)),
        }
        return [(PROVIDER, options), *super().providers(workload, target, cache)]

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        need_one_length(workload, target)
        if target.precision == "fp32":  # the provider has no option for it, and TensorRT allows TF32 by default
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        (plans := _plans(workload, target, cache)).mkdir(parents=True, exist_ok=True)
        converted, used = self.convert(workload, target, calibration, cache)
        if not any(plans.glob("*.engine")):  # a provider stays first in the list even when it takes no node
            raise UserError("TensorRT took no part of this model; job.log says why. Use runtime=onnxruntime.")
        in_tf32 = target.precision != "fp32" and has_tf32(workload.device)
        precision = "fp16" if used.get("trt_fp16_enable") in ("1", "True") else "tf32" if in_tf32 else "fp32"
        return converted.noting(facts={"runtime.precision": precision})


def _plans(workload: Workload, target: Target, cache: Cache) -> Path:
    """The provider names its cached plans by the graph's names alone, so each model gets a folder of its own."""
    key = (workload_digest(workload), workload.timed_sizes, target.precision, library().__version__)
    return cache.place("tensorrt", key)
