"""Running the product's own command in a folder, and reading what it measured."""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from pipeline import Result, read_result


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "pipeline", *map(str, arguments)]


def sweep(folder: Path | str, *arguments: object) -> list[Result]:
    """The results of one untracked sweep, in its order."""
    before = set(Path(folder).glob("multirun/*/*/result.json"))
    done = subprocess.run(command("-m", "tracking.enabled=false", *arguments), cwd=folder, stdout=sys.stderr)
    assert done.returncode not in (1, 2), "the sweep failed"
    new = set(Path(folder).glob("multirun/*/*/result.json")) - before
    return sorted(map(read_result, new), key=lambda result: result.index)


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float  # of the largest process
    worker_peak_mb: float
    driver_mb: list[float]  # its resident size over time


def timed(folder: Path | str, *arguments: object) -> Cost:
    peaks, worker_peaks, driver_mb = [0.0], [0.0], []
    start = time.perf_counter()
    with psutil.Popen(command(*arguments), cwd=folder, stdout=sys.stderr) as driver:
        while driver.poll() is None:
            time.sleep(0.25)  # seldom, since polling disturbs the jobs; the kernel keeps each peak meanwhile
            with suppress(psutil.Error, OSError, StopIteration):
                driver_mb.append(driver.memory_info().rss / 1e6)
                for process in [driver, *driver.children(recursive=True)]:
                    status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
                    peaks.append(next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6)
                    if driver.pid not in (process.pid, process.ppid()):
                        worker_peaks.append(peaks[-1])
        assert driver.poll() == 0, "the command failed"
    return Cost(time.perf_counter() - start, max(peaks), max(worker_peaks), driver_mb)


def tiny_model(folder: Path | str) -> tuple[str, ...]:
    """Settings for jobs that are nearly all overhead."""
    Path(folder, "net.py").write_text("import torch\n\ndef build():\n    return torch.nn.Linear(8, 8)\n")
    return "model=net.py:build", "input_shape=[8]", "device=cpu", "measure.max_seconds=0.1"
