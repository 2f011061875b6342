"""Keeping a workload's threads off each other's cores while other processes crowd the machine.

Beside one process that never rests, Linux can leave two of a model's threads on one core for good. Each then spins
through its time slice waiting for the other, and a call takes twenty times as long. Kept apart, as on an idle
machine, they lose only what the other process takes.
"""

import os
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def kept_apart(threads: Collection[int]) -> Iterator[None]:
    """Share the cores out among this thread and those with these ids, if there are enough for each to have its own."""
    caller = threading.get_native_id()
    everyone = [caller, *(thread for thread in threads if thread != caller)]
    cores = sorted(os.sched_getaffinity(caller)) if len(everyone) > 1 else []
    if len(everyone) > len(cores):
        yield
        return
    usual_cores = {}
    for thread in _own_threads():
        with suppress(ProcessLookupError):
            usual_cores[thread] = os.sched_getaffinity(thread)
    try:
        for index, thread in enumerate(everyone):
            if thread in usual_cores:
                _set_affinity(thread, cores[index :: len(everyone)])
        yield
    finally:
        # A thread that started meanwhile has inherited its parent's share.
        for thread in _own_threads():
            _set_affinity(thread, usual_cores.get(thread, cores))


def _own_threads() -> list[int]:
    return [int(entry.name) for entry in Path("/proc/self/task").iterdir()]


def _set_affinity(thread: int, cores: Collection[int]) -> None:
    """Confine the thread to these cores, unless it has ended."""
    with suppress(ProcessLookupError):
        os.sched_setaffinity(thread, cores)
