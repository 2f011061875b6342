"""What the main sweep costs and advises, and whether a sweep's cells are on one scale.

The cost includes start-up, and is counted in eager batch-32 ResNet-18 calls (system allocator).
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from statistics import median

import torch
import torchvision

from benchmarks.product import command, timed
from benchmarks.scale import one_scale
from benchmarks.table import Targets


def unit_calls_s(count: int = 4) -> list[float]:
    model, batch = torchvision.models.resnet18().eval(), torch.randn(32, 3, 224, 224)
    times = []
    with torch.no_grad():
        for _ in range(count + 1):
            start = time.perf_counter()
            model(batch)
            times.append(time.perf_counter() - start)
    return times[1:]


def cost(sweeps: int, targets: Targets) -> None:
    calls, seconds, peaks_mb, named, before = [], [], [], [], unit_calls_s()
    for _ in range(sweeps):
        with tempfile.TemporaryDirectory() as folder:
            spent = timed(folder, "-m", "batch_size=1,8,32", "prune=0,0.6", "device=cpu")
            advice = json.loads(subprocess.check_output(command("recommend", "--json"), cwd=folder))
        after = unit_calls_s()
        calls.append(spent.seconds / median(before + after))
        seconds.append(spent.seconds)
        peaks_mb.append(spent.peak_mb)
        named.append(advice["machines"][0]["best"]["settings"]["prune"] == 0)
        before = after
    measured = f"{median(calls):.1f} calls ({min(calls):.1f} to {max(calls):.1f}; {median(seconds):.0f} s)"
    targets.add("the whole command", measured, "at most 38 calls", median(calls) <= 38)
    targets.add("the largest process", f"{max(peaks_mb):,.0f} MB", "at most 2,000 MB", max(peaks_mb) <= 2000)
    targets.add("`recommend` names `prune=0`", f"{sum(named)} of {sweeps}", "all", all(named))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=10, help="of each kind")
    parser.add_argument("--only", choices=("cost", "scale"))
    args, targets = parser.parse_args(), Targets()
    for name, part in (("cost", cost), ("scale", one_scale)):
        if args.only in (None, name):
            part(args.sweeps, targets)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
