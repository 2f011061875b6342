"""What NVIDIA's management library tells about a GPU. Whatever a GPU does not support is None."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

# A busy GPU is meant to run at its power limit, so that is its real speed.
POWER_CAP = "power cap"
# The keys are the names of NVML's constants. Idling and clocks that were set on purpose are not throttling.
_THROTTLE_REASONS = {
    "nvmlClocksThrottleReasonSwPowerCap": POWER_CAP,
    "nvmlClocksThrottleReasonHwSlowdown": "hardware slow-down",
    "nvmlClocksThrottleReasonSwThermalSlowdown": "temperature",
    "nvmlClocksThrottleReasonHwThermalSlowdown": "hardware thermal slow-down",
    "nvmlClocksThrottleReasonHwPowerBrakeSlowdown": "power brake",
}


@dataclass(frozen=True)
class GpuState:
    """A GPU's clocks, temperature, power and users at one moment."""

    clock_mhz: int | None
    max_clock_mhz: int | None
    temperature_c: int | None
    power_w: float | None
    throttled_by: tuple[str, ...]
    processes: int | None


@dataclass(frozen=True)
class Gpu:
    """One GPU's NVML handle."""

    nvml: Any
    handle: Any

    def driver_version(self) -> str | None:
        return self._ask(self.nvml.nvmlSystemGetDriverVersion)

    def energy_mj(self) -> int | None:
        return self._ask(self.nvml.nvmlDeviceGetTotalEnergyConsumption, self.handle)

    def state(self) -> GpuState:
        nvml = self.nvml
        handle = self.handle
        reasons = self._ask(nvml.nvmlDeviceGetCurrentClocksEventReasons, handle)
        if reasons is None:  # Drivers before 535 know it by this name.
            reasons = self._ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle) or 0
        power_mw = self._ask(nvml.nvmlDeviceGetPowerUsage, handle)
        processes = self._ask(nvml.nvmlDeviceGetComputeRunningProcesses, handle)
        return GpuState(
            clock_mhz=self._ask(nvml.nvmlDeviceGetClockInfo, handle, nvml.NVML_CLOCK_SM),
            max_clock_mhz=self._ask(nvml.nvmlDeviceGetMaxClockInfo, handle, nvml.NVML_CLOCK_SM),
            temperature_c=self._ask(nvml.nvmlDeviceGetTemperature, handle, nvml.NVML_TEMPERATURE_GPU),
            power_w=None if power_mw is None else power_mw / 1000,
            throttled_by=tuple(words for bit, words in _THROTTLE_REASONS.items() if reasons & getattr(nvml, bit)),
            # Processes are counted and not matched by id, since in a container NVML gives the host's ids.
            processes=None if processes is None else len(processes),
        )

    def _ask(self, question: Callable[..., Any], *args: Any) -> Any:
        """Return what an NVML function answers, or None if it fails."""
        try:
            return question(*args)
        except self.nvml.NVMLError:
            return None


def gpu_for(device: torch.device) -> Gpu | None:
    """Return the device's NVML handle, or None if it is not CUDA, or NVML is missing or does not know it."""
    if device.type != "cuda":
        return None
    try:
        import pynvml
    except ImportError:
        return None
    # The GPU is found by its UUID, because NVML's indices ignore CUDA_VISIBLE_DEVICES.
    uuid = torch.cuda.get_device_properties(device).uuid
    for prefix in ("GPU", "MIG"):
        try:
            pynvml.nvmlInit()
            return Gpu(pynvml, pynvml.nvmlDeviceGetHandleByUUID(f"{prefix}-{uuid}"))
        except pynvml.NVMLError:
            continue
    return None
