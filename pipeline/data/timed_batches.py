"""The real samples that are timed: a batch for each round, whose lengths soon cover those of the whole dataset."""

from functools import lru_cache

from pipeline.core.errors import UserError
from pipeline.data.dataset import Dataset
from pipeline.workload.tensors import Inputs

# The samples that batches are drawn from, and the batches of each size that rounds choose among.
SAMPLES, BATCHES = 1024, 255
# A round needs its own batch and the one before it, at the job's batch size and at 1.
KEPT_BATCHES = 6


class TimedBatches:
    """Batches are drawn at random, as requests would arrive, and so are padded as much as real ones."""

    def __init__(self, dataset: Dataset) -> None:
        # The same for every seed, since jobs are compared through the workloads that they share.
        drawn = dataset.order(0)[:SAMPLES]
        samples = zip(drawn, dataset.load(drawn), strict=True)
        self._lengths = {index: dataset.length_of(sample) for index, sample in samples if sample is not None}
        if not self._lengths:
            raise UserError(f"None of the samples in {dataset.name} can be read. Check the files.")
        self._dataset = dataset
        self._by_length, self._collated = lru_cache(self._sorted_batches), lru_cache(KEPT_BATCHES)(self._collate)

    @property
    def vary(self) -> bool:
        """Whether the samples are of more than one length."""
        return len(set(self._lengths.values())) > 1

    def batch(self, size: int, round_: int) -> Inputs:
        """The batch of that round, on the CPU. Round 0 has one of the median length."""
        batches = self._by_length(size)
        return self._collated(batches[int(quantile_of_round(round_) * len(batches))])

    def _sorted_batches(self, size: int) -> list[tuple[int, ...]]:
        indices = list(self._lengths)
        starts = range(len(indices)) if size == 1 else (n * len(indices) // BATCHES for n in range(BATCHES))
        batches = (tuple(indices[(start + n) % len(indices)] for n in range(size)) for start in starts)
        return sorted(batches, key=lambda batch: max(map(self._lengths.__getitem__, batch)))

    def _collate(self, indices: tuple[int, ...]) -> Inputs:
        return self._dataset.collate([self._dataset.sample(index) for index in indices])


def quantile_of_round(round_: int) -> float:
    """1/2; then 1/4 and 3/4; then the eighths, and so on, in pairs about the median and spread evenly at any time."""
    if round_ <= 0:
        return 0.5
    pair, is_upper = divmod(round_ + 1, 2)
    lower = int(f"{pair:b}"[::-1], 2) / 2 ** (pair.bit_length() + 1)  # van der Corput's sequence, halved
    return 1 - lower if is_upper else lower
