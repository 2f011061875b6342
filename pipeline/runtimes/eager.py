"""PyTorch as it is, in the precision and layout that were asked for. The other PyTorch runtimes start here."""

import copy
from dataclasses import replace
from functools import cache

import torch
from torch.nn import functional

from pipeline.errors import Unsupported
from pipeline.runtimes.conversion import converting
from pipeline.settings import Settings
from pipeline.timing.clocks import HostClock
from pipeline.workload import Workload, map_tensors, tensors_in

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_NAMES = {torch.float64: "fp64", torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
# Half precision that is this many times slower than fp32 is emulated, and a job in it could take hours.
EMULATED_SLOWDOWN = 5
AMPERE = (8, 0)


def describe() -> str:
    return f"torch {torch.__version__}"


def check(settings: Settings, device: torch.device) -> None:
    precision = settings.precision
    if precision == "int8":
        raise Unsupported(f"runtime={settings.runtime} has no int8. Use runtime=openvino or runtime=onnxruntime.")
    check_hardware(precision, device)
    is_half_on_cpu = precision in ("fp16", "bf16") and device.type == "cpu"
    if is_half_on_cpu and (slowdown := _slowdown(DTYPES[precision])) > EMULATED_SLOWDOWN:
        raise Unsupported(f"This CPU emulates {precision}: a probe took {slowdown:.0f} times as long as in fp32.")


def has_tf32(device: torch.device) -> bool:
    """And so bf16, which came with the same GPUs."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= AMPERE


def check_hardware(precision: str, device: torch.device) -> None:
    if precision == "tf32" and device.type != "cuda":
        raise Unsupported(f"precision=tf32 needs a CUDA device, and this job runs on {device}.")
    if precision in ("tf32", "bf16") and device.type == "cuda" and not has_tf32(device):
        raise Unsupported(f"precision={precision} needs a GPU of compute capability 8.0 or later.")


def prepare(workload: Workload, settings: Settings) -> Workload:
    converted = in_precision(workload, settings.precision)
    if settings.channels_last:
        converted = _channels_last(converted)
    if not converted.does_same_work_as(workload):
        with converting(f"running in {precision_of(converted)}"), converted.active():
            converted.bind()()
    facts = {
        "runtime.precision": precision_of(converted),
        "runtime.provider": converted.device.type,
        "runtime.threads": str(torch.get_num_threads()),
    }
    return converted.noting(facts=facts)


def in_precision(workload: Workload, precision: str) -> Workload:
    if precision in ("fp32", "tf32") and workload.device.type == "cuda":
        workload = workload.replace(flags=replace(workload.flags, tf32=precision == "tf32"))
    dtype = DTYPES.get(precision)
    tensors = [*workload.model.parameters(), *tensors_in(workload.inputs)]
    if dtype is None or all(tensor.dtype == dtype for tensor in tensors if tensor.is_floating_point()):
        return workload
    inputs = map_tensors(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, workload.inputs)
    return workload.replace(model=copy.deepcopy(workload.model).to(dtype), inputs=inputs)


def precision_of(workload: Workload) -> str:
    """Read from the weights and from PyTorch's switches."""
    tensors = [*workload.model.parameters(), *tensors_in(workload.inputs)]
    name = next((_NAMES[tensor.dtype] for tensor in tensors if tensor.dtype in _NAMES), "fp32")
    if name != "fp32" or not has_tf32(workload.device):
        return name
    with workload.flags.applied():
        matmuls, convolutions = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    return "tf32" if matmuls else "fp32 with tf32 convolutions" if convolutions else "fp32"


def _channels_last(workload: Workload) -> Workload:
    def laid_out(tensor: torch.Tensor) -> torch.Tensor:
        layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.ndim)
        return tensor.clone(memory_format=layout) if layout else tensor

    if not any(parameter.ndim in (4, 5) for parameter in workload.model.parameters()):
        raise Unsupported("channels_last is a layout for 2-D and 3-D convolutions, and this model has none.")
    model = copy.deepcopy(workload.model)
    for parameter in model.parameters():
        parameter.data = laid_out(parameter.data)
    return workload.replace(model=model, inputs=map_tensors(laid_out, workload.inputs))


@cache
def _slowdown(dtype: torch.dtype) -> float:
    """Of a small product and convolution, which take a blink even when emulated."""

    def time_ms(dtype: torch.dtype) -> float:
        matrix, image, filters = (torch.rand(size).to(dtype) for size in [(256, 256), (1, 64, 28, 28), (64, 64, 3, 3)])
        return min(HostClock().time_ms(lambda: (matrix @ matrix, functional.conv2d(image, filters))) for _ in range(5))

    return time_ms(dtype) / time_ms(torch.float32)
