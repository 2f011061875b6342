"""What a job can be asked to do. The defaults let settings stored by an older release load."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from pipeline.project import Project
from pipeline.settings.ranges import BatchSize, Index, Length, Milliseconds, Seconds, Share, Streams, Threads
from pipeline.settings.sections import (
    AuditOptions,
    BaselineSettings,
    DataSettings,
    InputSettings,
    Int8Settings,
    MeasureSettings,
    ModelSettings,
    PruningOptions,
)

STAGE_OPTIONS: dict[str, type] = {"pruning": PruningOptions, "timing_audit": AuditOptions}
STAGES = ("setup", "gpu_move", "batching", "pruning", "runtime", "timing_audit")
# Stages that decide where and how much is computed, and optimise nothing.
PLACING_STAGES = ("setup", "gpu_move", "batching")


# With all of these at their defaults, the runtime stage has nothing to do.
RUNTIME_KEYS = ("runtime", "precision", "channels_last", "cuda_graph", "streams")
OPTIMISING_KEYS = (
    "prune",
    "prune_method",
    "recovery",
    "quantization",
    "int8",
    "autocast",
    "compile_mode",
    *RUNTIME_KEYS,
)
HALF_PRECISIONS = ("fp16", "bf16")
# These say how requests arrive, and change nothing of what would ship.
LOAD_KEYS = ("scenario", "rate", "latency_limit_ms")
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
    weights_key: str | None = None
    trust_checkpoint: bool = False
    input_shape: tuple[int, ...] | None = None
    inputs: str | None = None
    task: Literal["auto", "classification", "embedding", "transcription"] = "auto"
    length: Length | None = None

    device: str = "auto"
    threads: Threads | None = None
    allocator: Literal["pinned", "system"] = "pinned"
    cudnn_benchmark: bool = False

    batch_size: BatchSize = 32
    prune: Share = 0.0
    prune_method: str = "magnitude"  # this and `runtime` name entry points
    recovery: Literal["none", "batchnorm", "refit", "finetune"] = "none"
    runtime: str = "eager"
    precision: Literal["default", "fp32", "tf32", "fp16", "bf16", "int8"] = "default"
    quantization: Literal["static", "dynamic"] = "static"
    int8: Int8Settings = Int8Settings()
    autocast: bool = False
    channels_last: bool = False
    compile_mode: Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"] = "default"
    cuda_graph: bool = False
    streams: Streams = 1

    scenario: Literal["rounds", "server"] = "rounds"
    rate: float | Literal["max"] | None = None
    latency_limit_ms: Milliseconds | None = None

    data: DataSettings = DataSettings()
    baseline: BaselineSettings = BaselineSettings()

    stages: tuple[str, ...] = STAGES
    stage: dict[str, dict[str, Any]] = field(default_factory=_built_in_stages)
    measure: MeasureSettings = MeasureSettings()
    screening: bool = False
    profile: bool = False
    seed: Index = 0
    repeat: Index = 0
    resume: bool = False
    timeout_seconds: Seconds | None = 7200.0
    cache_folder: str = ".pipeline_cache"

    preset: str | None = None
    start_folder: str = "."
    config_folder: str | None = None

    @property
    def active_stages(self) -> tuple[str, ...]:
        """The built-in runtime stage takes part only when something is asked of it."""
        is_idle = all(getattr(self, key) == getattr(Settings, key) for key in RUNTIME_KEYS)
        is_built_in = self.stage.get("runtime") == _built_in_stages()["runtime"]
        return tuple(name for name in self.stages if not (name == "runtime" and is_idle and is_built_in))

    @property
    def project(self) -> Project:
        """The folders that the job works from."""
        return Project(self.start_folder, self.config_folder, self.cache_folder)

    @property
    def model_settings(self) -> ModelSettings:
        """What building the model depends on."""
        return ModelSettings(
            self.model,
            self.model_args,
            self.weights,
            self.trust_checkpoint,
            self.seed,
            self.weights_key,
            self.task,
            bool(self.inputs),
        )

    @property
    def input_settings(self) -> InputSettings:
        """What the timed inputs depend on."""
        return InputSettings(self.inputs, self.input_shape, self.length, self.data)

    def unoptimised(self) -> "Settings":
        """With nothing asked of the pruning and runtime stages."""
        return replace(self, **{key: getattr(Settings, key) for key in OPTIMISING_KEYS})

    def of_baseline(self) -> "Settings | None":
        """The other version's settings. What `baseline` leaves out is as for this one."""
        if not (self.baseline.model or self.baseline.weights):
            return None
        weights = None if self.baseline.weights == "none" else self.baseline.weights or self.weights
        return replace(
            self,
            model=self.baseline.model or self.model,
            weights=weights,
            weights_key=self.weights_key if weights else None,
            baseline=BaselineSettings(),
        )

    def path(self, text: str) -> Path:
        """A path from the settings, taken from the starting folder whatever the working directory is."""
        return self.project.path(text)

    def options(self, stage: str) -> dict[str, Any]:
        """What is configured under `stage.NAME`, without its `_target_`."""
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
