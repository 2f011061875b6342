"""What an optimisation costs in accuracy, on a folder of images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline.data.image_preprocessing import Preprocessor, preprocessor_for
from pipeline.data.images import ImageFolder, open_folder
from pipeline.data.labels import map_folders
from pipeline.quality.predictions import TOP, UNREADABLE, class_scores, predict, top_classes
from pipeline.results.result import Finding, Interval, Measurement
from pipeline.settings import Settings
from pipeline.stats.proportions import is_chance_level, paired_drop
from pipeline.workload import Workload

NO_LABEL = -1


@dataclass(frozen=True)
class EvalSet:
    """Images and their right answers, checked against a model."""

    images: ImageFolder
    preprocessor: Preprocessor
    outputs: int
    labels: NDArray[np.int64] | None
    mapped_by: str | None = None


def open_eval_set(setup: Workload, settings: Settings) -> EvalSet:
    assert settings.data.eval
    images = open_folder("data.eval", settings.data.eval, settings)
    preprocessor = preprocessor_for(setup, settings)
    outputs = class_scores(predict(setup, next(images.batches(preprocessor, 1))[1])).shape[1]
    if not images.class_folders:
        return EvalSet(images, preprocessor, outputs, None)
    folders = [images.class_of(file) for file in images.files]
    class_list = settings.path(settings.data.classes) if settings.data.classes else None
    used = sorted({folder for folder in folders if folder})
    mapping, how = map_folders(used, images.class_folders, outputs, setup.source.classes, class_list)
    labels = np.array([mapping[folder] if folder else NO_LABEL for folder in folders])
    return EvalSet(images, preprocessor, outputs, labels, how)


def evaluate(eval_set: EvalSet, final: Workload, reference: Workload, settings: Settings) -> Measurement:
    before = top_classes(reference, eval_set.images, eval_set.preprocessor, settings)
    unchanged = final.does_same_work_as(reference)
    after = before if unchanged else top_classes(final, eval_set.images, eval_set.preprocessor, settings)

    readable = before[:, 0] != UNREADABLE
    usable = readable if eval_set.labels is None else readable & (eval_set.labels != NO_LABEL)
    before, after = before[usable], after[usable]
    figures = {
        "eval_images": float(usable.sum()),
        "eval_skipped": float((~usable).sum()),
        "agreement": 100 * float((before[:, 0] == after[:, 0]).mean()),
    }
    notes, findings = _skipped(eval_set, readable, usable), _overlap(eval_set, settings)
    if eval_set.labels is None:
        if len(set(before[:, 0])) <= min(2, eval_set.outputs - 1) < len(before) / 10:
            notes.append("The unoptimised model gives nearly every image one class, so agreement says little.")
        return Measurement(figures=figures, notes=notes, findings=findings)

    labels = eval_set.labels[usable, None]
    right_before, right_after = before == labels, after == labels
    for top in (1, TOP) if eval_set.outputs > TOP else (1,):
        name, was, now = f"top{top}", right_before[:, :top].any(axis=1), right_after[:, :top].any(axis=1)
        drop = Interval(0, 0, 0) if unchanged else paired_drop(was, now)
        figures |= {name: 100 * float(now.mean()), f"reference.{name}": 100 * float(was.mean())}
        figures |= {f"{name}_drop": drop.estimate, f"{name}_drop_low": drop.low, f"{name}_drop_high": drop.high}
    if eval_set.mapped_by == "sorted order":
        notes.append("Class folders were numbered in sorted order, as ImageFolder does; data.classes overrides that.")
    if reference.source.checkpoint_sha256 and not settings.data.transform:
        notes.append("Images were preprocessed as is usual for this architecture; data.transform overrides that.")
    findings += _at_chance(right_before[:, 0], right_after[:, 0], eval_set.outputs)
    return Measurement(figures=figures, facts={"labels": str(eval_set.mapped_by)}, notes=notes, findings=findings)


def _skipped(eval_set: EvalSet, readable: NDArray[np.bool_], usable: NDArray[np.bool_]) -> list[str]:
    kinds = {"cannot be read": ~readable, "lie outside the class folders": readable & ~usable}
    return [
        f"Skipped {skipped.sum()} of the files in data.eval that {why}, such as "
        f"{eval_set.images.files[int(skipped.argmax())].relative_to(eval_set.images.root)}."
        for why, skipped in kinds.items()
        if skipped.any()
    ]


def _overlap(eval_set: EvalSet, settings: Settings) -> list[Finding]:
    if not settings.data.calibration:
        return []
    calibration = set(open_folder("data.calibration", settings.data.calibration, settings).file_digests)
    if not (shared := sum(digest in calibration for digest in eval_set.images.file_digests)):
        return []
    message = (
        f"{shared} of the evaluation images are in data.calibration too, which flatters accuracy; keep them apart."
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
