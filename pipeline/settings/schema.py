"""What a job can be asked to do. The defaults let settings stored by an older release load."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

Runtime = Literal["eager", "compile", "cuda_graph", "sparse", "onnxruntime", "openvino", "tensorrt"]


@dataclass(frozen=True)
class MeasureSettings:
    max_seconds: float = 10.0
    threshold: float = 0.02
    min_calls: int = 0
    cold_cache: bool = False


@dataclass(frozen=True)
class DataSettings:
    eval: str | None = None
    calibration: str | None = None
    classes: str | None = None
    transform: str | None = None
    limit: int | None = None
    evaluate: str | None = None
    higher_is_better: tuple[str, ...] = ()
    lower_is_better: tuple[str, ...] = ()


@dataclass(frozen=True)
class BaselineSettings:
    model: str | None = None
    weights: str | None = None
    tolerance: float = 0.05


@dataclass(frozen=True)
class TrackingSettings:
    uri: str | None = None
    experiment: str = "inference"
    enabled: bool = True


@dataclass(frozen=True)
class AuditOptions:
    matmul_size: int | None = None
    matmul_products: int = 20
    matmul_seconds: float = 0.5


@dataclass(frozen=True)
class FinetuneOptions:
    max_seconds: float = 600.0
    max_steps: int | None = None
    pruning_steps: int = 8
    reconstruct: bool = True
    batch_size: int = 8
    learning_rate: float = 0.001
    train: str | None = None


@dataclass(frozen=True)
class PruningOptions:
    exclude: tuple[str, ...] = ()
    round_to: int = 16
    finetune: FinetuneOptions = FinetuneOptions()


STAGE_OPTIONS: dict[str, type] = {"pruning": PruningOptions, "timing_audit": AuditOptions}
STAGES = ("setup", "gpu_move", "batching", "pruning", "runtime", "timing_audit")
# Stages that decide where and how much is computed, and optimise nothing.
PLACING_STAGES = ("setup", "gpu_move", "batching")


OPTIMISING_KEYS = ("prune", "prune_method", "recovery", "runtime", "precision", "channels_last")
# Fields of Settings that the driver fills in; they are not keys of conf/.
DRIVER_KEYS = ("preset", "start_folder", "config_folder")
# These have no bearing on what is measured.
BOOKKEEPING_KEYS = (*DRIVER_KEYS, "resume", "timeout_seconds", "cache_folder")


def _built_in_stages() -> dict[str, dict[str, Any]]:
    return {name: {"_target_": f"pipeline.stages.{name}.{name}"} for name in STAGES}


@dataclass(frozen=True)
class Settings:
    """One cell of a sweep. `tracking.*` is kept apart, so that credentials never reach a worker."""

    model: str = "resnet18"
    model_args: dict[str, Any] = field(default_factory=dict)
    weights: str | None = None
    trust_checkpoint: bool = False
    input_shape: tuple[int, ...] | None = None
    inputs: str | None = None

    device: str = "auto"
    threads: int | None = None
    allocator: Literal["pinned", "system"] = "pinned"
    cudnn_benchmark: bool = False

    batch_size: int = 32
    prune: float = 0.0
    prune_method: Literal["magnitude", "global", "2of4", "channels"] = "magnitude"
    recovery: Literal["none", "batchnorm", "finetune"] = "none"
    runtime: Runtime = "eager"
    precision: Literal["default", "fp32", "tf32", "fp16", "bf16", "int8"] = "default"
    channels_last: bool = False

    data: DataSettings = DataSettings()
    baseline: BaselineSettings = BaselineSettings()

    stages: tuple[str, ...] = STAGES
    stage: dict[str, dict[str, Any]] = field(default_factory=_built_in_stages)
    measure: MeasureSettings = MeasureSettings()
    profile: bool = False
    seed: int = 0
    repeat: int = 0
    resume: bool = False
    timeout_seconds: float | None = 7200.0
    cache_folder: str = ".pipeline_cache"

    preset: str | None = None
    start_folder: str = "."
    config_folder: str | None = None

    @property
    def active_stages(self) -> tuple[str, ...]:
        """The built-in runtime stage takes part only when something is asked of it."""
        is_idle = (self.runtime, self.precision, self.channels_last) == ("eager", "default", False)
        is_built_in = self.stage.get("runtime") == _built_in_stages()["runtime"]
        return tuple(name for name in self.stages if not (name == "runtime" and is_idle and is_built_in))

    def unoptimised(self) -> "Settings":
        """With nothing asked of the pruning and runtime stages."""
        return replace(self, **{key: getattr(Settings, key) for key in OPTIMISING_KEYS})

    def of_baseline(self) -> "Settings | None":
        """The other version's settings. What `baseline` leaves out is as for this one."""
        if not (self.baseline.model or self.baseline.weights):
            return None
        weights = None if self.baseline.weights == "none" else self.baseline.weights or self.weights
        return replace(self, model=self.baseline.model or self.model, weights=weights, baseline=BaselineSettings())

    def path(self, text: str) -> Path:
        """A path from the settings, taken from the starting folder whatever the working directory is."""
        return (Path(self.start_folder) / os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path's raises on ~nobody)

    def options(self, stage: str) -> dict[str, Any]:
        return {key: value for key, value in self.stage[stage].items() if key != "_target_"}

    def plain(self) -> dict[str, Any]:
        """As JSON would hold them."""
        return msgspec.json.decode(msgspec.json.encode(asdict(self)))


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys in the dotted form that the command line uses."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
