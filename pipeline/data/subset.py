"""Some of a dataset's samples, without their labels."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

from pipeline.core.cache import digest
from pipeline.core.identity import Identity
from pipeline.data.dataset import Dataset
from pipeline.workload.tensors import Inputs


class Subset(Dataset):
    """The samples at these indices, in this order."""

    def __init__(self, whole: Dataset, indices: Sequence[int]) -> None:
        self._whole, self._indices = whole, indices
        self.name, self.length = whole.name, whole.length

    @property
    def key(self) -> tuple[object, ...]:
        return *self._whole.key, digest(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def sample(self, index: int) -> Any:
        return self._whole.sample(self._indices[index])

    def load(self, indices: Sequence[int]) -> Iterator[Any]:
        return self._whole.load([self._indices[index] for index in indices])

    def collate(self, samples: Sequence[Any]) -> Inputs:
        return self._whole.collate(samples)

    def at_length(self, length: int | None) -> Self:
        return type(self)(self._whole.at_length(length), self._indices)

    def cut_count(self) -> int:
        """Of the whole dataset."""
        return self._whole.cut_count()

    def spliced(self) -> "SplicedTexts":
        """With its texts mixed."""
        return SplicedTexts(self._whole, self._indices)

    def identity(self, setting: str) -> Identity:
        return self._whole.identity("data.calibration")

    def sample_name(self, index: int) -> str:
        return self._whole.sample_name(self._indices[index])


class SplicedTexts(Subset):
    """Each text has the second half of the next one's words.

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
            yield (
                _spliced(sample, Subset.sample(self, (index + 1) % len(self)))
                if isinstance(sample, str | tuple)
                else sample
            )


def _spliced(sample: Any, following: Any) -> Any:
    if isinstance(sample, tuple) and isinstance(following, tuple):  # of a pair, the last text
        return *sample[:-1], _spliced(sample[-1], following[-1])
    if not (isinstance(sample, str) and isinstance(following, str)):
        return sample
    # A script without spaces is cut between its characters.
    start, end = (re.findall(r"\S+\s*", text) if " " in text else list(text) for text in (sample, following))
    return "".join([*start[: (len(start) + 1) // 2], *end[len(end) // 2 :]])
