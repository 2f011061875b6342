"""Putting a PyTorch model into a precision, and reading back which one it runs in."""

import platform
import re
from dataclasses import replace

import torch

from pipeline.core.errors import Unsupported
from pipeline.core.results.result import has_int8_units
from pipeline.measure.machine.hardware import cpu_extensions
from pipeline.models.copies import converted_copy
from pipeline.workload import Workload
from pipeline.workload.flags import tf32_in_effect
from pipeline.workload.tensors import map_tensors, tensors_in

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_NAMES = {torch.float64: "fp64", torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
# This is the compute capability of the first GPUs with TF32 and bf16.
AMPERE = (8, 0)


def has_tf32(device: torch.device) -> bool:
    """Return whether the device has TF32, and so also bf16, which came with the same GPUs."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= AMPERE


def needs_seven_bit_weights() -> bool:
    """Return whether this is an x86 CPU without VNNI, on which int8 weights must keep to 7 bits.

    Such a CPU adds pairs of int8 products in 16 bits, which 8-bit weights can overflow.
    """
    # PyTorch knows only of AVX-512's VNNI, but needs no /proc to tell.
    has_units = has_int8_units({"cpu_extensions": cpu_extensions()}) or torch.cpu._is_vnni_supported()
    return platform.machine().lower() in ("x86_64", "amd64") and not has_units


def check_hardware(precision: str, device: torch.device) -> None:
    """Raise Unsupported if the device has no tf32 or bf16 and that is what was asked for."""
    if precision == "tf32" and device.type != "cuda":
        raise Unsupported(f"precision=tf32 needs a CUDA device, and this job runs on {device}.")
    if precision in ("tf32", "bf16") and device.type == "cuda" and not has_tf32(device):
        raise Unsupported(f"precision={precision} needs a GPU of compute capability 8.0 or later.")


def in_precision(workload: Workload, precision: str) -> Workload:
    """Return the workload with its floating-point weights and inputs in this precision.

    The model is copied if it must change.
    """
    if precision in ("fp32", "tf32") and workload.device.type == "cuda":
        workload = workload.replace(flags=replace(workload.flags, tf32=precision == "tf32"))
    dtype = DTYPES.get(precision)
    tensors = [*workload.model.parameters(), *tensors_in(workload.inputs)]
    if dtype is None or all(tensor.dtype == dtype for tensor in tensors if tensor.is_floating_point()):
        return workload
    inputs = map_tensors(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, workload.inputs)
    kept = _kept_in_fp32(workload.model, dtype)
    model = converted_copy(workload.model, lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)
    model.to(dtype)
    for name, tensor in _kept_in_fp32(model, dtype).items():
        tensor.data = kept[name].data.clone()
    return workload.replace(model=model, inputs=inputs)


def _kept_in_fp32(model: torch.nn.Module, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """Return the tensors that transformers leaves in fp32 when it loads a model in half precision, by name.

    They are those of layers that overflow, and the frequencies of rotary embeddings, which rounding would put out of
    phase in long texts.
    """
    kept = {}
    for prefix, module in model.named_modules():
        if dtype == torch.float32 or not hasattr(module, "_keep_in_fp32_modules"):
            continue
        patterns = [*(getattr(module, "_keep_in_fp32_modules_strict", None) or ()), r"\w*inv_freq"]
        if dtype == torch.float16:
            patterns += getattr(module, "_keep_in_fp32_modules", None) or ()
        for name, tensor in (*module.named_parameters(prefix), *module.named_buffers(prefix)):
            if re.search(rf"(^|\.)({'|'.join(patterns)})(\.|$)", name):
                kept[name] = tensor
    return kept


def precision_of(workload: Workload) -> str:
    """Return the precision that the workload runs in, as read from its tensors and PyTorch's TF32 switches."""
    tensors = [*workload.model.parameters(), *tensors_in(workload.inputs)]
    name = next((_NAMES[tensor.dtype] for tensor in tensors if tensor.dtype in _NAMES), "fp32")
    if name != "fp32" or not has_tf32(workload.device):
        return name
    with workload.flags.applied():
        matmuls, convolutions = tf32_in_effect()
    if matmuls:
        return "tf32"
    if convolutions:
        return "fp32 with tf32 convolutions"
    return "fp32"
