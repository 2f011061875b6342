"""Choosing the device, and describing the machine and software that a job ran on."""

import os
import platform
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from pipeline import __version__
from pipeline.core.cache import package_version
from pipeline.core.errors import UserError
from pipeline.measure.machine.cuda_support import refuse_missing_kernels, refuse_unusable_driver
from pipeline.measure.machine.host import usable_cores
from pipeline.measure.machine.nvml import gpu_for
from pipeline.workload import CPU

_SLURM = {"node": "SLURMD_NODENAME", "partition": "SLURM_JOB_PARTITION"}
# CPUs of one name and vector width differ in these, and so by several times in int8 and half precision.
_NARROW_NUMBER_UNITS = (
    "avx_vnni",
    "avx512_vnni",
    "avx512_bf16",
    "avx512_fp16",
    "amx_int8",
    "amx_bf16",
    "amx_fp16",
    "asimddp",
    "i8mm",
    "bf16",
)
_ON_A_MAC = {
    "asimddp": "hw.optional.arm.FEAT_DotProd",
    "i8mm": "hw.optional.arm.FEAT_I8MM",
    "bf16": "hw.optional.arm.FEAT_BF16",
}
# Every result records the versions of those of these packages that are installed.
_PACKAGES = (
    "torch",
    "torchvision",
    "numpy",
    "hydra-core",
    "mlflow",
    "timm",
    "transformers",
    "torch-pruning",
    "onnx",
    "tokenizers",
    "sentence-transformers",
)


def resolve_device(name: str) -> torch.device:
    """Return the device that `device=` means here. One that is not there raises UserError, with no fallback."""
    if name.startswith(("auto", "cuda")) and not torch.cuda.is_available():
        refuse_unusable_driver()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UserError(f"device={name} is not a device that PyTorch knows. Use auto, cpu or cuda.") from None
    if device.type == "cpu":
        return CPU
    present = torch.accelerator.current_accelerator(check_available=True)
    if present is None or present.type != device.type:
        no_build = device.type == "cuda" and not torch.backends.cuda.is_built()
        cause = "this PyTorch was built without CUDA" if no_build else f"PyTorch finds no {device.type} device here"
        raise UserError(f"device={name} is not available: {cause}. Use device=cpu or device=auto.")
    index = device.index or 0
    count = torch.accelerator.device_count()
    if index >= count:
        raise UserError(f"device={name} is not available: the last one here is {device.type}:{count - 1}.")
    device = torch.device(device.type, index)
    if device.type == "cuda":
        refuse_missing_kernels(device)
    return device


def as_first_gpu(name: str) -> str:
    """Hide all GPUs but this one from this process and its children, and return its new name. Call it before CUDA."""
    kind, _, index = name.partition(":")
    if kind != "cuda" or not int(index or 0):
        return name
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible:
        # The index counts within the GPUs that are visible already. Past their end, it leaves none.
        visible_gpus = visible.split(",")
        chosen = "".join(visible_gpus[int(index) :][:1])
    else:
        chosen = index
    os.environ["CUDA_VISIBLE_DEVICES"] = chosen
    return "cuda:0"


def describe_hardware(device: torch.device) -> dict[str, str]:
    """Return the machine's description as a result records it. For a CPU device this makes no CUDA call."""
    hardware = {
        "host": platform.node(),
        "os": f"{platform.system()} {platform.machine()}",
        "cpu": _cpu_name(),
        "cpu_features": torch.backends.cpu.get_cpu_capability(),
        "cpu_extensions": cpu_extensions(),
        "cores": str(len(usable_cores())),
        "threads": str(torch.get_num_threads()),
        "memory_gb": f"{psutil.virtual_memory().total / 1e9:.0f}",
        "gpu": "none" if device.type == "cpu" else device.type,
    }
    hardware |= {key: os.environ[name] for key, name in _SLURM.items() if name in os.environ}
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        hardware |= {
            "gpu": properties.name,
            "gpu_memory_gb": f"{properties.total_memory / 1e9:.0f}",
            "compute_capability": f"{properties.major}.{properties.minor}",
            "cuda": str(torch.version.cuda),
            "cudnn": str(torch.backends.cudnn.version()),
        }
        gpu = gpu_for(device)
        driver = gpu.driver_version() if gpu else None
        if driver:
            hardware["driver"] = driver
    return hardware


def _cpu_info(*keys: str) -> str:
    """Return the value on the first line of /proc/cpuinfo that starts with one of the keys, or an empty string."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((line.partition(":")[2].strip() for line in lines if line.startswith(keys)), "")
    return ""


def cpu_extensions() -> str:
    """Return the names that Linux gives the CPU's instructions for narrow numbers, or `none`."""
    flags = _cpu_info("flags", "Features").split()
    if platform.system() == "Darwin":
        flags = [flag for flag, name in _ON_A_MAC.items() if _command_output("sysctl", "-n", name) == "1"]
    return " ".join(name for name in _NARROW_NUMBER_UNITS if name in flags) or "none"


def _cpu_name() -> str:
    if name := _cpu_info("model name"):
        return name
    if platform.system() == "Darwin" and (name := _command_output("sysctl", "-n", "machdep.cpu.brand_string")):
        return name
    return platform.processor() or platform.machine()


def describe_versions(folder: Path, more_packages: Iterable[str] = ()) -> dict[str, str]:
    """Return the versions of the packages that bear on a job, and the commit that `folder` is checked out at."""
    versions = {"python": platform.python_version(), "pipeline": __version__}
    for package in dict.fromkeys((*_PACKAGES, *more_packages)):
        if version := package_version(package):
            versions[package] = version
    git = ("git", "--no-optional-locks", "-C", str(folder))
    if commit := _command_output(*git, "rev-parse", "--verify", "HEAD"):
        versions["git_commit"] = commit
        versions["git_dirty"] = "true" if _command_output(*git, "status", "--porcelain", "-uno") else "false"
    return versions


def _command_output(*command: str) -> str:
    """Return what the command prints, or an empty string if it fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
