"""A bursty CPU neighbour: one process that works and rests by turns, each for 0.1 to 1 s."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def neighbour(present: bool = True) -> Iterator[None]:
    if not present:
        yield
        return
    process = subprocess.Popen([sys.executable, __file__, str(os.getpid())])
    try:
        yield
    finally:
        process.kill()
        process.wait()


if __name__ == "__main__":
    while os.getppid() == int(sys.argv[1]):
        end = time.monotonic() + random.uniform(0.1, 1.0)
        while time.monotonic() < end:
            sum(range(1000))
        time.sleep(random.uniform(0.1, 1.0))
