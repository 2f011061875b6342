"""`data.evaluate`: the user's own measure of quality, for tasks other than classifying images."""

import inspect
import json
import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline import progress
from pipeline.cache import cached
from pipeline.errors import UserError, did_you_mean
from pipeline.models.code import load_callable
from pipeline.quality.predictions import identity, predict
from pipeline.results.result import Measurement
from pipeline.settings import Settings
from pipeline.stats.proportions import paired_change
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
    """A metric is a number, or a score for each sample. Those give their mean, and an interval on its change."""
    before, after = (_scores(workload, settings, sweep) for workload in (reference, final))
    for key in ("higher_is_better", "lower_is_better"):
        for name in set(getattr(settings.data, key)) - set(before):
            hint = did_you_mean(name, before) or f" It returns {', '.join(before)}."
            raise UserError(f"data.{key} has {name}, which data.evaluate does not return.{hint}")
    figures = {f"eval.{name}": float(scores.mean()) for name, scores in after.items()}
    for name, scores in before.items():
        figures[f"reference.eval.{name}"] = float(scores.mean())
        is_paired = name in after and scores.shape == after[name].shape and scores.size > 1
        if is_paired and np.isfinite([scores, after[name]]).all() and not final.does_same_work_as(reference):
            change = paired_change(scores, after[name])
            ends = {"change": change.estimate, "change_low": change.low, "change_high": change.high}
            figures |= {f"eval_{end}.{name}": value for end, value in (ends | {"samples": scores.size}).items()}
    return Measurement(figures=figures)


def _scores(workload: Workload, settings: Settings, sweep: str) -> dict[str, np.ndarray]:
    # Nothing tells which files the callable reads, so its answers are kept for this sweep only.
    key = (sweep, identity(workload), settings.data, settings.seed, settings.input_shape, settings.inputs)
    entry = cached(settings, "evaluations", key, partial(_evaluate, workload, settings))
    return {name: np.array(scores) for name, scores in json.loads((entry / "scores.json").read_text()).items()}


def _evaluate(workload: Workload, settings: Settings, entry: Path) -> None:
    progress.report("evaluating")
    evaluator = load_evaluator(settings)
    # An evaluation that draws its samples at random must draw the same ones for both models.
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(settings.seed)
    returned = evaluator(partial(predict, workload))
    named = returned if isinstance(returned, Mapping) else {"score": returned}
    scores = {str(name): _as_scores(value, settings) for name, value in named.items()}
    (entry / "scores.json").write_text(json.dumps(scores))


def _as_scores(value: Any, settings: Settings) -> list[float]:
    with suppress(TypeError, ValueError, RuntimeError):
        scores = torch.as_tensor(value, dtype=torch.float64, device="cpu").squeeze()
        if scores.ndim <= 1 and scores.numel():
            return scores.reshape(-1).tolist()
    raise UserError(
        f"data.evaluate={settings.data.evaluate} must return a number, a list with one score for each sample, "
        "or a dict of those."
    )
