"""Reading samples in parallel, in order, and only a few ahead."""

import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from pipeline.core.errors import UserError

# A machine with many cores starts no more reading threads or processes than this.
MAX_READERS = 8
# Each reader is at most this many samples ahead, which bounds the memory that they take.
AHEAD_PER_READER = 4
# Fewer samples than this are read before processes would have started.
WORTH_PROCESSES = 64


def _reader_count() -> int:
    return min(max(torch.get_num_threads(), 2), MAX_READERS)


def in_threads(read: Callable[[int], Any], indices: Sequence[int]) -> Iterator[Any]:
    """Yield `read(index)` for each index, in order. Threads suit file decoding, for which libraries release the GIL."""
    pool = ThreadPoolExecutor(_reader_count())
    waiting: deque[Future[Any]] = deque()
    try:
        for index in indices:
            waiting.append(pool.submit(read, index))
            if len(waiting) > AHEAD_PER_READER * _reader_count():
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class _Pickled(Dataset[bytes]):
    """A dataset of pickled samples. Tensors would go through shared memory, of which a container has little."""

    def __init__(self, read: Callable[[int], Any]) -> None:
        self._read = read

    def __getitem__(self, index: int) -> bytes:
        try:
            return pickle.dumps(self._read(index))
        except UserError as error:  # If it were raised here, the loader would put a traceback into its message.
            return pickle.dumps(error)


def in_processes(read: Callable[[int], Any], indices: Sequence[int]) -> Iterator[Any]:
    """Yield `read(index)` for each index, in order, from worker processes where those are worth starting.

    This is for the user's code, which is written for a DataLoader's workers and need not be safe in threads.
    """
    if len(indices) < WORTH_PROCESSES or sys.platform != "linux":
        yield from map(read, indices)
        return
    loader = DataLoader(
        _Pickled(read),
        batch_size=None,
        sampler=indices,
        num_workers=_reader_count(),
        prefetch_factor=AHEAD_PER_READER,
        multiprocessing_context="fork",
        generator=torch.Generator(),
    )
    for sample in map(pickle.loads, loader):
        if isinstance(sample, UserError):
            raise sample
        yield sample
