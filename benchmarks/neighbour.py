"""Other work beside a benchmark: one process that works and rests by turns, or many that never rest."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_MULTIPLYING = """
import os, sys, torch
matrix = torch.randn(512, 512)
print(flush=True)
while os.getppid() == int(sys.argv[1]):
    matrix @ matrix
"""


@contextmanager
def neighbour(present: bool = True, spell_s: tuple[float, float] = (0.1, 1.0)) -> Iterator[None]:
    if not present:
        yield
        return
    process = subprocess.Popen([sys.executable, __file__, str(os.getpid()), *map(str, spell_s)])
    try:
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def saturation() -> Iterator[None]:
    """Two PyTorch processes, each with a thread for every core."""
    command = [sys.executable, "-c", _MULTIPLYING, str(os.getpid())]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    try:
        for process in processes:
            process.stdout.readline()
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


if __name__ == "__main__":
    shortest_s, longest_s = map(float, sys.argv[2:])
    time.sleep(random.uniform(0, longest_s) * random.getrandbits(1))  # so that it may start at rest
    while os.getppid() == int(sys.argv[1]):
        end = time.monotonic() + random.uniform(shortest_s, longest_s)
        while time.monotonic() < end:
            sum(range(1000))
        time.sleep(random.uniform(shortest_s, longest_s))
