"""`data.evaluate`: the user's own measure of quality, for tasks other than classifying images."""

import inspect
import json
import random
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline import progress
from pipeline.errors import UserError, did_you_mean
from pipeline.models.code import load_callable
from pipeline.project import Project
from pipeline.quality.predictions import Predictor, identity
from pipeline.quality.task import Scores, Task
from pipeline.results.metrics import OWN, Metric, metric_named
from pipeline.settings.sections import DataSettings
from pipeline.workload import Workload


class OwnEvaluation(Task):
    """Calls the user's function with a `predict`. Making it checks that function's signature.

    Nothing tells which files the function reads, so its scores are kept only for jobs with the same `scope`.
    """

    def __init__(self, data: DataSettings, seed: int, project: Project, scope: object) -> None:
        assert data.evaluate
        self._data, self._seed, self._cache, self._scope = data, seed, project.cache, scope
        self._function, self._folder = load_callable("data.evaluate", data.evaluate, project)
        self._path = [project.path(data.eval)] if data.eval else []
        try:
            inspect.signature(self._function).bind(None, *self._path)
        except TypeError:
            raise UserError(
                f"data.evaluate={data.evaluate} must take (predict), or (predict, path) when data.eval is set."
            ) from None

    @property
    def key(self) -> list[object]:
        return [self._folder.digest(self._function)]

    def score(self, workload: Workload, reference: Workload) -> dict[Metric, Scores]:
        key = (self._scope, identity(workload), self._data, self._seed)
        entry = self._cache.entry("evaluations", key, partial(self._evaluate, workload))
        scores = json.loads((entry / "scores.json").read_text())
        if workload is reference:
            self._check_directions(list(scores))
        return {metric_named(OWN + name): np.array(values) for name, values in scores.items()}

    def _check_directions(self, returned: list[str]) -> None:
        for key in ("higher_is_better", "lower_is_better"):
            for name in set(getattr(self._data, key)) - set(returned):
                hint = did_you_mean(name, returned) or f" It returns {', '.join(returned)}."
                raise UserError(f"data.{key} has {name}, which data.evaluate does not return.{hint}")

    def _evaluate(self, workload: Workload, entry: Path) -> None:
        progress.report("evaluating")
        predict = Predictor(workload)
        # An evaluation that draws its samples at random must draw the same ones for both models.
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(self._seed)
        with self._folder.active():
            returned = self._function(predict, *self._path)
        named = returned if isinstance(returned, Mapping) else {"score": returned}
        (entry / "scores.json").write_text(json.dumps({str(name): self._as_list(v) for name, v in named.items()}))

    def _as_list(self, value: Any) -> list[float]:
        with suppress(TypeError, ValueError, RuntimeError):
            scores = torch.as_tensor(value, dtype=torch.float64, device="cpu").squeeze()
            if scores.ndim <= 1 and scores.numel():
                return scores.reshape(-1).tolist()
        raise UserError(
            f"data.evaluate={self._data.evaluate} must return a number, a list with one score for each sample, "
            "or a dict of those."
        )
