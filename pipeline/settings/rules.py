"""Which values, and which combinations of values, make sense. Nothing here needs torch."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args, get_type_hints

from pipeline import entry_points
from pipeline.errors import UserError, did_you_mean
from pipeline.settings.schema import HALF_PRECISIONS, LOAD_KEYS, RUNTIME_KEYS, Settings
from pipeline.settings.sections import LEAST_REQUESTS, names_code

# Stage names become parts of MLflow keys, beside these other prefixes.
_STAGE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_RESERVED_STAGE_NAMES = ("baseline", "reference", "eval", "layer", "hardware", "version", "mlflow")
HIGHEST_RATE = 10**9
STRUCTURE_METHODS = ("feedforward+layers", "feedforward", "layers")


def check(settings: Settings) -> None:
    """Raise UserError for values that contradict each other, name nothing, or would be ignored."""
    for key in entry_points.GROUPS:
        entry_points.find(key, getattr(settings, key))
    _check_prune(settings)
    _check_model(settings)
    _check_device(settings)
    _check_stages(settings)
    _check_data(settings)
    _check_load(settings)
    _check_nothing_is_ignored(settings)


def _check_prune(settings: Settings) -> None:
    if settings.prune_method == "2of4" and settings.prune not in (0, 0.5):
        raise UserError(f"prune_method=2of4 removes two weights in four, not {settings.prune:g}. Use prune=0.5.")
    if settings.prune and settings.recovery != "none" and not settings.data.calibration:
        raise UserError(f"recovery={settings.recovery} needs samples. Set data.calibration; it needs no labels.")
    if isinstance(timed_in := settings.stage.get("pruning", {}).get("timed_in"), str):
        timed_settings(settings, timed_in)
        if settings.prune and (
            settings.prune_method not in STRUCTURE_METHODS or settings.recovery not in ("refit", "finetune")
        ):
            raise UserError(
                "stage.pruning.timed_in is for prune_method=feedforward or layers, "
                "with recovery=refit or finetune. Drop it."
            )
    finetune = settings.stage.get("pruning", {}).get("finetune")
    seconds = finetune.get("max_seconds") if settings.recovery == "finetune" and isinstance(finetune, dict) else None
    if isinstance(seconds, int | float) and seconds >= (settings.timeout_seconds or math.inf):
        raise UserError("Fine-tuning would outlast the job's time-out. Raise timeout_seconds, or set it to null.")


def timed_settings(settings: Settings, timed_in: str) -> Settings:
    """With the runtime, precision and quantization that `stage.pruning.timed_in` names, in that order."""
    words, hints = timed_in.split("/"), get_type_hints(Settings)
    named: dict[str, Any] = dict(zip(("runtime", "precision", "quantization"), words, strict=False))
    if len(words) > len(named) or any(named[key] not in get_args(hints[key]) for key in list(named)[1:]):
        raise UserError(f"stage.pruning.timed_in={timed_in} names no engine. Write it like onnxruntime/int8/dynamic.")
    entry_points.find("runtime", words[0])
    return replace(settings.unoptimised(), **named)


def _check_model(settings: Settings) -> None:
    if settings.baseline.tolerance != Settings.baseline.tolerance and not settings.of_baseline():
        raise UserError("baseline.tolerance needs a version to compare with. Set baseline.model or baseline.weights.")
    if settings.input_shape and settings.model.startswith("hf/") and ".py:" not in settings.model:
        raise UserError(
            f"{settings.model} has its own tokenizer or processor. Drop input_shape; length fixes a length."
        )
    if settings.input_shape is not None and min(settings.input_shape, default=0) < 1:
        raise UserError("input_shape must list one sample's sizes, each above 0: 'input_shape=[3,224,224]'.")


def _check_device(settings: Settings) -> None:
    if settings.device.lower().startswith("gpu") or not re.fullmatch(r"[a-z_]+(:\d+)?", settings.device):
        raise UserError(f"device={settings.device} is not a device. Use auto, cpu, cuda or cuda:N.")


def _check_stages(settings: Settings) -> None:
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
            raise UserError(f"There is no stage {name}.{did_you_mean(name, set(settings.stage) - {name}) or own}")
    if "runtime" in settings.active_stages:
        later = [name for name in stages[stages.index("runtime") :] if name in ("gpu_move", "batching", "pruning")]
        if later:
            raise UserError(f"An engine is built for one model, device and batch. Put {later[0]} before runtime.")


def _check_data(settings: Settings) -> None:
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
    if settings.precision == "int8" and settings.int8.float_share and not data.calibration:
        raise UserError("int8.float_share needs samples to find the sensitive layers. Set data.calibration.")
    if data.label_column and not reads_eval:
        raise UserError("data.label_column is a column of data.eval. Set that, without data.evaluate, or drop it.")
    if isinstance(data.text_column, tuple) and len(data.text_column) not in (1, 2):
        raise UserError("data.text_column takes one column, or two for pairs: 'data.text_column=[premise,hypothesis]'.")
    for key in ("transform", "limit", "text_column"):
        if getattr(data, key) and not (reads_eval or data.calibration):
            raise UserError(
                f"data.{key} applies to the samples of data.eval and data.calibration. Set one, or drop it."
            )


def _check_load(settings: Settings) -> None:
    rate, timeout = settings.rate, settings.timeout_seconds
    if settings.scenario != "server":
        return
    if rate is None:
        raise UserError("scenario=server needs a rate: requests per second, such as rate=50, or rate=max.")
    if rate == "max":
        if settings.latency_limit_ms is None:
            raise UserError("rate=max is the highest rate that holds a limit. Give one, such as latency_limit_ms=100.")
    elif not 0 < rate <= HIGHEST_RATE:
        raise UserError(f"rate={rate:g} must be above 0, up to the limit of {HIGHEST_RATE:,}. Try rate=50.")
    elif timeout and (seconds := max(LEAST_REQUESTS, settings.measure.min_calls) / rate) > 0.9 * timeout:
        raise UserError(
            f"At rate={rate:g}, the {seconds * rate:,.0f} requests of a valid run take about {seconds:,.0f} s, "
            f"and the job is stopped after {timeout:g} s. Raise the rate or timeout_seconds, or use rate=max."
        )
    if settings.measure.cold_cache:
        raise UserError("measure.cold_cache is for single calls, and a server's caches are as they come. Drop it.")


def check_grid(cells: Sequence[Settings]) -> None:
    """A sweep's unpruned cell may carry the others' method, but a method for no cell at all is a slip."""
    if not any(cell.prune for cell in cells):
        for key in ("prune_method", "recovery"):
            if (value := getattr(cells[-1], key)) != getattr(Settings, key):
                raise UserError(f"{key}={value} does nothing while prune=0. Add prune=0.5, or drop {key}.")
    if not any(cell.scenario == "server" for cell in cells):
        for key in LOAD_KEYS[1:]:
            if any(getattr(cell, key) is not None for cell in cells):
                raise UserError(f"{key} does nothing without scenario=server. Add that, or drop {key}.")
    if cells[-1].quantization == "dynamic" and not any(cell.precision == "int8" for cell in cells):
        raise UserError("quantization=dynamic does nothing without precision=int8. Add that, or drop quantization.")
    if any(cell.autocast for cell in cells) and not any(cell.precision in HALF_PRECISIONS for cell in cells):
        raise UserError("autocast does nothing without precision=fp16 or bf16. Add one of those, or drop autocast.")
    if any(cell.compile_mode != "default" for cell in cells) and not any(cell.runtime == "compile" for cell in cells):
        raise UserError("compile_mode does nothing without runtime=compile. Add that, or drop compile_mode.")
    int8 = [cell for cell in cells if cell.precision == "int8"]
    if cells[-1].int8.float_share and not int8:
        raise UserError("int8.float_share does nothing without precision=int8. Add that, or drop it.")
    if cells[-1].int8.ranges == "mean" and not any(cell.quantization == "static" for cell in int8):
        raise UserError("int8.ranges does nothing without precision=int8 quantization=static. Add those, or drop it.")


def check_paths(settings: Settings) -> None:
    """Raise UserError for a data path that does not exist."""
    data = settings.data
    for key, text in (("data.eval", data.eval), ("data.calibration", data.calibration), ("data.classes", data.classes)):
        if text and not settings.path(text).exists() and (key == "data.classes" or not names_code(text)):
            raise UserError(f"{key}={text}: there is no {settings.path(text)}. Paths start from the folder you run in.")


def _check_nothing_is_ignored(settings: Settings) -> None:
    asked = {
        "gpu_move": {"device": settings.device not in ("auto", "cpu")},
        "batching": {"batch_size": settings.batch_size not in (1, Settings.batch_size)},
        "pruning": {"prune": settings.prune > 0},
        "runtime": {key: getattr(settings, key) != getattr(Settings, key) for key in RUNTIME_KEYS},
    }
    for stage, keys in asked.items():
        for key, is_set in keys.items():
            if is_set and stage not in settings.stages:
                raise UserError(
                    f"{key}={getattr(settings, key)} needs the {stage} stage. Add it to stages, or drop {key}."
                )
