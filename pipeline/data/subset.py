"""Some of a dataset's samples, by default without their labels."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

from pipeline.core.cache import digest
from pipeline.core.identity import Identity
from pipeline.data.dataset import Dataset
from pipeline.workload.tensors import Inputs


class Subset(Dataset):
    """The samples at these indices, in this order."""

    def __init__(self, whole: Dataset, indices: Sequence[int], with_labels: bool = False) -> None:
        self._whole = whole
        self._indices = indices
        self._with_labels = with_labels
        self.name = whole.name
        self.length = whole.length
        self.gives_raw_samples = whole.gives_raw_samples
        self.class_list = whole.class_list
        self.encoding = whole.encoding

    @property
    def key(self) -> tuple[object, ...]:
        return *self._whole.key, digest(self._indices), self._with_labels

    def __len__(self) -> int:
        return len(self._indices)

    def sample(self, index: int) -> Any:
        return self._whole.sample(self._indices[index])

    def load(self, indices: Sequence[int]) -> Iterator[Any]:
        return self._whole.load([self._indices[index] for index in indices])

    def collate(self, samples: Sequence[Any]) -> Inputs:
        return self._whole.collate(samples)

    def at_length(self, length: int | None) -> Self:
        return type(self)(self._whole.at_length(length), self._indices, self._with_labels)

    def label(self, index: int) -> str | None:
        return self._whole.label(self._indices[index]) if self._with_labels else None

    def cut_count(self) -> int:
        """Return how many samples are cut short in the whole dataset, not only in this subset."""
        return self._whole.cut_count()

    def spliced(self) -> "SplicedTexts":
        """Return the same samples, with each text ending in the second half of the next one."""
        return SplicedTexts(self._whole, self._indices)

    def identity(self, setting: str) -> Identity:
        return self._whole.identity("data.calibration")

    def sample_name(self, index: int) -> str:
        return self._whole.sample_name(self._indices[index])


class SplicedTexts(Subset):
    """A subset in which the second half of each text is replaced by that of the next text.

    Calibration texts often come from a classifier's training set, on which even a damaged model is sure and right.
    These lie near the class boundaries as new texts do. Samples that are not text stay as they are.
    """

    @property
    def key(self) -> tuple[object, ...]:
        return *super().key, "spliced"

    def sample(self, index: int) -> Any:
        return next(self.load([index]))

    def load(self, indices: Sequence[int]) -> Iterator[Any]:
        for sample, index in zip(super().load(indices), indices, strict=True):
            if isinstance(sample, str | tuple):
                following = Subset.sample(self, (index + 1) % len(self))
                yield _spliced(sample, following)
            else:
                yield sample


def _spliced(sample: Any, following: Any) -> Any:
    """Return the first half of a text joined to the second half of the following one. A pair keeps its first text."""
    if isinstance(sample, tuple) and isinstance(following, tuple):
        return *sample[:-1], _spliced(sample[-1], following[-1])
    if not (isinstance(sample, str) and isinstance(following, str)):
        return sample
    start = _words(sample)
    end = _words(following)
    return "".join([*start[: (len(start) + 1) // 2], *end[len(end) // 2 :]])


def _words(text: str) -> list[str]:
    """Return a text's words with their trailing spaces, or its characters if its script has no spaces."""
    return re.findall(r"\S+\s*", text) if " " in text else list(text)
