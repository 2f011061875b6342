"""What every runtime offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import torch

from pipeline.cache import Cache
from pipeline.data.calibration import Calibration
from pipeline.errors import Unsupported
from pipeline.settings.sections import Int8Settings
from pipeline.workload import Workload

LOADERS = Path(__file__).with_name("loaders")


@dataclass(frozen=True, kw_only=True)
class Target:
    """What a job asks of its runtime."""

    runtime: str
    device: torch.device
    threads: int  # for each stream
    streams: int = 1  # so many of its sessions are called at once, each from a thread of its own
    batches_vary: bool = False  # a server calls it with any batch up to the timed one
    precision: str = "default"
    quantization: str = "static"  # or `dynamic`, for int8 whose ranges are found on each call
    int8: Int8Settings = Int8Settings()
    autocast: bool = False  # in half precision: for the layers that gain by it, while the weights stay in fp32
    channels_last: bool = False
    compile_mode: str = "default"
    cuda_graph: bool = False
    prune_method: str = "magnitude"  # which pattern of zeros the weights may have

    @property
    def needs_calibration(self) -> bool:
        return self.precision == "int8" and self.quantization == "static"

    @property
    def reads_calibration(self) -> bool:
        """Dynamic int8 does too, to find the layers that stay in float."""
        return self.needs_calibration or (self.precision == "int8" and self.int8.float_share > 0)

    def int8_key(self, calibration: Calibration) -> object:
        """For the cache: all that its quantisation depends on."""
        ranges = calibration.key if self.needs_calibration else "dynamic"
        return (
            ranges if self.int8 == Int8Settings() else (ranges, self.int8, self.reads_calibration and calibration.key)
        )


class Runtime(ABC):
    """A way to run a model. It is made without arguments, in a worker, and imports its libraries only when used."""

    # Their versions are logged, and a job is not resumed once one of them has changed.
    packages: tuple[str, ...] = ()
    # Those of `autocast` and `cuda_graph` that it heeds. A job that asks for another is skipped.
    options: tuple[str, ...] = ()

    def describe(self) -> str:
        """What this machine has of it, for `doctor`. Raises if it cannot be used."""
        return "installed"

    def check(self, target: Target) -> None:
        """Raise Unsupported for a target that cannot work, whatever the model. By default only fp32 on a CPU can."""
        refuse_layout(target)
        if target.device.type != "cpu" or target.precision not in ("default", "fp32"):
            raise Unsupported(f"runtime={target.runtime} runs only in fp32, on the CPU.")

    @abstractmethod
    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        """The converted workload, as a rule `workload.replace(engine=...)`. The one given must stay untouched.

        Long work goes through the cache. The caller checks the new workload's answers against the old one's.
        """


def refuse_unheeded_options(runtime: Runtime, target: Target) -> None:
    """Skip the job if it asks for an option that the runtime would ignore, or the device lacks."""
    for option in ("autocast", "cuda_graph"):
        if getattr(target, option) and option not in runtime.options:
            raise Unsupported(f"runtime={target.runtime} has no {option}. Drop that, or use runtime=compile.")
    if target.cuda_graph and target.device.type != "cuda":
        raise Unsupported(f"cuda_graph=true needs a CUDA device, and this job runs on {target.device}.")


def need_cuda(target: Target) -> None:
    """Skip the job unless it runs on CUDA."""
    if target.device.type != "cuda":
        raise Unsupported(f"runtime={target.runtime} needs a CUDA device, and this job runs on {target.device}.")


def need_one_length(workload: Workload, target: Target) -> None:
    """Skip the job if it is timed at the data's own lengths."""
    if workload.lengths_vary:
        what = "A CUDA graph" if target.cuda_graph else f"runtime={target.runtime}"
        raise Unsupported(f"{what} is built for one length, and the data have many. Set length=N.")


def describe_cuda() -> str:
    """CUDA's version. Raises Unsupported if there is no device."""
    if not torch.cuda.is_available():
        raise Unsupported("needs a CUDA device")
    return f"CUDA {torch.version.cuda}"


def refuse_layout(target: Target) -> None:
    """Skip the job if it asks for `channels_last`, which the runtime would ignore."""
    if target.channels_last:
        raise Unsupported(f"runtime={target.runtime} chooses its own layout. Drop channels_last.")
