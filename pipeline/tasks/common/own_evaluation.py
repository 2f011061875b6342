"""`data.evaluate`: the user's own measure of quality, for any task."""

import inspect
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.core import progress
from pipeline.core.cache import digest
from pipeline.core.errors import UserError, did_you_mean, some
from pipeline.core.identity import Identity
from pipeline.core.project import Project
from pipeline.core.results.metrics import Metric, own_metric
from pipeline.core.results.result import Measurement
from pipeline.core.settings.sections import DataSettings
from pipeline.core.stats.bootstrap import Aggregate, StoredAggregate
from pipeline.data.columns import Wanted
from pipeline.data.excerpt import excerpt_of
from pipeline.data.modalities import modality_of
from pipeline.data.own_items import is_raw
from pipeline.data.raw_samples import encoder_for
from pipeline.models.code import load_callable
from pipeline.models.identity import seeded, sketches, tensors_digest
from pipeline.tasks.common.evaluation import Evaluation, Scores
from pipeline.tasks.common.predictions import Predictor, answers_key
from pipeline.workload import Workload
from pipeline.workload.tensors import Inputs, tensors_in


class OwnEvaluation(Evaluation):
    """Calls the user's function with a `predict`. Making it checks that function's signature.

    Nothing tells which files the function reads, so its scores are kept only for jobs with the same `scope`.
    """

    def __init__(self, data: DataSettings, seed: int, project: Project, scope: object, is_fitted: bool = False) -> None:
        assert data.evaluate
        self._data = data
        self._seed = seed
        self._cache = project.cache
        self._scope = scope
        self._project = project
        self._is_fitted = is_fitted
        self._function, self._folder = load_callable("data.evaluate", data.evaluate, project)
        self._path_arguments = [project.path(data.eval)] if data.eval else []
        try:
            inspect.signature(self._function).bind(None, *self._path_arguments)
        except TypeError:
            raise UserError(
                f"data.evaluate={data.evaluate} must take (predict), or (predict, path) when data.eval is set."
            ) from None

    @property
    def key(self) -> list[object]:
        return [self._folder.digest(self._function)]

    def identity(self, reference: Workload) -> Identity:
        """Return a fingerprint of the inputs that the function gave the unoptimised model, and of its scores."""
        scores = [
            torch.from_numpy(score if isinstance(score, np.ndarray) else np.array([score.value]))
            for score in self.score(reference, reference).values()
        ]
        inputs = (self._entry(reference) / "inputs.sha256").read_text()
        return Identity({"data.evaluate": inputs}, {"data.evaluate": sketches(scores)})

    def score(self, workload: Workload, reference: Workload) -> dict[Metric, Scores]:
        stored_scores = json.loads((self._entry(workload) / "scores.json").read_text())
        if workload is reference:
            self._check_directions(list(stored_scores))
        scores: dict[Metric, Scores] = {}
        for name, stored in stored_scores.items():
            metric = own_metric(name, self._data.higher_is_better, self._data.lower_is_better)
            scores[metric] = StoredAggregate(**stored) if isinstance(stored, dict) else np.array(stored)
        return scores

    def minds_length(self, reference: Workload) -> bool:
        fixed, own = (self._entry(reference.replace(length=length)) for length in (reference.length, None))
        return (fixed / "inputs.sha256").read_text() != (own / "inputs.sha256").read_text()

    def has_unseen_samples(self, reference: Workload) -> bool:
        """Return False if the model was fitted to the very path that it is scored on.

        Only the paths can be compared, since the function reads its samples by itself.
        """
        calibration = self._data.calibration
        return not (self._is_fitted and calibration and self._path_arguments == [self._project.path(calibration)])

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        samples = int((self._entry(reference) / "samples").read_text())
        return Measurement(figures={"eval_images": samples})

    def _entry(self, workload: Workload) -> Path:
        """Return the cache folder with the workload's scores, running the user's function if they are not there."""
        key = (self._scope, answers_key(workload), self._data, self._seed)
        return self._cache.of(workload.source.identity).entry("evaluations", key, partial(self._evaluate, workload))

    def _check_directions(self, returned: list[str]) -> None:
        """Raise UserError if `higher_is_better` or `lower_is_better` names a score that was not returned."""
        for key in ("higher_is_better", "lower_is_better"):
            for name in set(getattr(self._data, key)) - set(returned):
                hint = did_you_mean(name, returned) or f" It returns {', '.join(returned)}."
                raise UserError(f"data.{key} has {name}, which data.evaluate does not return.{hint}")

    def _evaluate(self, workload: Workload, entry: Path) -> None:
        """Run the user's function, and write its scores, its sample count and a hash of its inputs to `entry`."""
        progress.report("evaluating")
        predictor = Predictor(workload)
        input_digests = []

        def predict(inputs: Any) -> Any:
            if isinstance(inputs, list) and inputs and is_raw(inputs[0]):
                inputs = self._encoded(inputs, workload)
            input_digests.append(tensors_digest(tensors_in(inputs)))
            return predictor(inputs)

        # An evaluation that draws its samples at random must draw the same ones for both models.
        with self._given_paths(workload) as paths, self._folder.active(), seeded(self._seed):
            returned = self._function(predict, *paths)
            named = returned if isinstance(returned, Mapping) else {"score": returned}
            scores = {str(name): self._storable(value) for name, value in named.items()}
        (entry / "inputs.sha256").write_text(digest(input_digests))
        (entry / "samples").write_text(str(predictor.samples_answered))
        (entry / "scores.json").write_text(json.dumps(scores))

    @contextmanager
    def _given_paths(self, workload: Workload) -> Iterator[list[Path]]:
        """Give the path that the function is to read, if it takes one: `data.eval`, or an excerpt by `data.limit`."""
        data = self._data
        wanted = Wanted(modality_of(workload.source.processor), workload.source.task, False, data.text_column, None)
        with ExitStack() as excerpts:
            yield [
                excerpts.enter_context(excerpt_of(path, data.limit, wanted, data.encoding))
                for path in self._path_arguments
            ]

    def _encoded(self, items: list[Any], workload: Workload) -> Inputs:
        """Return a list of texts, paths or images as a batch of the model's inputs."""
        encoder = encoder_for("A list of texts or paths", workload, self._data.transform, self._project)
        samples = [encoder.read(item) for item in items]
        if unread := [str(item) for item, sample in zip(items, samples, strict=True) if sample is None]:
            raise UserError(f"data.evaluate gave predict {some(unread)}, which cannot be read. Check the path.")
        return encoder.encode(samples, workload.length)

    def _storable(self, value: Any) -> list[float] | dict[str, Any]:
        """Return a score in a form that JSON can hold. Raise UserError if the value is no score."""
        if isinstance(value, Aggregate):
            progress.report("resampling the scores")
            return {"value": value.value, "samples": value.samples, "resampled": value.resampled}
        with suppress(TypeError, ValueError, RuntimeError):
            scores = torch.as_tensor(value, dtype=torch.float64, device="cpu").squeeze()
            if scores.ndim <= 1 and scores.numel():
                return scores.reshape(-1).tolist()
        raise UserError(
            f"data.evaluate={self._data.evaluate} must return a number, a list with one score for each sample, "
            "a pipeline.Aggregate, or a dict of those."
        )
