"""Some of a dataset's samples, without their labels."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from pipeline.cache import digest
from pipeline.data.dataset import Dataset
from pipeline.identity import Identity
from pipeline.tensors import Inputs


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

    def identity(self, setting: str) -> Identity:
        return self._whole.identity("data.calibration")

    def sample_name(self, index: int) -> str:
        return self._whole.sample_name(self._indices[index])
