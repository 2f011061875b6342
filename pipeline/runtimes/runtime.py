"""What every runtime offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from pathlib import Path

import torch

from pipeline.core.cache import Cache
from pipeline.core.errors import Unsupported
from pipeline.core.settings.groups import RuntimeKeys
from pipeline.core.settings.schema import JOB_KEYS, flatten
from pipeline.core.settings.values import changed_values, conditions_of
from pipeline.data.calibration import Calibration
from pipeline.workload import Workload

LOADERS = Path(__file__).parents[1] / "export/loaders"


@dataclass(frozen=True, kw_only=True)
class Target(RuntimeKeys):
    """What a job asks of its runtime: the values of the runtime's keys, and where and how it will be called."""

    device: torch.device
    threads: int  # Each stream has this many threads.
    batches_vary: bool = False  # If set, a server calls the model with any batch size up to the timed one.
    prune_method: str = "magnitude"  # This tells which pattern of zeros the weights may have.

    @property
    def own_options(self) -> dict[str, object]:
        """The keys that apply to this runtime alone and have been set, with their values."""
        values = changed_values(flatten({one.name: getattr(self, one.name) for one in fields(RuntimeKeys)}))
        return {name: values[name] for name in values if any(needs.key == "runtime" for needs in conditions_of(name))}

    @property
    def needs_calibration(self) -> bool:
        """Whether the job uses static int8, whose ranges come from calibration samples."""
        return self.precision == "int8" and self.quantization == "static"

    @property
    def reads_calibration(self) -> bool:
        """Whether calibration samples are read. Dynamic int8 can use them to choose layers that stay in float."""
        return self.needs_calibration or (self.precision == "int8" and self.int8.float_share > 0)

    def int8_key(self, calibration: Calibration) -> object:
        """Return all that the quantisation depends on, as part of a cache key."""
        return self.quantization, self.int8, calibration.key if self.reads_calibration else None


class Runtime(ABC):
    """A way to run a model. It is made without arguments, in a worker, and imports its libraries only when used."""

    # The versions of these packages are logged, and a job is not resumed once one of them has changed.
    packages: tuple[str, ...] = ()
    # This lists the opt-in keys that the runtime supports, such as `autocast`. A job that asks for another is skipped.
    options: tuple[str, ...] = ()
    # Such a runtime gets the ONNX export, which leaves out the tokens that nothing reads. Pruning allows for that.
    starts_from_onnx = False

    def describe(self) -> str:
        """Return what is installed of this runtime, for `doctor` to show. Raise if it cannot be used."""
        return "installed"

    def check(self, target: Target) -> None:
        """Raise Unsupported for a target that cannot work, whatever the model. By default only fp32 on a CPU can."""
        refuse_layout(target)
        if target.device.type != "cpu" or target.precision not in ("default", "fp32"):
            raise Unsupported(f"runtime={target.runtime} runs only in fp32, on the CPU.")

    @abstractmethod
    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        """Return the converted workload, usually `workload.replace(engine=...)`. The given one must stay untouched.

        Long work goes through the cache. The caller checks the new workload's answers against the old one's.
        """


def refuse_unheeded_options(runtime: Runtime, target: Target) -> None:
    """Skip the job if it asks for an option that the runtime would ignore, or the device lacks."""
    for option, key in JOB_KEYS.items():
        if key.is_opt_in and getattr(target, option) != key.default and option not in runtime.options:
            raise Unsupported(f"runtime={target.runtime} has no {option} for this model. Drop that.")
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
        raise Unsupported(f"{what} is built for one length, and the data have many. {how_to_fix_the_size(workload)}")


def how_to_fix_the_size(workload: Workload) -> str:
    """Return the sentence that says which key gives all of the workload's samples one size."""
    is_by_shape = workload.takes_any_image_size and not workload.source.processor
    return "Set input_shape." if is_by_shape else "Set length=N."


def describe_cuda() -> str:
    """Return CUDA's version as text. Raises Unsupported if there is no CUDA device."""
    if not torch.cuda.is_available():
        raise Unsupported("needs a CUDA device")
    return f"CUDA {torch.version.cuda}"


def refuse_layout(target: Target) -> None:
    """Skip the job if it asks for `channels_last`, which the runtime would ignore."""
    if target.channels_last:
        raise Unsupported(f"runtime={target.runtime} chooses its own layout. Drop channels_last.")
