"""The real samples that are timed: a batch for each round, whose lengths soon cover those of the whole dataset."""

import math
from functools import lru_cache

from pipeline.core.errors import UserError
from pipeline.data.dataset import Dataset
from pipeline.workload import Workload
from pipeline.workload.tensors import Inputs

# Batches are drawn from at most this many samples, so that a large dataset is not read in full.
SAMPLES = 1024
# An image shows its size only once it has been preprocessed, so fewer of those are drawn.
IMAGES = 64
# Rounds choose among this many batches of each size. At batch size 1, they choose among all the samples.
BATCHES = 255
# A round needs its own batch and the one before it, at the job's batch size and at 1.
KEPT_BATCHES = 6


class TimedBatches:
    """Real batches for timing. They are drawn at random as requests would arrive, so they are padded as much."""

    def __init__(self, dataset: Dataset, workload: Workload) -> None:
        # The draw is the same for every seed, since jobs are compared through the workloads that they share.
        drawn = dataset.order(0)[: IMAGES if workload.takes_any_image_size else SAMPLES]
        sizes = {}
        for index, sample in zip(drawn, dataset.load(drawn), strict=True):
            if sample is not None and workload.takes_any_image_size:
                sizes[index] = workload.sizes_of(dataset.at_length(None).collate([sample]))
            elif sample is not None:
                sizes[index] = (dataset.length_of(sample),)
        self._lengths = {index: math.prod(size) for index, size in sizes.items()}
        # This says whether the samples are of more than one size.
        self.vary = len(set(sizes.values())) > 1
        if not self._lengths:
            raise UserError(f"None of the samples in {dataset.name} can be read. Check the files.")
        self._dataset = dataset
        self._by_length = lru_cache(self._sorted_batches)
        self._collated = lru_cache(KEPT_BATCHES)(self._collate)

    def batch(self, size: int, round_: int) -> Inputs:
        """Return the batch of that round, on the CPU. Round 0 gets a batch of the median length."""
        batches = self._by_length(size)
        return self._collated(batches[int(quantile_of_round(round_) * len(batches))])

    def _sorted_batches(self, size: int) -> list[tuple[int, ...]]:
        """Return the sample indices of each batch of this size, sorted by the batch's longest sample."""
        indices = list(self._lengths)
        starts = range(len(indices)) if size == 1 else (n * len(indices) // BATCHES for n in range(BATCHES))
        batches = (tuple(indices[(start + n) % len(indices)] for n in range(size)) for start in starts)
        return sorted(batches, key=lambda batch: max(map(self._lengths.__getitem__, batch)))

    def _collate(self, indices: tuple[int, ...]) -> Inputs:
        return self._dataset.collate([self._dataset.sample(index) for index in indices])


def quantile_of_round(round_: int) -> float:
    """Return the quantile of batch length that a round is timed on.

    The sequence is 1/2, then 1/4 and 3/4, then the eighths, and so on. It runs in pairs about the median, and is spread
    evenly wherever it stops.
    """
    if round_ <= 0:
        return 0.5
    pair, is_upper = divmod(round_ + 1, 2)
    # This is van der Corput's sequence, halved: the pair's binary digits are mirrored about the point.
    reversed_bits = int(f"{pair:b}"[::-1], 2)
    lower = reversed_bits / 2 ** (pair.bit_length() + 1)
    return 1 - lower if is_upper else lower
