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
    """Make it, and use it, inside the workload's `active()`. A lone stream runs in the caller's thread."""

    def __init__(self, workload: Workload) -> None:
        self.sessions = [workload.session() for _ in range(workload.streams)]
        self._device, setting = workload.device, (workload.device, torch.get_num_threads())
        if workload.device.type == "cuda":  # the sessions' buffers were filled on this thread's stream
            torch.cuda.synchronize(workload.device)
        several = self.sessions if workload.streams > 1 else []
        self._threads = [ThreadPoolExecutor(1, initializer=_enter_thread, initargs=setting) for _ in several]

    def each(self, work: Callable[[int], T]) -> list[T]:
        """Call `work` with each stream's number, in that stream's thread, and wait for all of them."""
        if not self._threads:
            return [work(0)]
        running = [thread.submit(work, number) for number, thread in enumerate(self._threads)]
        wait(running)
        return [future.result() for future in running]

    def bind(self, inputs: Inputs) -> Callable[[], Any]:
        """The call that is timed: one on these inputs in every stream."""
        calls = [session(inputs) for session in self.sessions]
        if not self._threads:
            return calls[0]
        if self._device.type == "cuda":  # the inputs were written on another stream than those that read them
            torch.cuda.synchronize(self._device)
        return AtOnce(self, calls)


@dataclass(frozen=True)
class AtOnce:
    """A call for each stream."""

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


def _enter_thread(device: torch.device, threads: int) -> None:
    """PyTorch keeps all of these for each thread."""
    torch.get_num_threads()  # a thread's first use sets its count, which must not come after ours
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.cuda.set_stream(torch.cuda.Stream(device))
