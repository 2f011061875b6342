"""`data.evaluate`: the user's own measure of quality, for tasks other than classifying images."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pipeline import progress
from pipeline.cache import cached
from pipeline.errors import UserError
from pipeline.measure.predictions import identity, predict
from pipeline.models.code import load_callable
from pipeline.result import Measurement
from pipeline.settings import Settings
from pipeline.workload import Workload


def load_evaluator(settings: Settings) -> Callable[[Callable[..., Any]], Any]:
    assert settings.data.evaluate
    function, folder = load_callable("data.evaluate", settings.data.evaluate, settings)
    extra = [settings.path(settings.data.eval)] if settings.data.eval else []
    try:
        inspect.signature(function).bind(None, *extra)
    except TypeError:
        raise UserError(
            f"data.evaluate={settings.data.evaluate} must take (predict), or (predict, path) when data.eval is set."
        ) from None
    return folder.wrap(lambda predict: function(predict, *extra))


def evaluate_own(final: Workload, reference: Workload, settings: Settings, sweep: str) -> Measurement:
    figures: dict[str, float] = {}
    for prefix, workload in (("eval.", final), ("reference.eval.", reference)):
        # Nothing tells which files the callable reads, so its answers are kept for this sweep only.
        key = (sweep, identity(workload), settings.data, settings.seed, settings.input_shape, settings.inputs)
        entry = cached(settings, "evaluations", key, partial(_evaluate, workload, settings))
        figures |= {prefix + name: value for name, value in json.loads((entry / "scores.json").read_text()).items()}
    return Measurement(figures=figures)


def _evaluate(workload: Workload, settings: Settings, entry: Path) -> None:
    progress.report("evaluating")
    scores = load_evaluator(settings)(partial(predict, workload))
    try:
        named = {str(k): float(v) for k, v in (scores if isinstance(scores, Mapping) else {"score": scores}).items()}
    except (TypeError, ValueError):
        raise UserError(f"data.evaluate={settings.data.evaluate} must return a number, or a dict of numbers.") from None
    (entry / "scores.json").write_text(json.dumps(named))
