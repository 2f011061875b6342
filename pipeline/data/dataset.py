"""What evaluation, calibration, recovery and the check of a conversion all draw their samples from."""

import copy
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.core.cache import digest
from pipeline.core.errors import UserError
from pipeline.core.identity import Identity
from pipeline.data.loading import in_threads
from pipeline.models.identity import seeded, sketches
from pipeline.workload.tensors import Inputs, concatenate, tensors_in

NO_LABEL = -1


@dataclass(frozen=True)
class Batch:
    """Inputs on the CPU, and which samples of the dataset they are."""

    indices: Sequence[int]
    inputs: Inputs


@dataclass(frozen=True)
class Labels:
    """For each sample, the model's output that is right for it, or NO_LABEL."""

    classes: NDArray[np.int64]
    mapped_by: str
    notes: Sequence[str] = ()
    other_reading: "Labels | None" = None  # where the data could as well mean these
    names: Mapping[int, str] = field(default_factory=dict)  # by output, what the data call its class


class Dataset(ABC):
    """Samples in the form that one model takes, with however many tensors that is."""

    name: str  # for messages: the setting and its value
    is_real = True  # False for random inputs, which say nothing about a model's real use
    notes: Sequence[str] = ()  # for whoever reads scores that were taken on it
    length: int | None = None  # that every sample is padded or cut to

    @property
    @abstractmethod
    def key(self) -> tuple[object, ...]:
        """Its content, for the cache: this changes whenever a sample would."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample(self, index: int) -> Any:
        """What `collate` takes, or None if it cannot be read. Several threads call this at once."""

    def collate(self, samples: Sequence[Any]) -> Inputs:
        """One batch on the CPU, nested as the model's inputs are. By default each sample is a batch of one."""
        return concatenate(samples)

    def load(self, indices: Sequence[int]) -> Iterator[Any]:
        """These samples in order, of which only a few are read ahead."""
        return in_threads(self.sample, indices)

    def length_of(self, sample: Any) -> int:
        """A number that is larger for a longer sample."""
        return sum(tensor.numel() for tensor in tensors_in(self.collate([sample])))

    def at_length(self, length: int | None) -> Self:
        """The same samples, padded and cut to this length; with None, each at its own."""
        changed = copy.copy(self)
        changed.length = length
        return changed

    def cut_count(self) -> int:
        """How many samples lose their end, to `length` or to the model's limit."""
        return 0

    def batches(self, size: int, seed: int | None = None, among: Container[int] | None = None) -> Iterator[Batch]:
        """The readable samples once, or those `among` some: in order, or shuffled by the seed.

        The last batch may be smaller.
        """
        order = [index for index in self.order(seed) if among is None or index in among]
        pending: dict[int, Any] = {}
        any_read = False
        for index, sample in zip(order, self.load(order), strict=True):
            if sample is not None:
                pending[index], any_read = sample, True
            if pending and (len(pending) == size or index == order[-1]):
                yield Batch(list(pending), self.collate(list(pending.values())))
                pending = {}
        if not any_read:
            raise UserError(f"None of the samples in {self.name} can be read. Check the files.")

    def order(self, seed: int | None) -> Sequence[int]:
        """The samples' indices as `batches` goes through them."""
        return range(len(self)) if seed is None else random.Random(seed).sample(range(len(self)), len(self))

    def identity(self, setting: str) -> Identity:
        """How its first sample comes out. That shows what its key cannot, such as a file that a transform reads."""
        with seeded(0):
            return Identity(behaviour={f"{setting} {digest(self.key)[:8]}": sketches(self.at_length(None).example(1))})

    def class_count(self) -> int | None:
        """How many classes its labels name; None if it has none."""
        return None

    def example(self, size: int) -> Inputs:
        """Its first samples, up to this many."""
        return next(self.batches(size)).inputs

    def labels(self, outputs: int, known_classes: Sequence[str]) -> Labels | None:
        """Its labels, for a classifier with this many outputs and these names for them. None if it has none."""
        return None

    def label(self, index: int) -> str | None:
        """Return the sample's label as the data write it, such as a number or a transcript. None if it has none."""
        return None

    def sample_name(self, index: int) -> str:
        """What lets the user find a sample."""
        return f"number {index + 1}"

    def sample_digests(self) -> Iterable[str]:
        """A hash of each sample, by which one that is in two datasets is known. Empty if that cannot be told."""
        return ()

    def augment(self, model: torch.nn.Module) -> Callable[[Inputs], Inputs]:
        """A random change of a batch that gives this model further realistic inputs to learn from."""
        return lambda inputs: inputs
