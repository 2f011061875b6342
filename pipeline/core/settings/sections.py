"""The sections of the settings, such as `data.*`. Code below the stages takes a section, not all the settings."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from pipeline.core.settings.keys import Affects, Needs, key
from pipeline.core.settings.ranges import Count, Index, LearningRate, Seconds, Share, Tolerance

# A key with this condition has an effect only if something is pruned.
PRUNED = Needs("prune", (0.5,), any_but_default=True)
# A key with this condition has an effect only if the pruned model is refitted or fine-tuned.
RETRAINED = Needs("recovery", ("refit", "finetune"))


@dataclass(frozen=True)
class MeasureSettings:
    """`measure.*`: how long to time, and how finely."""

    max_seconds: Seconds = key(10.0, Affects.MEASURING, "The time that one job may take for warm-up and rounds.")
    threshold: Tolerance = key(0.02, Affects.MEASURING, "The smallest difference in speed that matters.")
    min_calls: Index = key(
        0, Affects.MEASURING, "Time at least this many calls, even past the budget. For a server it counts requests."
    )
    cold_cache: bool = key(False, Affects.PROCESS, "Flush the GPU's L2 cache before each call, outside its time.")


@dataclass(frozen=True)
class DataSettings:
    """`data.*`: the samples for evaluation and calibration, and how they are scored."""

    eval: str | None = key(
        None,
        Affects.DATA,
        "The samples that accuracy is measured on: a folder, a table, a text file or `file.py:callable`.",
        quoting="path",
    )
    calibration: str | None = key(
        None, Affects.DATA, "Unlabelled samples in the same forms, for recovery and int8.", quoting="path"
    )
    text_column: str | tuple[str, ...] | None = key(
        None, Affects.DATA, "A table's column of texts, or a list of two for pairs. `null` finds it by its usual name."
    )
    label_column: str | None = key(None, Affects.DATA, "A table's column of labels. `null` finds it by its usual name.")
    unlabelled: int | str | None = key(
        None, Affects.DATA, "A label that marks a row of `data.eval` as having none, such as `-1`."
    )
    encoding: str | None = key(
        None, Affects.DATA, "The encoding of a text file that is not Unicode, such as `cp1251`. `null` detects it."
    )
    holdout: Index = key(
        0,
        Affects.DATA,
        "How many samples of `data.calibration` are kept from every fit, to compare with the original on. "
        "They stand in for a missing `data.eval`.",
    )
    classes: str | None = key(None, Affects.DATA, "A file that names the model's outputs.", quoting="path")
    transform: str | None = key(
        None,
        Affects.DATA,
        "How images are preprocessed: `imagenet` or `file.py:callable`. `null` is the weights' own preprocessing.",
        quoting="path",
    )
    limit: Count | None = key(None, Affects.DATA, "Use a seeded choice of this many samples from each dataset.")
    evaluate: str | None = key(None, Affects.DATA, "Your own evaluation, as `file.py:callable`.", quoting="path")
    higher_is_better: tuple[str, ...] = key(
        (), Affects.DATA, "The names that `data.evaluate` returns for which a rise is no loss."
    )
    lower_is_better: tuple[str, ...] = key(
        (), Affects.DATA, "The names that `data.evaluate` returns for which a fall is no loss."
    )


@dataclass(frozen=True)
class Int8Settings:
    """`int8.*`: ways to mend an int8 model that loses too much."""

    ranges: Literal["extremes", "mean"] = key(
        "extremes",
        Affects.CONVERSION,
        "How static int8 takes its ranges from the calibration samples.",
        needs=Needs("quantization", ("static",)),
        stage="runtime",
    )
    float_share: Share = key(
        0.0,
        Affects.CONVERSION,
        "The share of the layers that stay in float. The most sensitive ones do.",
        needs=Needs("precision", ("int8",)),
        stage="runtime",
    )


@dataclass(frozen=True)
class BaselineSettings:
    """`baseline.*`: another version of the model, for the gate."""

    model: str | None = key(
        None, Affects.DATA, "Another version of the model, which is timed in the same rounds.", quoting="path"
    )
    weights: str | None = key(
        None, Affects.DATA, "Its weights. `null` means the same as `weights`, and `none` its own.", quoting="path"
    )
    tolerance: Tolerance = key(0.05, Affects.DATA, "The slow-down against the baseline that the gate allows.")


@dataclass(frozen=True)
class TrackingSettings:
    """`tracking.*`: the MLflow store."""

    uri: str | None = key(
        None,
        Affects.NOTHING,
        "The MLflow store. `null` is `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the folder that you run in.",
        quoting="text",
    )
    experiment: str = key("inference", Affects.NOTHING, "The name of MLflow's experiment.", quoting="text")
    enabled: bool = key(True, Affects.NOTHING, "With `false`, results go to disk only, for a later `sync`.")


@dataclass(frozen=True)
class AuditOptions:
    """`stage.timing_audit.*`: the matrix products on which the audit compares the clocks."""

    matmul_size: Count | None = key(
        None, Affects.MEASURING, "The side of the audit's matrices. `null` is 4096 on a GPU, and fitted on a CPU."
    )
    matmul_products: Count = key(20, Affects.MEASURING, "How many matrix products each clock times.")
    matmul_seconds: Seconds = key(0.5, Affects.MEASURING, "How long those products should take together, on a CPU.")


def _retraining_key(default: Any, help: str, **more: Any) -> Any:
    """Return the field of a key that has an effect only if the pruned model is refitted or fine-tuned."""
    return key(default, Affects.PRUNING, help, needs=RETRAINED, **more)


@dataclass(frozen=True)
class FinetuneOptions:
    """`stage.pruning.finetune.*`: how a pruned model is refitted or fine-tuned."""

    max_seconds: Seconds = _retraining_key(600.0, "The time for the whole recovery. `refit` uses a part of it.")
    max_steps: Count | None = _retraining_key(
        None, "The most training steps. With time to spare, this makes the result repeatable."
    )
    pruning_steps: Count = _retraining_key(8, "In how many steps the weights are removed.")
    reconstruct: bool = _retraining_key(True, "Refit each layer by least squares after each of those steps.")
    batch_size: Count = _retraining_key(8, "The samples in one training step.")
    learning_rate: LearningRate = _retraining_key(
        0.001, "As a share of each filter's typical weight. `feedforward` and `layers` use a quarter of it."
    )
    train: str | None = _retraining_key(None, "Your own training, as `file.py:callable`.", quoting="path")


@dataclass(frozen=True)
class PruningOptions:
    """`stage.pruning.*`: which layers are pruned, and how."""

    exclude: tuple[str, ...] = key(
        (), Affects.PRUNING, "Layers to leave alone, by name or pattern: `[conv1,'layer4.*']`.", needs=PRUNED
    )
    round_to: Count = key(
        16, Affects.PRUNING, "`channels` and `feedforward` leave a multiple of this many in each layer.", needs=PRUNED
    )
    timed_in: str | None = key(
        None,
        Affects.PRUNING,
        "The engine in which `feedforward` and `layers` time each part, as `RUNTIME/PRECISION/QUANTIZATION` or its "
        "start. `null` weighs parts by their arithmetic.",
        needs=PRUNED,
    )
    finetune: FinetuneOptions = FinetuneOptions()


def names_code(text: str) -> bool:
    """Return whether a data setting has the form `file.py:callable` or `package.module:callable`."""
    return re.fullmatch(r"(.+\.py|[\w.]+):[A-Za-z_][\w.]*", text) is not None
