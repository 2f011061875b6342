"""What the main sweep costs, start-up included, in eager batch-32 ResNet-18 calls (system allocator)."""

import sys
import tempfile
import time
from contextlib import suppress
from statistics import median

import psutil
import torch
import torchvision

from benchmarks.product import command
from benchmarks.table import Targets


def unit_calls_s(count: int = 8) -> list[float]:
    model, batch = torchvision.models.resnet18().eval(), torch.randn(32, 3, 224, 224)
    times = []
    with torch.no_grad():
        for _ in range(count + 1):
            start = time.perf_counter()
            model(batch)
            times.append(time.perf_counter() - start)
    return times[1:]


def timed_sweep() -> tuple[float, float]:
    """Seconds, and the largest resident size of any one process in MB."""
    peak_kb = 0
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        with psutil.Popen(command("-m", "batch_size=1,8,32", "prune=0,0.6", "device=cpu"), cwd=folder) as driver:
            # Seldom, since polling disturbs the jobs; the kernel keeps each process's peak meanwhile.
            while (exit_code := _ended(driver)) is None:
                with suppress(psutil.Error, OSError, StopIteration):
                    for process in [driver, *driver.children(recursive=True)]:
                        with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
                            peak_kb = max(peak_kb, next(int(s.split()[1]) for s in status if s.startswith("VmHWM")))
        assert exit_code == 0, "the sweep failed"
        return time.perf_counter() - start, peak_kb * 1024 / 1e6


def _ended(process: psutil.Popen) -> int | None:
    time.sleep(0.25)
    return process.poll()


def main() -> int:
    before = unit_calls_s()
    seconds, peak_mb = timed_sweep()
    unit = median(before + unit_calls_s())
    targets = Targets()
    measured = f"{seconds / unit:.1f} calls ({seconds:.1f} s; a call takes {unit:.2f} s)"
    targets.add("the whole command", measured, "at most 70 calls", seconds / unit <= 70)
    targets.add("the largest process", f"{peak_mb:,.0f} MB", "at most 2,000 MB", peak_mb <= 2000)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
