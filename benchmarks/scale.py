"""Are a sweep's cells on one scale? Sweeps of ResNet-18 at 112 px, by turns idle and beside a neighbour.

At each batch size, three cells have one speed, since dense kernels do the same work on zeros. A fourth
takes 10% longer. The true time of a cell is from the raw latencies of all the idle sweeps' unoptimised jobs.
"""

import sys
import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import fmean, median

from benchmarks.neighbour import neighbour
from benchmarks.product import sweep
from benchmarks.table import Targets
from pipeline import Result
from pipeline.driver.decision.decide import decide
from pipeline.driver.report.decided import Decided

SIZES = (1, 8)
JOBS = 8
PLANTED = 0.1
BURSTS_S = (3.0, 12.0)
FILES = {
    "slowed.py": """
import time

import torch


class Slowed(torch.nn.Module):
    def __init__(self, model, share):
        super().__init__()
        self.model, self.share = model, share

    def forward(self, images):
        start = time.perf_counter()
        outputs = self.model(images)
        end = start + (1 + self.share) * (time.perf_counter() - start)
        while time.perf_counter() < end:
            pass
        return outputs


def slow(workload, share):
    return workload.replace(model=Slowed(workload.model, share)) if share else workload
""",
    "stage/slow.yaml": "_target_: slowed.slow\nshare: 0\n",
    "preset/scale.yaml": f"""
cells:
  - {{batch_size: "1,8", prune: "0,0.3,0.6"}}
  - {{batch_size: "1,8", prune: 0.3, stage.slow.share: {PLANTED}}}
""",
}
SETTINGS = ("preset=scale", "stages=[setup,gpu_move,batching,pruning,slow]", "input_shape=[3,112,112]", "device=cpu")


def one_sweep(busy: bool) -> list[Result]:
    with tempfile.TemporaryDirectory() as folder, neighbour(busy, BURSTS_S):
        for name, text in FILES.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(text)
        results = sweep(folder, "--config-dir", folder, *SETTINGS)
    return [
        result for result in Decided.of(decide(results), results).results if "adjusted.latency_ms" in result.figures
    ]


def adjusted_ms(result: Result) -> float:
    return result.figures["adjusted.latency_ms"]


def raw_ms(result: Result) -> float:
    return result.final.latency_ms.estimate


def slowed_by(result: Result) -> float:
    return result.settings["stage"]["slow"]["share"]


def cells(results: list[Result], size: int, share: float = 0) -> list[Result]:
    return [result for result in results if (result.final.batch_size, slowed_by(result)) == (size, share)]


def spreads(sweeps: list[list[Result]], ms: Callable[[Result], float]) -> list[float]:
    """Largest over smallest among the cells of equal speed, for each sweep and batch size."""
    times = [[ms(result) for result in cells(results, size)] for results, size in product(sweeps, SIZES)]
    return [max(alike) / min(alike) for alike in times if alike]


def ranked_rightly(sweeps: list[list[Result]], ms: Callable[[Result], float]) -> float:
    return fmean(
        ms(slow) > ms(other)
        for results, size in product(sweeps, SIZES)
        for slow, other in product(cells(results, size, PLANTED), cells(results, size))
    )


def one_scale(count: int, targets: Targets) -> None:
    loads: dict[str, list[list[Result]]] = {"idle": [], "neighbour": []}
    for _, load in product(range(count), loads):
        loads[load].append(one_sweep(load == "neighbour"))
        print(load, *(f"{adjusted_ms(r):.1f} ({raw_ms(r):.1f})" for r in loads[load][-1]), file=sys.stderr)
    add_targets(loads, targets)


def add_targets(loads: dict[str, list[list[Result]]], targets: Targets) -> None:
    unoptimised = {
        (load, size): [r for results in sweeps for r in cells(results, size) if not r.settings["prune"]]
        for (load, sweeps), size in product(loads.items(), SIZES)
    }
    true_ms = {size: median(map(raw_ms, unoptimised["idle", size])) for size in SIZES}
    for load, sweeps in loads.items():
        print(f"{load}: {sum(map(len, sweeps))} of {JOBS * len(sweeps)} jobs were measured", file=sys.stderr)
        adjusted, raw = spreads(sweeps, adjusted_ms), spreads(sweeps, raw_ms)
        measured = (
            f"median {median(adjusted):.3f}, worst {max(adjusted):.3f}, {sum(s <= 1.05 for s in adjusted)} of "
            f"{len(adjusted)} within 5% (raw: median {median(raw):.2f}, worst {max(raw):.2f})"
        )
        targets.add(f"cells of equal speed, largest over smallest, {load}", measured, "1.05", max(adjusted) <= 1.05)
        right = ranked_rightly(sweeps, adjusted_ms)
        measured = f"{right:.0%} (raw: {ranked_rightly(sweeps, raw_ms):.0%})"
        targets.add(f"a planted 10% ranked rightly, {load}", measured, "at least 95%", right >= 0.95)
        ends = [
            [
                r.figures[f"adjusted.latency_ms_{end}"] / true_ms[r.final.batch_size] / (1 + slowed_by(r))
                for end in ("low", "high")
            ]
            for results in sweeps
            for r in results
        ]
        covered, width = (
            fmean(low <= 1 <= high for low, high in ends),
            median((high / low) ** 0.5 for low, high in ends),
        )
        measured = f"{covered:.0%}, at a median of ±{width - 1:.0%}"
        targets.add(f"adjusted intervals that cover, {load}", measured, "at least 90%", covered >= 0.9)
    for size in SIZES:
        idle, busy = (median(map(adjusted_ms, unoptimised[load, size])) for load in loads)
        off = busy / idle - 1
        targets.add(
            f"adjusted latency, neighbour against idle, batch {size}", f"{off:+.1%}", "within 15%", abs(off) <= 0.15
        )
