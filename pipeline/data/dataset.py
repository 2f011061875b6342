"""What evaluation, calibration, recovery and the check of a conversion all draw their samples from."""

import copy
import json
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.core.cache import digest
from pipeline.core.errors import UserError
from pipeline.core.identity import Identity
from pipeline.core.project import Project
from pipeline.core.settings.sections import DataSettings
from pipeline.data.loading import in_threads
from pipeline.data.model_classes import ModelClasses
from pipeline.models.identity import seeded, sketches
from pipeline.workload.tensors import Inputs, concatenate, tensors_in

NO_LABEL = -1

SORTED_BATCHES = 8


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
    # A second mapping to the outputs, if the data could as well mean that one.
    other_reading: "Labels | None" = None
    # What the data call the class of each output.
    names: Mapping[int, str] = field(default_factory=dict)


class Dataset(ABC):
    """Samples in the form that one model takes, with however many tensors that is."""

    # Messages call the dataset by this name, which is usually its setting and value.
    name: str
    # This is False for random inputs, which say nothing about a model's real use.
    is_real = True
    # Its samples are texts, images or clips, which the model's own processor encodes.
    gives_raw_samples = False
    # These notes are shown with any scores that were taken on the dataset.
    notes: Sequence[str] = ()
    # If this is set, every sample is padded or cut to it.
    length: int | None = None
    # The data give these names to their class numbers.
    class_names: Sequence[str] = ()
    # This is the file of `data.classes`, and the encoding of `data.encoding`.
    class_list: Path | None = None
    encoding: str | None = None

    @property
    @abstractmethod
    def key(self) -> tuple[object, ...]:
        """A cache key of the content, which changes whenever a sample would."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample(self, index: int) -> Any:
        """Return one sample as `collate` takes it, or None if it cannot be read. Several threads call this at once."""

    def item(self, index: int) -> Any:
        """Return a sample as a user would give it to an export, such as a file's path, or None if it cannot be."""
        return self.sample(index) if self.gives_raw_samples else None

    def collate(self, samples: Sequence[Any]) -> Inputs:
        """Return one batch on the CPU, nested as the model's inputs are. By default each sample is a batch of one."""
        return concatenate(samples)

    def load(self, indices: Sequence[int]) -> Iterator[Any]:
        """Yield the samples at these indices in order, reading only a few ahead."""
        return in_threads(self.sample, indices)

    def length_of(self, sample: Any) -> int:
        """Return a number that is larger for a longer sample."""
        return sum(tensor.numel() for tensor in tensors_in(self.collate([sample])))

    def at_length(self, length: int | None) -> Self:
        """Return a copy whose samples are padded or cut to this length. With None, each keeps its own length."""
        changed = copy.copy(self)
        changed.length = length
        return changed

    def cut_count(self) -> int:
        """Return how many samples are cut short, by `length` or by the model's limit."""
        return 0

    def batches(self, size: int, seed: int | None = None, among: Container[int] | None = None) -> Iterator[Batch]:
        """Yield the readable samples once, in batches: in order, or shuffled by the seed.

        With `among`, only the samples at those indices are taken. The last batch may be smaller.
        """
        order = [index for index in self.order(seed) if among is None or index in among]
        pending: dict[int, Any] = {}
        any_read = False
        for index, sample in zip(order, self.load(order), strict=True):
            if sample is not None:
                pending[index] = sample
                any_read = True
            if pending and (len(pending) == size or index == order[-1]):
                yield Batch(list(pending), self.collate(list(pending.values())))
                pending = {}
        if not any_read:
            raise UserError(f"None of the samples in {self.name} can be read. Check the files.")

    def batches_of_like_length(self, size: int) -> Iterator[Batch]:
        """Yield the readable texts once. Those of SORTED_BATCHES batches at a time are sorted by their length."""
        readable = ((index, sample) for index, sample in enumerate(self.load(self.order(None))) if sample is not None)
        while pool := list(islice(readable, SORTED_BATCHES * size)):
            pool.sort(key=lambda pair: len(str(pair[1])))
            for start in range(0, len(pool), size):
                indices, samples = zip(*pool[start : start + size], strict=True)
                yield Batch(list(indices), self.collate(list(samples)))

    def order(self, seed: int | None) -> Sequence[int]:
        """Return the samples' indices in the order in which `batches` goes through them."""
        return range(len(self)) if seed is None else random.Random(seed).sample(range(len(self)), len(self))

    def identity(self, setting: str) -> Identity:
        """Return a fingerprint of the first sample as the model gets it.

        It shows changes that `key` cannot, such as one in a file that a transform reads.
        """
        with seeded(0):
            return Identity(behaviour={f"{setting} {digest(self.key)[:8]}": sketches(self.at_length(None).example(1))})

    def class_count(self) -> int | None:
        """Return how many classes the labels name, or None if there are no labels."""
        return None

    def example(self, size: int) -> Inputs:
        """Return a batch of the first samples, up to this many."""
        return next(self.batches(size)).inputs

    def labels(self, outputs: int, known_classes: Sequence[str]) -> Labels | None:
        """Return the labels for a classifier with this many outputs and these names, or None if there are none."""
        return None

    def label(self, index: int) -> str | None:
        """Return the sample's label as the data write it, such as a number or a transcript. None if it has none."""
        return None

    def target(self, index: int) -> Any:
        """Return the label of a sample whose task has a table form, as lists, dicts and numbers, or None."""
        return json.loads(self.label(index) or "null")

    def model_classes(self, outputs: int, known_classes: Sequence[str]) -> ModelClasses:
        """Return the classes of a model with this many outputs and these names, with the user's class list."""
        return ModelClasses(outputs, known_classes, self.class_list, self.encoding)

    def _take_class_list(self, data: DataSettings, project: Project) -> None:
        self.class_list = project.path(data.classes) if data.classes else None
        self.encoding = data.encoding

    def sample_name(self, index: int) -> str:
        """Return a name by which the user can find the sample."""
        return f"number {index + 1}"

    def sample_digests(self) -> Iterable[str]:
        """Return a hash of each sample, to find those that are in two datasets. It is empty if hashes are unknown."""
        return ()

    def augment(self, model: torch.nn.Module) -> Callable[[Inputs], Inputs]:
        """Return a function that changes a batch at random, to give this model more realistic inputs to learn from."""
        return lambda inputs: inputs
