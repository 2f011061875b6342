"""The task of finding objects in an image, each with its box and its class."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision.ops import box_iou

from pipeline.core.cache import Cache
from pipeline.core.errors import UserError, some
from pipeline.core.raw import boxes
from pipeline.core.raw.boxes import LABEL, SCORE, by_role, detections_in
from pipeline.core.results.metrics import Metric
from pipeline.core.results.result import ClassCount, Measurement
from pipeline.data.dataset import Dataset
from pipeline.data.forms.boxes import Boxes
from pipeline.tasks.common.annotations import check_boxes, scales_to_annotations
from pipeline.tasks.common.average_precision import CROWD, Matches, matched
from pipeline.tasks.common.class_names import matched_names
from pipeline.tasks.common.closeness import Closeness, closeness_metric
from pipeline.tasks.common.evaluation import Scores
from pipeline.tasks.common.predictions import Predictor
from pipeline.tasks.common.targets import TargetTask
from pipeline.tasks.common.task import Fit, Task
from pipeline.tasks.output_match import OutputMatch
from pipeline.workload import Workload
from pipeline.workload.model_info import Architecture, DataGlimpse, TaskTraits, are_placeholders
from pipeline.workload.tensors import arrays_by_name, is_listed, tensors_in

MAP = Metric("map", "mAP", "%", "higher", is_headline=True)
MAP_50 = Metric("map50", "mAP@50", "%", "higher")
# A box is confident if it has at least this share of the model's best score, since detectors differ in their scale.
CONFIDENT = 0.5
# Of an image's boxes, the surest this many are kept. COCO reads only 100 of each class.
MOST_BOXES = 1000
# A detector with a lower mAP than this has found next to nothing.
CHANCE_MAP = 0.01
# The categories that the model has no class for are numbered from here.
_UNKNOWN = 1_000_000


class _Detector(Task):
    """A task that keeps a detector's boxes, in the pixels of the image as it is annotated."""

    @classmethod
    def for_dataset(cls, dataset: Dataset, model: Workload) -> type[Task]:
        if model.source.processor and not dataset.gives_raw_samples:
            return OutputMatch  # Tensors do not tell the processor how large their images were.
        return cls

    @classmethod
    def decoding_of(cls, model: Workload) -> dict[str, Any]:
        processor = model.source.processor
        is_on_a_square = bool(model.length and processor and "pixel_mask" not in processor.names)
        return {"classes": list(model.source.classes), "is_on_a_square": is_on_a_square}

    def answers_in(self, outputs: Any, samples: int) -> Iterable[Any]:
        return [_first_image_in(outputs)]

    def _kind_of_answers(self) -> object:
        return "boxes"

    def _compute_answers(self, dataset: Dataset, workload: Workload) -> Iterator[tuple[int, NDArray[Any]]]:
        predict = Predictor(workload, size=1)
        is_on_a_square = self.decoding_of(workload)["is_on_a_square"]

        def transform(image: Image.Image) -> Any:
            return tensors_in(dataset.collate([image]))[0][0].numpy()

        for index, sample in enumerate(dataset.load(range(len(dataset)))):
            if sample is None:
                continue
            (outputs,) = self.answers_in(predict(dataset.collate([sample])), 1)
            is_image = isinstance(sample, Image.Image)
            preprocessing = (workload.source.processor or transform) if is_image else None
            found = detections_in(outputs, sample, preprocessing, is_on_a_square)[:MOST_BOXES]
            if is_image:
                found[:, :SCORE] *= np.tile(scales_to_annotations(sample, dataset, index), 2)
            yield index, found


class Detection(_Detector, TargetTask):
    """Scores mAP as COCO does. Without labels, the original's confident boxes are the true ones."""

    traits = TaskTraits(
        label_columns=("objects", "annotations", "target"),
        finds_boxes=True,
        table_form=Boxes('{"file_name": "a.jpg", "objects": {"bbox": [[10, 20, 64, 48]], "category": ["cat"]}}'),
    )
    metrics = (MAP, MAP_50)
    precedence = 2
    label_word = "annotations"
    what_to_check = "the weights, data.classes and data.transform, and that boxes are corners in the input's pixels"
    decode = staticmethod(boxes.decode)  # type: ignore[assignment]

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        outputs = Predictor(model, size=1)(dataset.at_length(model.length).example(1))
        if not model.source.processor and by_role(_first_image_in(outputs)) is None:
            raise UserError(
                "task=detection needs a model that returns boxes, scores and labels for each image, as torchvision's "
                "detectors do. Return a dict of those, or score it with data.evaluate."
            )
        super().__init__(dataset, model, cache, fit)
        check_boxes(dataset)
        self._matches: dict[tuple[Workload, bool], Matches] = {}
        known = () if are_placeholders(model.source.classes) else model.source.classes
        names = dataset.model_classes(len(model.source.classes), known).names()
        # Each category has a number or a name, and perhaps both.
        self._categories: dict[str, str | None] = {}
        for target in self._targets():
            self._categories.update(zip(target["labels"], self._names_in(target), strict=True))
        self._is_by_name = bool(names) and all(self._categories.values())
        self._classes = self._classes_by_name(names) if self._is_by_name else self._classes_by_number()
        # Outputs of one name are one class, as where a dataset's first category repeats the name of another.
        listed = [aliases[0] for aliases in names] if self._is_by_name else []
        self._twins = {number: listed.index(name) for number, name in enumerate(listed) if listed.index(name) < number}
        if names or self._classes:
            self._decoding["classes"] = [aliases[0] for aliases in names] or self._names_by_number()

    @classmethod
    def recognises(cls, architecture: Architecture) -> bool:
        return "ForObjectDetection" in architecture.name

    @classmethod
    def recognises_outputs(cls, outputs: Any, data: Callable[[], DataGlimpse]) -> bool:
        return by_role(_first_image_in(outputs)) is not None

    @classmethod
    def check_architecture(cls, architecture: Architecture) -> None:
        if not cls.recognises(architecture):
            raise UserError(f"task=detection does not suit a {architecture.name}. Drop task, or give a detector.")

    @classmethod
    def screening_task(cls) -> type[Task]:
        return BoxMatch

    def _names_in(self, target: Mapping[str, Any]) -> list[str | None]:
        """Return the name of each box's category, where the data give one."""
        listed = dict(enumerate(self.dataset.class_names))
        own = [listed.get(int(label)) if label.isdecimal() else label for label in target["labels"]]
        return target.get("names") or own

    def _classes_by_name(self, names: Sequence[Sequence[str]]) -> dict[str, int]:
        places = matched_names(map(str, self._categories.values()), names)
        numbered = enumerate(sorted(self._categories.items()), start=_UNKNOWN)
        return {label: places.get(str(name), number) for number, (label, name) in numbered}

    def _classes_by_number(self) -> dict[str, int]:
        if named := [label for label in self._categories if not label.isdecimal()]:
            raise UserError(
                f"data.eval has the classes {some(named)}, and the model does not name its own. Give data.classes, a "
                "file with the name of each of its labels from 0, one a line."
            )
        return {label: int(label) for label in self._categories}

    def _names_by_number(self) -> list[str]:
        names = {number: self._categories[label] for label, number in self._classes.items()}
        return [names.get(number) or str(number) for number in range(min(max(names), _UNKNOWN // 100) + 1)]

    def _true_boxes(self, index: int) -> NDArray[np.float64]:
        target = self._target(index)
        rows = np.column_stack(
            [
                np.reshape(target["boxes"], (-1, 4)),
                target["crowd"],
                [self._classes[label] for label in target["labels"]],
            ]
        ).astype(np.float64)
        rows[:, 2:4] += rows[:, :2]
        return rows

    def _without_twins(self, detections: NDArray[Any]) -> NDArray[Any]:
        detections[:, LABEL] = [self._twins.get(int(label), label) for label in detections[:, LABEL]]
        return detections

    def _least_confident_score(self, workload: Workload, reference: Workload) -> float:
        answers = self._answer_pairs(workload, reference)
        return CONFIDENT * max(float(got[:, SCORE].max(initial=0)) for _, got, _ in answers)

    def _matches_of(self, workload: Workload, reference: Workload, by_labels: bool) -> Matches:
        workload = reference if workload.does_same_work_as(reference) else workload
        if (workload, by_labels) not in self._matches:
            least = self._least_confident_score(reference, reference)
            self._matches[workload, by_labels] = matched(
                (self._without_twins(got), self._true_boxes(index))
                if by_labels
                else (_with_area(got), _as_truth(before, least))
                for index, got, before in self._answer_pairs(workload, reference)
            )
        return self._matches[workload, by_labels]

    def _score_by(self, workload: Workload, reference: Workload, by_labels: bool) -> Sequence[Scores]:
        return self._matches_of(workload, reference, by_labels).scores()

    def _is_at_chance(self, workload: Workload, reference: Workload) -> bool:
        return self._headline(workload, reference) < CHANCE_MAP

    def _more_remarks(self, final: Workload, reference: Workload) -> Measurement:
        before, after = (self._confident_and_right(workload, reference) for workload in (reference, final))
        names = dict(enumerate(self._decoding["classes"]))
        counts = [ClassCount(names.get(label, str(label)), before[label], after[label]) for label in sorted(before)]
        notes = []
        if unknown := [str(self._categories[label]) for label, number in self._classes.items() if number >= _UNKNOWN]:
            notes.append(f"data.eval has {some(unknown)}, for which the model has no class. Those count as missed.")
        if not before:
            notes.append("There is no true box in these images, nor a box that the unoptimised model is sure of.")
        facts = {"labels": "class name" if self._is_by_name else "number"} if self.has_labels else {}
        return Measurement(classes=[count for count in counts if count.right_before], notes=notes, facts=facts)

    def _confident_and_right(self, workload: Workload, reference: Workload) -> dict[int, int]:
        """Return for each class how many of the workload's confident boxes overlap a true one by half or more."""
        least = self._least_confident_score(workload, reference)
        by_class = self._matches_of(workload, reference, self.has_labels).by_class
        return {label: int((one.is_right[0] & (one.scores >= least)).sum()) for label, one in by_class.items()}


class BoxMatch(_Detector, Closeness):
    """Scores how well each of the original's confident boxes in an image is found again, with its class."""

    metrics = (closeness_metric("box_match", "box match"),)

    def _closeness(self, got: NDArray[Any], wanted: NDArray[Any]) -> float:
        got, wanted = _with_area(got), _with_area(wanted)
        if not (len(got) and len(wanted)):
            return float(len(got) == len(wanted))
        wanted = wanted[wanted[:, SCORE] >= CONFIDENT * wanted[:, SCORE].max()]
        overlaps = box_iou(*(torch.from_numpy(rows[:, :SCORE]) for rows in (wanted, got))).numpy()
        is_alike = (wanted[:, None, LABEL] == got[:, LABEL]) & (got[:, SCORE] >= CONFIDENT * wanted[:, None, SCORE])
        # As in mAP, a box counts for nothing below an overlap of 0.5, and in full from 0.95.
        credit = (((overlaps * is_alike).max(axis=1, initial=0) - 0.5) / 0.45).clip(0, 1)
        return float(credit.mean()) if len(credit) else 1.0


def _first_image_in(outputs: Any) -> dict[str, NDArray[Any]]:
    """Return the arrays by name for the first image, from a list with an item for each or from a batch."""
    if is_listed(outputs):
        return arrays_by_name(outputs[0])
    return {name: array[0] for name, array in arrays_by_name(outputs).items() if array.ndim and len(array)}


def _with_area(detections: NDArray[Any]) -> NDArray[Any]:
    """Return the boxes that have an area. The others overlap nothing, not even themselves."""
    return detections[(detections[:, 2:4] > detections[:, :2]).all(axis=1)]


def _as_truth(detections: NDArray[Any], least_score: float) -> NDArray[Any]:
    """Return the confident boxes as true ones. COCO reads 100 detections of a class, so no more can be true."""
    true = _with_area(detections)
    true = true[true[:, SCORE] >= least_score][:100]
    true[:, CROWD] = 0
    return true
