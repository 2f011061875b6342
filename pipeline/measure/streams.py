"""Calling one workload several times at once: a thread, a session and, on CUDA, a stream for each."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

import torch

from pipeline.workload import Workload
from pipeline.workload.tensors import Inputs

T = TypeVar("T")


class Streams:
    """A workload's sessions, each with a thread of its own. A lone stream runs in the caller's thread.

    Create it, and use it, inside the workload's `active()`.
    """

    def __init__(self, workload: Workload) -> None:
        self.sessions = [workload.session() for _ in range(workload.streams)]
        self._device = workload.device
        thread_setup = (workload.device, torch.get_num_threads())
        if workload.device.type == "cuda":
            # The sessions' buffers were filled on this thread's stream, and other streams will read them.
            torch.cuda.synchronize(workload.device)
        self._threads: list[ThreadPoolExecutor] = []
        if workload.streams > 1:
            self._threads = [
                ThreadPoolExecutor(1, initializer=_set_up_thread, initargs=thread_setup) for _ in self.sessions
            ]

    def each(self, work: Callable[[int], T]) -> list[T]:
        """Call `work` with each stream's number, in that stream's thread, and wait for all of them."""
        if not self._threads:
            return [work(0)]
        running = [thread.submit(work, number) for number, thread in enumerate(self._threads)]
        wait(running)
        return [future.result() for future in running]

    def bind(self, inputs: Inputs) -> Callable[[], Any]:
        """Return the function to be timed, which calls the workload on these inputs once in every stream."""
        calls = [session(inputs) for session in self.sessions]
        if not self._threads:
            return calls[0]
        if self._device.type == "cuda":
            # The inputs were written on another stream than those that read them.
            torch.cuda.synchronize(self._device)
        return AtOnce(self, calls)


@dataclass(frozen=True)
class AtOnce:
    """A callable that makes one call in each stream at the same time, and waits for all of them."""

    streams: Streams
    calls: Sequence[Callable[[], Any]]

    def __call__(self) -> list[Any]:
        return self.streams.each(lambda number: self.calls[number]())

    def back_to_back(self, total: int) -> None:
        """Make this many calls in all. No stream waits for another."""
        begun = count()

        def keep_calling(number: int) -> None:
            while next(begun) < total:
                self.calls[number]()

        self.streams.each(keep_calling)


def _set_up_thread(device: torch.device, threads: int) -> None:
    """Set the thread count, gradient mode, device and CUDA stream, which PyTorch keeps for each thread."""
    # PyTorch sets a thread's count on first use, which would overwrite ours if it came later.
    torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.cuda.set_stream(torch.cuda.Stream(device))
