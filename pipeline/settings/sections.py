"""The parts of the settings. Code below the stages takes these, so that its signature says what it depends on."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from pipeline.settings.ranges import Count, Index, LearningRate, Seconds, Share, Tolerance

# With fewer requests, LoadGen cannot be 99% sure of a 99th percentile, even if none of them was late.
LEAST_REQUESTS = 459


@dataclass(frozen=True)
class ModelSettings:
    """The keys that decide which model is built."""

    model: str
    model_args: dict[str, Any] = field(default_factory=dict)
    weights: str | None = None
    trust_checkpoint: bool = False
    seed: int = 0
    weights_key: str | None = None
    task: str = "auto"
    has_own_inputs: bool = False  # from `inputs`, so that it needs no tokenizer or processor


@dataclass(frozen=True)
class MeasureSettings:
    """`measure.*`: how long to time, and how finely."""

    max_seconds: Seconds = 10.0
    threshold: Tolerance = 0.02
    min_calls: Index = 0
    cold_cache: bool = False


@dataclass(frozen=True)
class DataSettings:
    """`data.*`: the samples for evaluation and calibration, and how they are scored."""

    eval: str | None = None
    calibration: str | None = None
    classes: str | None = None
    transform: str | None = None
    limit: Count | None = None
    evaluate: str | None = None
    higher_is_better: tuple[str, ...] = ()
    lower_is_better: tuple[str, ...] = ()
    text_column: str | tuple[str, ...] | None = None
    label_column: str | None = None
    holdout: Index = 0


@dataclass(frozen=True)
class InputSettings:
    """The keys that decide what a model is timed on."""

    inputs: str | None
    input_shape: tuple[int, ...] | None
    length: int | None
    data: DataSettings


@dataclass(frozen=True)
class Int8Settings:
    """`int8.*`: ways to mend an int8 model that loses too much."""

    ranges: Literal["extremes", "mean"] = "extremes"
    float_share: Share = 0.0


@dataclass(frozen=True)
class BaselineSettings:
    """`baseline.*`: another version of the model, for the gate."""

    model: str | None = None
    weights: str | None = None
    tolerance: Tolerance = 0.05


@dataclass(frozen=True)
class TrackingSettings:
    """`tracking.*`: the MLflow store."""

    uri: str | None = None
    experiment: str = "inference"
    enabled: bool = True


@dataclass(frozen=True)
class AuditOptions:
    """`stage.timing_audit.*`."""

    matmul_size: Count | None = None
    matmul_products: Count = 20
    matmul_seconds: Seconds = 0.5


@dataclass(frozen=True)
class FinetuneOptions:
    """`stage.pruning.finetune.*`."""

    max_seconds: Seconds = 600.0
    max_steps: Count | None = None
    pruning_steps: Count = 8
    reconstruct: bool = True
    batch_size: Count = 8
    learning_rate: LearningRate = 0.001
    train: str | None = None


@dataclass(frozen=True)
class PruningOptions:
    """`stage.pruning.*`."""

    exclude: tuple[str, ...] = ()
    round_to: Count = 16
    finetune: FinetuneOptions = FinetuneOptions()
    # Stored runs find their cache entries by the repr of the others.
    timed_in: str | None = field(default=None, repr=False)


def names_code(text: str) -> bool:
    """Whether a data setting has the form `file.py:callable` or `package.module:callable`."""
    return re.fullmatch(r"(.+\.py|[\w.]+):[A-Za-z_][\w.]*", text) is not None
