"""Whether this build of PyTorch can use this machine's GPU. Left alone, it would only warn, and run on the CPU."""

import ctypes
import os
import re
import sys

import torch

from pipeline.core.errors import UserError

# cuInit answers this on a machine without a GPU.
_NO_DEVICE = 100
# cuInit answers this when the library is only the toolkit's stub.
_STUB_LIBRARY = 34
# The builds for CUDA 12.6 run on any driver for CUDA 12, and on GPUs back to compute capability 5.0.
OLDEST_DRIVER = 12
_OLDER_BUILD = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu126"
_OR_THE_CPU = "To measure the CPU, add device=cpu."


def refuse_unusable_driver() -> None:
    """Raise UserError if NVIDIA's driver suggests that there is a GPU. Call it when PyTorch finds no CUDA device."""
    if not torch.version.cuda or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return
    status = driver.cuInit(0)
    if status in (_NO_DEVICE, _STUB_LIBRARY):
        return
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    major, minor = divmod(version.value // 10, 100)
    if 0 < major < int(torch.version.cuda.partition(".")[0]):
        other_build = f", or install a build that fits: {_OLDER_BUILD}" if major >= OLDEST_DRIVER else ""
        raise UserError(
            f"The GPU cannot be used: its driver supports CUDA {major}.{minor}, and this PyTorch needs "
            f"{torch.version.cuda}. {_OR_THE_CPU} To measure the GPU, update the driver{other_build}"
        )
    raise UserError(
        f"There is an NVIDIA driver, but PyTorch cannot start CUDA (cuInit returned {status}). "
        f"See whether nvidia-smi works; a driver that was just updated needs a reboot. {_OR_THE_CPU}"
    )


def refuse_missing_kernels(device: torch.device) -> None:
    """Raise UserError if PyTorch has no code for this GPU, which would fail at its first kernel."""
    found = (re.match(r"(sm|compute)_(\d+)(\d)", name) for name in torch.cuda.get_arch_list())
    built = [(match[1], (int(match[2]), int(match[3]))) for match in found if match]
    capability = torch.cuda.get_device_capability(device)
    # Machine code runs on later GPUs of its generation, and PTX on all later ones.
    if not built or any(
        needs <= capability and (kind == "compute" or needs[0] == capability[0]) for kind, needs in built
    ):
        return
    is_too_old = capability < min(needs for _, needs in built)
    fix = f"a build that has: {_OLDER_BUILD}" if is_too_old else "a build for a later CUDA, from pytorch.org."
    raise UserError(
        f"This PyTorch has no kernels for the {torch.cuda.get_device_name(device)} (compute capability "
        f"{capability[0]}.{capability[1]}). {_OR_THE_CPU} To measure the GPU, install {fix}"
    )
