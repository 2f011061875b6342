"""The task of choosing one class for each sample."""

import pkgutil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipeline import progress
from pipeline.cache import Cache
from pipeline.data.dataset import NO_LABEL, Dataset, Labels
from pipeline.identity import Identity
from pipeline.models.identity import seeded
from pipeline.quality.class_scores import find_class_scores
from pipeline.quality.predictions import Predictor, answers_key
from pipeline.quality.task import Scores, Task
from pipeline.quality.top_classes import TOP, Answers, top_classes
from pipeline.results.metrics import QUALITY, Metric
from pipeline.results.result import Finding, Measurement
from pipeline.stats.proportions import is_chance_level
from pipeline.workload import Workload

UNREADABLE = -2


class Classification(Task):
    """On a dataset with or without labels. Making it checks the dataset against the model."""

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, calibration: Dataset | None = None) -> None:
        self._dataset, self._cache, self._calibration = dataset, cache, calibration
        self._scores, self._identity = find_class_scores(model, dataset), dataset.identity("data.eval")
        self._classes = self._scores.classes
        self._labels = dataset.labels(self._classes, model.source.classes)
        self._predicted: dict[Workload, NDArray[np.int32]] = {}

    @property
    def key(self) -> list[object]:
        return [*self._dataset.key, self._labels.classes.tolist() if self._labels else None]

    def identity(self, reference: Workload) -> Identity:
        return self._identity

    def score(self, workload: Workload, reference: Workload) -> dict[Metric, Scores]:
        answers = self._answers(workload, reference)
        scorers = {m: pkgutil.resolve_name(m.scorer) for m in QUALITY if m.task == "classification" and m.scorer}
        return {m: scores.astype(float) for m, scorer in scorers.items() if (scores := scorer(answers)) is not None}

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        answers, (readable, usable) = self._answers(final, reference), self._usable(reference)
        figures = {"eval_images": float(usable.sum()), "eval_skipped": float((~usable).sum())}
        notes, findings, before = self._skipped(readable, usable), self._overlap(), answers.reference_top[:, 0]
        notes += self._scores.notes
        if self._labels is None:
            if len(set(before)) <= min(2, self._classes - 1) < len(before) / 10:
                notes.append("The unoptimised model gives nearly every sample one class, so agreement says little.")
            return Measurement(figures=figures, notes=notes, findings=findings)
        labels = self._reading(reference)
        notes += [*labels.notes, *self._dataset.notes]
        findings += _at_chance(before == answers.labels, answers.top[:, 0] == answers.labels, self._classes)
        return Measurement(figures=figures, facts={"labels": labels.mapped_by}, notes=notes, findings=findings)

    def _answers(self, workload: Workload, reference: Workload) -> Answers:
        usable = self._usable(reference)[1]
        top = self._top(reference if workload.does_same_work_as(reference) else workload)
        labels = self._reading(reference).classes[usable] if self._labels else None
        return Answers(top[usable], self._top(reference)[usable], labels, self._classes)

    def _reading(self, reference: Workload) -> Labels:
        """Of two readings of the labels, the one that the unoptimised model has learnt."""
        assert self._labels
        if self._labels.other_reading is None:
            return self._labels
        usable = self._usable(reference)[1]

        def top1(labels: Labels) -> float:
            return 100 * float((self._top(reference)[usable, 0] == labels.classes[usable]).mean())

        better, worse = sorted((self._labels, self._labels.other_reading), key=top1, reverse=True)
        note = (
            f"The class folders fit two orders. By {better.mapped_by} the unoptimised model's top-1 is "
            f"{top1(better):.1f}, "
            f"and by {worse.mapped_by} {top1(worse):.1f}; sorted order is ImageFolder's, with 10 before 2. "
            "The first was "
            "used. To choose, give data.classes a file with the folders' names in the order of the outputs."
        )
        return Labels(better.classes, better.mapped_by, [note])

    def _usable(self, reference: Workload) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which samples can be read, and which of those can be scored."""
        readable = self._top(reference)[:, 0] != UNREADABLE
        return readable, readable & (self._labels.classes != NO_LABEL) if self._labels else readable

    def _top(self, workload: Workload) -> NDArray[np.int32]:
        def fill(entry: Path) -> None:
            top, predict = np.full((len(self._dataset), TOP), UNREADABLE, dtype=np.int32), Predictor(workload)
            with seeded(0):
                for batch in self._dataset.batches(workload.batch_size):
                    top[batch.indices] = top_classes(self._scores.of(predict(batch.inputs), len(batch.indices)))
                    progress.report("evaluating", batch.indices[-1] + 1, len(top))
            np.save(entry / "top.npy", top)

        if workload not in self._predicted:
            entry = self._cache.of(workload.source.identity | self._identity).entry(
                "predictions", (answers_key(workload), self._dataset.key, self._scores), fill
            )
            self._predicted[workload] = np.load(entry / "top.npy")
        return self._predicted[workload]

    def _skipped(self, readable: NDArray[np.bool_], usable: NDArray[np.bool_]) -> list[str]:
        kinds = {"cannot be read": ~readable, "have no class": readable & ~usable}
        return [
            f"Skipped {skipped.sum()} of the samples in data.eval that {why}, "
            f"such as {self._dataset.sample_name(int(skipped.argmax()))}."
            for why, skipped in kinds.items()
            if skipped.any()
        ]

    def _overlap(self) -> list[Finding]:
        seen = set(self._calibration.sample_digests() if self._calibration else ())
        if not (shared := sum(digest in seen for digest in self._dataset.sample_digests())):
            return []
        message = (
            f"{shared} of the evaluation samples are in data.calibration too, which flatters accuracy; keep them apart."
        )
        return [Finding("data_overlap", message)]


def _at_chance(before: NDArray[np.bool_], after: NDArray[np.bool_], outputs: int) -> list[Finding]:
    if is_chance_level(int(before.sum()), len(before), outputs):
        cause = "Even the unoptimised model is no better than guessing; check weights, data.classes and data.transform."
    elif is_chance_level(int(after.sum()), len(after), outputs):
        cause = "The optimised model is no better than guessing; prune less, or add a recovery."
    else:
        return []
    return [Finding("chance_accuracy", cause)]
