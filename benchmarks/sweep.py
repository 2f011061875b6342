"""What the main sweep costs, start-up included, in eager batch-32 ResNet-18 calls (system allocator)."""

import sys
import tempfile
import time
from statistics import median

import torch
import torchvision

from benchmarks.product import timed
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


def main() -> int:
    before = unit_calls_s()
    with tempfile.TemporaryDirectory() as folder:
        cost = timed(folder, "-m", "batch_size=1,8,32", "prune=0,0.6", "device=cpu")
    seconds, peak_mb = cost.seconds, cost.peak_mb
    unit = median(before + unit_calls_s())
    targets = Targets()
    measured = f"{seconds / unit:.1f} calls ({seconds:.1f} s; a call takes {unit:.2f} s)"
    targets.add("the whole command", measured, "at most 70 calls", seconds / unit <= 70)
    targets.add("the largest process", f"{peak_mb:,.0f} MB", "at most 2,000 MB", peak_mb <= 2000)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
