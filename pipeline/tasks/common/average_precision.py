"""COCO's mean average precision, with its bootstrap. Boxes are matched once, and only the matches are resampled."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.raw.boxes import LABEL, SCORE
from pipeline.core.stats.bootstrap import RESAMPLES, StoredAggregate

# COCO matches boxes at each of ten overlaps from 0.5 to 0.95, and reads the precision at these recalls.
OVERLAPS = 10
RECALLS = np.linspace(0, 1, 101)
# This many images are matched at a time.
IMAGES_AT_ONCE = 32
# The arrays of one step of the bootstrap have at most about this many values.
MOST_VALUES = 1_000_000
# In an array of true boxes, the column that is a detection's score says whether the box is of a crowd.
CROWD = SCORE


@dataclass(frozen=True)
class ClassMatches:
    """The detections of one class in all images, the surest first, and what became of each."""

    images: NDArray[np.int32]
    scores: NDArray[np.float32]
    # These have a row for each overlap. A detection that falls on a crowd is ignored: neither right nor wrong.
    is_right: NDArray[np.bool_]
    is_ignored: NDArray[np.bool_]
    # This has the image of each true box that is not of a crowd.
    images_of_truths: NDArray[np.int32]

    def average_precision(self, weights: NDArray[Any]) -> NDArray[np.float64]:
        """Return the average precision at each overlap, for each row of weights. It is NaN where no box is true.

        A row says how many times each image counts.
        """
        truths = weights[:, self.images_of_truths].sum(axis=1, keepdims=True)
        counted = weights[:, self.images]
        so_far = counted.cumsum(axis=1)
        precisions = np.zeros((len(weights), OVERLAPS))
        for overlap, (is_right, is_ignored) in enumerate(zip(self.is_right, self.is_ignored, strict=True)):
            # Precision peaks at right detections, so only those and the ignored ones before them need a look.
            places = np.flatnonzero(is_right | is_ignored)
            right = (counted[:, places] * is_right[places]).cumsum(axis=1)
            ignored = (counted[:, places] * is_ignored[places]).cumsum(axis=1)
            precision = right / np.maximum(so_far[:, places] - ignored, 1)
            best_from_here = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            recalls_reached = np.searchsorted(RECALLS, right / np.maximum(truths, 1), side="right")
            precisions[:, overlap] = (best_from_here * np.diff(recalls_reached, axis=1, prepend=0)).sum(axis=1)
        return np.where(truths > 0, precisions / len(RECALLS), np.nan)


@dataclass(frozen=True)
class Matches:
    """What became of a model's detections in so many images, for each class that has a true box."""

    by_class: dict[int, ClassMatches]
    images: int

    def scores(self) -> tuple[StoredAggregate, StoredAggregate]:
        """Return mAP over all overlaps and at 0.5, each on the images as they are and on seeded draws of them."""
        generator = np.random.default_rng(0)
        largest = max((len(matches.images) for matches in self.by_class.values()), default=0)
        step = max(MOST_VALUES // max(largest, self.images), 1)
        means = [self._mean_over_classes(np.ones((1, self.images), int))]
        for start in range(0, RESAMPLES, step):
            draws = (generator.integers(self.images, size=self.images) for _ in range(min(step, RESAMPLES - start)))
            means.append(
                self._mean_over_classes(np.array([np.bincount(draw, minlength=self.images) for draw in draws]))
            )
        by_overlap = np.concatenate(means)
        overall, at_half = (
            StoredAggregate(float(values[0]), self.images, values[1:].tolist())
            for values in (by_overlap.mean(axis=1), by_overlap[:, 0])
        )
        return overall, at_half

    def _mean_over_classes(self, weights: NDArray[Any]) -> NDArray[np.float64]:
        total = np.zeros((len(weights), OVERLAPS))
        classes = np.zeros_like(total)
        for matches in self.by_class.values():
            precisions = matches.average_precision(weights)
            total += np.nan_to_num(precisions)
            classes += np.isfinite(precisions)
        return np.divide(total, classes, out=np.full_like(total, np.nan), where=classes > 0)


def matched(images: Iterable[tuple[NDArray[Any], NDArray[Any]]]) -> Matches:
    """Return what becomes of each image's detections against its true boxes, by faster-coco-eval's matching."""
    parts = defaultdict(list)
    truths = defaultdict(list)
    count = 0
    supply = iter(images)
    while some_images := list(islice(supply, IMAGES_AT_ONCE)):
        for label, *columns in _matches_in(some_images, first=count):
            parts[label].append(columns)
        for image, (_, true) in enumerate(some_images, start=count):
            for label in true[true[:, CROWD] == 0, LABEL]:
                truths[int(label)].append(image)
        count += len(some_images)
    by_class = {}
    for label, images_of_truths in truths.items():
        in_image, scores, is_right, is_ignored = (
            np.concatenate(column, -1) for column in zip(*parts[label], strict=True)
        )
        order = np.argsort(-scores, kind="stable")
        by_class[label] = ClassMatches(
            in_image[order],
            scores[order],
            is_right[:, order],
            is_ignored[:, order],
            np.array(images_of_truths, np.int32),
        )
    return Matches(by_class, count)


def _matches_in(images: Sequence[tuple[NDArray[Any], NDArray[Any]]], first: int) -> Iterable[tuple[Any, ...]]:
    """Yield for each class in these images its label, and the first four fields of its `ClassMatches`, unsorted."""
    from faster_coco_eval import COCOeval_faster

    labels = sorted({int(label) for pair in images for boxes in pair for label in boxes[:, LABEL]})
    if not labels:
        return
    found, true = (_as_coco([pair[side] for pair in images], labels, is_true=bool(side)) for side in (0, 1))
    evaluation = COCOeval_faster(true, found, "bbox", separate_eval=True)
    evaluation.params.areaRng = evaluation.params.areaRng[:1]
    evaluation.evaluate()
    # The library has no public name for its matches. They come class by class, and within a class image by image.
    states = (one.__getstate__() for one in evaluation._evalImgs_cpp)
    for label in labels:
        of_class = list(islice(states, len(images)))
        partners, ignored = (
            np.hstack([np.reshape(state[field], (OVERLAPS, -1)) for state in of_class]).astype(bool) for field in (0, 4)
        )
        in_image = np.repeat(
            np.arange(first, first + len(images), dtype=np.int32), [len(state[2]) for state in of_class]
        )
        scores = np.concatenate([state[2] for state in of_class]).astype(np.float32)
        yield label, in_image, scores, partners & ~ignored, ignored


def _as_coco(by_image: Sequence[NDArray[Any]], labels: Sequence[int], is_true: bool) -> Any:
    """Return the boxes of some images as a dataset of the library. It takes an id of 0 for no match."""
    from faster_coco_eval import COCO

    annotations: list[dict[str, Any]] = []
    for image, boxes in enumerate(by_image):
        for left, top, right, bottom, value, label in boxes.tolist():
            annotation: dict[str, Any] = {"id": len(annotations) + 1, "image_id": image, "category_id": int(label)}
            annotation |= {
                "bbox": [left, top, right - left, bottom - top],
                "area": abs((right - left) * (bottom - top)),
            }
            annotations.append(annotation | ({"iscrowd": int(value)} if is_true else {"iscrowd": 0, "score": value}))
    images = [{"id": image} for image in range(len(by_image))]
    return COCO({"images": images, "annotations": annotations, "categories": [{"id": label} for label in labels]})
