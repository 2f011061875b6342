"""Which values, and which combinations of values, make sense. Nothing here needs torch."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pipeline.core import entry_points
from pipeline.core.errors import UserError, did_you_mean
from pipeline.core.settings.keys import Needs
from pipeline.core.settings.schema import JOB_KEYS, Settings, flatten
from pipeline.core.settings.sections import RETRAINED, names_code
from pipeline.core.settings.values import changed_values, conditions_of, is_idle, values_in_effect, written

# Stage names become parts of MLflow keys, beside these other prefixes.
_STAGE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_RESERVED_STAGE_NAMES = ("baseline", "reference", "eval", "layer", "hardware", "version", "mlflow")


def check(settings: Settings) -> None:
    """Raise UserError for values that contradict each other, name nothing, or would be ignored."""
    for name in entry_points.GROUPS:
        if getattr(settings, name) != JOB_KEYS[name].default:
            entry_points.find(name, getattr(settings, name))
    _check_pruning(settings)
    _check_model(settings)
    _check_device(settings)
    _check_stages(settings)
    _check_data(settings)
    settings.scenario_type.check(settings, settings.measure, settings.timeout_seconds)
    _check_each_key_has_its_stage(settings)


def check_each_key_has_an_effect(jobs: Sequence[Settings]) -> None:
    """Raise UserError for a key that is set, and has an effect on none of a sweep's jobs.

    One job may carry a key for the sake of the others, as the unpruned job of a sweep carries their method.
    """
    all_values = [flatten(settings.plain()) for settings in jobs]
    for name, key in JOB_KEYS.items():
        if key.needs is None or key.is_stage_option:
            continue
        set_values = [values[name] for values in all_values if values[name] != key.default]
        if set_values and all(is_idle(name, values) for values in all_values):
            needed = " ".join(map(_condition_words, conditions_of(name)))
            raise UserError(f"{name}={written(set_values[0])} does nothing without {needed}. Add that, or drop {name}.")


def check_paths(settings: Settings) -> None:
    """Raise UserError for a data path that does not exist."""
    data = settings.data
    for key, text in (("data.eval", data.eval), ("data.calibration", data.calibration), ("data.classes", data.classes)):
        if not text:
            continue
        is_path = key == "data.classes" or not names_code(text)
        if is_path and not settings.path(text).exists():
            raise UserError(f"{key}={text}: there is no {settings.path(text)}. Paths start from the folder you run in.")


def timed_settings(settings: Settings, timed_in: str) -> Settings:
    """Return unoptimised settings with the runtime, precision and quantization that `timed_in` names, in that order."""
    words = timed_in.split("/")
    named: dict[str, Any] = dict(zip(("runtime", "precision", "quantization"), words, strict=False))
    is_known = all(value in JOB_KEYS[name].choices for name, value in named.items() if name != "runtime")
    if len(words) > len(named) or not is_known:
        raise UserError(f"stage.pruning.timed_in={timed_in} names no engine. Write it like onnxruntime/int8/dynamic.")
    entry_points.find("runtime", words[0])
    return replace(settings.unoptimised(), **named)


def _condition_words(needs: Needs) -> str:
    """Return the condition as a message words it, such as `precision=fp16 or bf16`."""
    if needs.any_but_default:
        return f"{needs.key}, such as {needs.key}={written(needs.values[0])}"
    return f"{needs.key}={' or '.join(map(written, needs.values))}"


def _check_each_key_has_its_stage(settings: Settings) -> None:
    """Raise UserError for a key that is set, although the stage that acts on it is not in `stages`."""
    for name, value in changed_values(values_in_effect(settings.plain())).items():
        key = JOB_KEYS.get(name)
        if key and key.stage and key.stage not in settings.stages and value != key.value_without_stage:
            raise UserError(f"{name}={written(value)} needs the {key.stage} stage. Add it to stages, or drop {name}.")


def _check_pruning(settings: Settings) -> None:
    """Raise UserError for keys of pruning and recovery that do not fit together."""
    if settings.prune_method == "2of4" and settings.prune not in (0, 0.5):
        raise UserError(f"prune_method=2of4 removes two weights in four, not {settings.prune:g}. Use prune=0.5.")
    if settings.prune and settings.recovery != "none" and not settings.data.calibration:
        raise UserError(f"recovery={settings.recovery} needs samples. Set data.calibration; it needs no labels.")
    options = settings.stage.get("pruning", {})
    if isinstance(options.get("timed_in"), str):
        timed_settings(settings, options["timed_in"])
        times_parts = entry_points.structures_in(settings.prune_method) and settings.recovery in RETRAINED.values
        if settings.prune and not times_parts:
            raise UserError(
                "stage.pruning.timed_in is for prune_method=feedforward, heads or layers, "
                "with recovery=refit or finetune. Drop it."
            )
    if settings.recovery == "finetune" and isinstance(options.get("finetune"), dict):
        seconds = options["finetune"].get("max_seconds")
        if isinstance(seconds, int | float) and seconds >= (settings.timeout_seconds or math.inf):
            raise UserError("Fine-tuning would outlast the job's time-out. Raise timeout_seconds, or set it to null.")


def _check_model(settings: Settings) -> None:
    """Raise UserError for an input shape that cannot be used, or for a tolerance without a baseline."""
    if settings.baseline.tolerance != Settings.baseline.tolerance and not settings.of_baseline():
        raise UserError("baseline.tolerance needs a version to compare with. Set baseline.model or baseline.weights.")
    if settings.input_shape and settings.model.startswith("hf/") and ".py:" not in settings.model:
        raise UserError(
            f"{settings.model} has its own tokenizer or processor. Drop input_shape; length fixes a length."
        )
    if settings.input_shape is not None and min(settings.input_shape, default=0) < 1:
        raise UserError("input_shape must list one sample's sizes, each above 0: 'input_shape=[3,224,224]'.")


def _check_device(settings: Settings) -> None:
    """Raise UserError if `device` does not have the form of a PyTorch device."""
    if settings.device.lower().startswith("gpu") or not re.fullmatch(r"[a-z_]+(:\d+)?", settings.device):
        raise UserError(f"device={settings.device} is not a device. Use auto, cpu, cuda or cuda:N.")


def _check_stages(settings: Settings) -> None:
    """Raise UserError for a stage that is unknown, badly named, listed twice or in the wrong place."""
    stages = settings.stages
    if stages[:1] != ("setup",):
        raise UserError("stages must begin with setup, which builds the model: 'stages=[setup,...]'.")
    for name in stages:
        if stages.count(name) > 1:
            raise UserError(f"stages lists {name} twice. List it once, or configure it under a second name.")
        if not _STAGE_NAME.fullmatch(name) or name in _RESERVED_STAGE_NAMES:
            raise UserError(
                f"A stage cannot be called {name!r}. Use letters, digits, _ and -, "
                f"and none of {', '.join(_RESERVED_STAGE_NAMES)}."
            )
        if not isinstance(settings.stage.get(name, {}).get("_target_"), str):
            own = f" For your own, put stage/{name}.yaml with a _target_ in a folder and pass it as --config-dir."
            hint = did_you_mean(name, set(settings.stage) - {name}) or own
            raise UserError(f"There is no stage {name}.{hint}")
    if "runtime" in settings.active_stages:
        later = [name for name in stages[stages.index("runtime") :] if name in ("gpu_move", "batching", "pruning")]
        if later:
            raise UserError(f"An engine is built for one model, device and batch. Put {later[0]} before runtime.")


def _check_data(settings: Settings) -> None:
    """Raise UserError for keys about the data that contradict each other, or that need a key which is not set."""
    data = settings.data
    if settings.inputs and settings.input_shape:
        raise UserError("inputs and input_shape both say what goes into the model. Give one of them.")
    if (data.higher_is_better or data.lower_is_better) and not data.evaluate:
        raise UserError(
            "data.higher_is_better and data.lower_is_better name what data.evaluate returns. Set that, or drop them."
        )
    if both := set(data.higher_is_better) & set(data.lower_is_better):
        raise UserError(f"{both.pop()} is in both data.higher_is_better and data.lower_is_better. Keep it in one.")
    reads_eval = data.eval and not data.evaluate
    if data.classes and not reads_eval:
        raise UserError("data.classes names the classes of data.eval. Set that, without data.evaluate, or drop it.")
    if data.holdout and not data.calibration:
        raise UserError("data.holdout keeps samples of data.calibration back. Set that, or drop it.")
    if data.label_column and not reads_eval:
        raise UserError("data.label_column is a column of data.eval. Set that, without data.evaluate, or drop it.")
    if isinstance(data.text_column, tuple) and len(data.text_column) not in (1, 2):
        raise UserError("data.text_column takes one column, or two for pairs: 'data.text_column=[premise,hypothesis]'.")
    if data.unlabelled is not None and not reads_eval:
        raise UserError("data.unlabelled is a label of data.eval. Set that, without data.evaluate, or drop it.")
    try:
        "a".encode(data.encoding or "utf-8")
    except LookupError:
        raise UserError(
            f"data.encoding={data.encoding} is no encoding. Give one such as cp1251 or shift_jis."
        ) from None
    for key in ("transform", "limit", "text_column", "encoding"):
        if getattr(data, key) and not (data.eval or data.calibration):
            raise UserError(
                f"data.{key} applies to the samples of data.eval and data.calibration. Set one, or drop it."
            )
