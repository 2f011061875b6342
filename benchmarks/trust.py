"""Are verdicts right on a shared machine? The product's measuring code, beside torch.utils.benchmark.

The peer times one workload and then the other, in as much time as the product took for the same
trial. It has no verdicts, so it is given Welch's test at 5% and the product's 2% threshold.
"""

import argparse
import math
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import product
from statistics import fmean, median

import numpy as np
import torch
from scipy import stats
from torch.utils.benchmark import Timer

from benchmarks import workloads
from benchmarks.neighbour import neighbour, saturation
from benchmarks.product import sweep
from benchmarks.table import Targets
from pipeline.core.results.interval import Interval
from pipeline.core.settings.sections import MeasureSettings
from pipeline.core.stats.verdict import verdict
from pipeline.measure.machine.allocator import pin_allocator
from pipeline.scenarios.rounds.together import Rounds
from pipeline.workload import Workload

TRIAL = MeasureSettings(max_seconds=3)
# A trial that gives no speed-up counts as not covering the truth, and as wrong by an endless amount.
NO_ANSWER = Interval(math.inf, math.nan, math.nan)
TRUTH = {"identical": 1.0, "planted": 1 / 1.05}


@dataclass(frozen=True)
class Scores:
    """Over the trials of one size under one load."""

    trials: int
    wrong: float
    covered: float
    found: float
    error: float

    @classmethod
    def of(cls, ratios: dict[str, list[Interval]]) -> "Scores":
        both = [(ratio, TRUTH[kind]) for kind in ratios for ratio in ratios[kind]]
        return cls(
            trials=len(ratios["identical"]),
            wrong=fmean(verdict(r, TRIAL.threshold) in ("faster", "slower") for r in ratios["identical"]),
            covered=fmean(ratio.low <= truth <= ratio.high for ratio, truth in both),
            found=fmean(verdict(ratio, TRIAL.threshold) == "slower" for ratio in ratios["planted"]),
            error=median(abs(ratio.estimate / truth - 1) for ratio, truth in both),
        )

    def __str__(self) -> str:
        return f"{self.trials} | {self.wrong:.1%} | {self.covered:.1%} | {self.found:.0%} | {self.error:.2%}"


def ours(before: Workload, after: Workload) -> Interval | None:
    rounds = Rounds([before, after], TRIAL)
    rounds.run((before, after))
    return rounds.speedup(before, after)


def peers(before: Workload, after: Workload, seconds: float) -> Interval:
    first, second = (
        Timer("call()", globals={"call": workload.bind()}, num_threads=torch.get_num_threads()).blocked_autorange(
            min_run_time=seconds / 2
        )
        for workload in (before, after)
    )
    estimate = first.median / second.median
    if min(len(first.times), len(second.times)) < 2:
        return Interval(estimate, 0, math.inf)
    interval = stats.ttest_ind(np.log(first.times), np.log(second.times), equal_var=False).confidence_interval()
    return Interval(estimate, math.exp(interval.low), math.exp(interval.high))


def score(size: str, busy: bool, trials: int, peer_trials: int) -> tuple[Scores, Scores]:
    own: dict[str, list[Interval]] = {kind: [] for kind in TRUTH}
    peer: dict[str, list[Interval]] = {kind: [] for kind in TRUTH}
    for kind in TRUTH:  # sizes them, while the machine is idle
        first, _ = getattr(workloads, kind)(size)
        print(f"{size}, {kind}: a call takes {workloads.call_ms(first):.3g} ms", file=sys.stderr)
    with neighbour(busy):
        for trial, kind in product(range(trials), TRUTH):
            pair = getattr(workloads, kind)(size)
            start = time.perf_counter()
            own[kind].append(ours(*pair) or NO_ANSWER)
            if trial * peer_trials % trials < peer_trials:  # spread evenly over the product's trials
                peer[kind].append(peers(*pair, time.perf_counter() - start))
    return Scores.of(own), Scores.of(peer)


def saturated(trials: int, targets: Targets) -> None:
    """A trial may give no speed-up here, but never one that is far from the idle machine's."""
    with tempfile.TemporaryDirectory() as folder:
        pair = workloads.converted(folder)
        idle = median(ratio.estimate for _ in range(5) if (ratio := ours(*pair)))
        print(f"idle: a call takes {workloads.call_ms(pair[0]):.3g} ms, and the ratio is {idle:.2f}", file=sys.stderr)
        with saturation():
            answers = [ratio for _ in range(trials) if (ratio := ours(*pair))]
    misses = [max(ratio.low / idle, idle / ratio.high, 1) for ratio in answers]
    worst = f", and the worst misses the idle ratio by a factor of {max(misses):.2f}" if misses else ""
    measured = f"{len(answers)} of {trials} trials gave an interval{worst}"
    targets.add("0.3 ms against ONNX Runtime, saturated", measured, "at most 1.5", max(misses, default=1) <= 1.5)


def against_plain_loop(trials: int = 20) -> float:
    """The product's latency over a plain loop's, taken just before and just after it."""

    def plain_ms(workload: Workload) -> list[float]:
        call, times = workload.bind(), []
        for _ in range(25):
            start = time.perf_counter()
            call()
            times.append(1000 * (time.perf_counter() - start))
        return times[5:]

    ratios = []
    for _ in range(trials):
        pair = workloads.identical("15 ms")
        rounds, before = Rounds(pair, MeasureSettings(max_seconds=1)), plain_ms(pair[1])
        rounds.run(pair)
        ratios.append(rounds.timing(pair[1]).latency_ms.estimate / median(before + plain_ms(pair[1])))
    return median(ratios)


def across_processes() -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        results = sweep(folder, "device=cpu", "batch_size=8", "input_shape=[3,112,112]", "repeat=range(6)")
    return [next(s.step_speedup.estimate for s in r.stages if s.name == "batching") for r in results]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50, help="of each kind, for each size and load")
    parser.add_argument("--peer-trials", type=int, default=10, help="of those, how many the peer gets (half at 250 ms)")
    parser.add_argument("--only", nargs=2, metavar=("SIZE", "LOAD"), help="one row, such as: '0.3 ms' saturated")
    args = parser.parse_args()
    pin_allocator()
    torch.set_grad_enabled(False)

    targets = Targets()
    print("| call | load | tool | trials of each kind | wrong verdicts | coverage | 5% found | median error |")
    print("| --- " * 8 + "|")
    for size, busy in product(workloads.SIZES, (False, True)):
        load = "neighbour" if busy else "idle"
        if args.only not in (None, [size, load]):
            continue
        own, peer = score(size, busy, args.trials, args.peer_trials // 2 if size == "250 ms" else args.peer_trials)
        print(f"| {size} | {load} | this | {own} |\n| | | peer | {peer} |", flush=True)
        where = f"{size}, {load}"
        targets.add(f"wrong verdicts, {where}", f"{own.wrong:.1%}", "at most 2%", own.wrong <= 0.02)
        targets.add(f"coverage, {where}", f"{own.covered:.1%}", "at least 92%", own.covered >= 0.92)
        if size == "15 ms":
            least = 0.8 if busy else 0.95
            targets.add(f"5% found, {where}", f"{own.found:.0%}", f"at least {least:.0%}", own.found >= least)
            targets.add(f"median error, {where}", f"{own.error:.2%}", "at most 0.6%", own.error <= 0.006)
            if busy:
                times = peer.error / own.error
                targets.add(f"the peer's error over ours, {where}", f"{times:.1f}", "at least 10", times >= 10)

    if args.only in (None, ["0.3 ms", "saturated"]):
        saturated(args.trials, targets)
    if args.only:
        return targets.report()
    off = against_plain_loop() - 1
    targets.add("latency against a plain loop", f"{off:+.1%}", "within 3%", abs(off) <= 0.03)
    ratios = across_processes()
    spread = (max(ratios) - min(ratios)) / (max(ratios) + min(ratios))
    measured = f"±{spread:.1%} ({min(ratios):.3f} to {max(ratios):.3f})"
    targets.add("batch 8 against batch 1, six processes", measured, "within ±2%", spread <= 0.02)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
