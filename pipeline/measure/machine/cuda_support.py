"""Whether this build of PyTorch can use this machine's GPU. Left alone, it would only warn, and run on the CPU."""

import ctypes
import os
import re
import sys

import torch

from pipeline.core.errors import UserError

# What cuInit answers on a machine without a GPU, and from the toolkit's stub library.
_NO_DEVICE, _STUB_LIBRARY = 100, 34
# The builds for CUDA 12.6 run on any driver for CUDA 12, and on GPUs back to compute capability 5.0.
OLDEST_DRIVER = 12
_OLDER_BUILD = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu126"
_OR_THE_CPU = "To measure the CPU, add device=cpu."


def refuse_unusable_driver() -> None:
    """For when PyTorch finds no CUDA device: raise UserError if NVIDIA's driver says that there is one."""
    if not torch.version.cuda or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return
    if (status := driver.cuInit(0)) in (_NO_DEVICE, _STUB_LIBRARY):
        return
    driver.cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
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
    own = torch.cuda.get_device_capability(device)
    # Machine code runs on later GPUs of its generation, and PTX on all later ones.
    if not built or any(needs <= own and (kind == "compute" or needs[0] == own[0]) for kind, needs in built):
        return
    is_too_old = own < min(needs for _, needs in built)
    fix = f"a build that has: {_OLDER_BUILD}" if is_too_old else "a build for a later CUDA, from pytorch.org."
    raise UserError(
        f"This PyTorch has no kernels for the {torch.cuda.get_device_name(device)} (compute capability "
        f"{own[0]}.{own[1]}). {_OR_THE_CPU} To measure the GPU, install {fix}"
    )
