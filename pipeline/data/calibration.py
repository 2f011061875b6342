"""The unlabelled samples that recovery and quantisation learn from."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice

import torch

from pipeline.core.errors import UserError
from pipeline.core.project import Project
from pipeline.core.settings.sections import DataSettings
from pipeline.data.dataset import Dataset
from pipeline.data.kinds import open_dataset
from pipeline.data.subset import Subset
from pipeline.data.synthetic import Synthetic
from pipeline.models.identity import with_identity
from pipeline.workload import Workload
from pipeline.workload.tensors import Inputs, to_device

# The samples of this many batches are sorted by length together, which cuts padding but keeps the order random.
SORTED_BATCHES = 16


@dataclass(frozen=True)
class _AllBut:
    """A container of every index except those that are left out."""

    left_out: frozenset[int]

    def __contains__(self, index: object) -> bool:
        return index not in self.left_out


@dataclass(frozen=True)
class Calibration:
    """A dataset's inputs in a seeded order, on the job's device."""

    dataset: Dataset
    device: torch.device
    seed: int
    # The indices of the samples that are kept back, so that a result can be checked on them.
    held_out: frozenset[int] = frozenset()
    # How many held-out samples `data.holdout` asks for.
    holdout: int = 0

    @property
    def key(self) -> object:
        """A cache key that changes whenever the batches would."""
        return self.dataset.key, self.seed, self.dataset.length, self.holdout

    @property
    def is_real(self) -> bool:
        """Whether the samples come from `data.calibration`. A model calibrated on random inputs is not fit to ship."""
        return self.dataset.is_real

    def __len__(self) -> int:
        return len(self.dataset) - len(self.held_out)

    def holding_out(self, most: int) -> "Calibration":
        """Return a copy that holds out up to `most` samples, and no more than a quarter of all.

        If `holdout` asks for more than that, it holds out that many.
        """
        order = self.dataset.order(self.seed)
        held_out_count = max(min(most, len(order) // 4), self.holdout)
        return replace(self, held_out=frozenset(order[len(order) - held_out_count :]))

    def unseen(self, start: int = 0, end: int | None = None) -> Subset:
        """Return the held-out samples, or a slice of them."""
        indices = [index for index in self.dataset.order(self.seed) if index in self.held_out]
        return Subset(self.dataset, indices[start:end])

    def learnt_digests(self) -> set[str]:
        """Return the hashes of the samples that a fit may learn from."""
        return {digest for index, digest in enumerate(self.dataset.sample_digests()) if index not in self.held_out}

    def once(self, size: int, epoch: int = 0) -> Iterator[Inputs]:
        """Yield one pass over the samples that are not held out.

        They are shuffled, so that no batch is all of one class. The last batch may be smaller.
        """
        for batch in self.dataset.batches(size, self.seed + epoch, _AllBut(self.held_out)):
            yield to_device(batch.inputs, self.device)

    def by_length(self, size: int, epoch: int = 0) -> Iterator[Inputs]:
        """Yield one pass as `once` does, but batch samples of similar length, so that little work goes into padding."""
        dataset = self.dataset
        shuffler = random.Random(self.seed + epoch)
        order = [index for index in dataset.order(self.seed + epoch) if index not in self.held_out]
        samples = (sample for sample in dataset.load(order) if sample is not None)
        while pool := sorted(islice(samples, SORTED_BATCHES * size), key=dataset.length_of):
            starts = range(0, len(pool), size)
            for start in shuffler.sample(starts, len(starts)):
                yield to_device(dataset.collate(pool[start : start + size]), self.device)

    def forever(self, size: int) -> Iterator[Inputs]:
        """Yield batches without end, in a new order for each pass over the samples."""
        for epoch in count():
            yield from self.by_length(size, epoch)


def calibrated_on(workload: Workload, calibration: Calibration) -> Workload:
    """Return the workload with the calibration samples added to its identity, unless they are random inputs."""
    if not calibration.is_real:
        return workload
    return with_identity(workload, calibration.dataset.identity("data.calibration"))


def is_calibrated(workload: Workload) -> bool:
    """Return whether a stage has fitted the workload to the samples of `data.calibration`."""
    return any(name.startswith("data.calibration") for name in workload.source.identity.behaviour)


def open_calibration(workload: Workload, data: DataSettings, seed: int, project: Project) -> Calibration:
    """Return the samples of `data.calibration`, or the workload's random inputs if that key is not set."""
    dataset: Dataset = Synthetic(workload.make_inputs)
    if data.calibration:
        dataset = open_dataset("data.calibration", data.calibration, workload, data, project)
    if data.holdout >= len(dataset):
        raise UserError(
            f"data.holdout={data.holdout} leaves none of the {len(dataset):,} samples of data.calibration. Lower it."
        )
    return Calibration(dataset, workload.device, seed, holdout=data.holdout).holding_out(0)
