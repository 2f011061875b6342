"""Does `optimize` end on time with the fastest model that holds? Every speed is from a race against eager fp32."""

import json
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.photos import MODEL, photos_parser
from benchmarks.product import sweep, timed
from benchmarks.rewrites import int8_settings, plain_int8, speedup_over
from benchmarks.sentences import DISTILBERT, MINILM, data_of, with_text_flag
from benchmarks.table import Targets
from pipeline import Result, read_result
from pipeline.core.stats.paired import paired_ratio
from pipeline.driver.decision.decide import decide
from pipeline.driver.processes.workers import fork_server
from pipeline.driver.report.names import short_name
from pipeline.driver.study.races import RacePlan, run_race
from pipeline.worker.steps.rebuild import rebuild

# All that the search covers of a network that it does not prune.
GRID = (
    *("runtime=eager,compile,onnxruntime,openvino", "precision=default,bf16,int8"),
    *("quantization=static,dynamic", "threads=1,2"),
)


@dataclass(frozen=True)
class Search:
    best: Result
    trials: list[Result]
    seconds: float
    peak_mb: float

    @property
    def original(self) -> Result:
        return self.trials[0]

    def __str__(self) -> str:
        figures = self.best.figures
        changed = f", {100 - figures['agreement']:.1f}% of the answers changed" if "agreement" in figures else ""
        return f"{short_name(self.best)}; loses {figures['quality_drop']:.2f}{changed}; {self.seconds:.0f} s"


def optimize(folder: Path, minutes: int, targets: Targets, *arguments: object) -> Search:
    folder.mkdir(parents=True)
    cost = timed(folder, "optimize", *arguments, "batch_size=1", "--minutes", minutes, "--output", "shipped")
    name = json.loads((folder / "shipped/manifest.json").read_text())["name"]
    trials = sorted(map(read_result, folder.glob("multirun/*/*/result.json")), key=lambda result: result.index)
    share = cost.seconds / 60 / minutes
    targets.add(f"{folder.name}: time used", f"{share:.0%}", "at most 110%", share <= 1.1)
    return Search(next(trial for trial in trials if trial.name == name), trials, cost.seconds, cost.peak_mb)


def speedups(original: Result, others: Sequence[Result]) -> list[float]:
    """From three races, since a race is brief."""
    entrants = list({result.id: result for result in (original, *others)}.values())
    timings = [run_race(RacePlan(results=entrants, min_calls=60), lambda step: None).timings for _ in range(3)]
    times = {result.id: [ms for race in timings for ms in race[result.id].rounds_ms] for result in entrants}
    return [paired_ratio(times[original.id], times[result.id]).estimate for result in others]


def best_of(results: Sequence[Result]) -> Result:
    (on,) = decide(results).machines
    return next(result for result in results if result.id == on.winner.result_id)


def add_seeds(name: str, found: list[Search], speeds: list[float], targets: Targets) -> None:
    for seed, (search, speed) in enumerate(zip(found, speeds, strict=True)):
        targets.add(f"{name}, seed {seed}", f"{speed:.2f}×: {search}", "", True)
    if len(speeds) > 1:
        spread = max(speeds) / min(speeds)
        targets.add(f"{name}: fastest seed over slowest", f"{spread:.3f}", "at most 1.1", spread <= 1.1)


def distilbert(root: Path, args, targets: Targets) -> None:
    model = (f"model=hf/{DISTILBERT}", *data_of(args.text), "--max-drop", 1)
    found = [optimize(root / f"distilbert-{n}", 8, targets, *model, f"seed={n}") for n in range(args.seeds)]
    add_seeds("DistilBERT", found, speedups(found[0].original, [search.best for search in found]), targets)
    peak_mb = max(search.peak_mb for search in found)
    targets.add("DistilBERT: the largest process", f"{peak_mb:,.0f} MB", "under 4,000", peak_mb < 4000)
    cache_mb = sum(file.stat().st_size for file in (root / "distilbert-0/.pipeline_cache").rglob("*")) / 1e6
    targets.add("DistilBERT: the cache that is left", f"{cache_mb:,.0f} MB", "under 1,000", cache_mb < 1000)
    gain = speedup_over(plain_int8(int8_settings(args.text, root)), rebuild(found[0].best, "cpu"))
    targets.add("DistilBERT against int8 with no rewrites", f"{gain:.2f}×", "at least 1.6", gain >= 1.6)


def resnet18(root: Path, args, targets: Targets) -> None:
    model = (*MODEL, f"data.eval={args.photos}/eval", f"data.calibration={args.photos}/calibration")
    found = [
        optimize(root / f"resnet18-{n}", 2, targets, *model, f"seed={n}", "--max-drop", 1) for n in range(args.seeds)
    ]
    (root / "grid").mkdir()
    start, cell = time.perf_counter(), best_of(sweep(root / "grid", *model, "batch_size=1", *GRID))
    share = found[0].seconds / (time.perf_counter() - start)
    of_grid, *speeds = speedups(found[0].original, [cell, *(search.best for search in found)])
    add_seeds("ResNet-18", found, speeds, targets)
    measured = f"{speeds[0] / of_grid:.3f} of {short_name(cell)}, at {of_grid:.2f}×"
    targets.add("ResNet-18 against the grid's best", measured, "at least 0.95", speeds[0] >= 0.95 * of_grid)
    targets.add("ResNet-18: time over the grid's", f"{share:.2f}", "at most 0.5", share <= 0.5)
    targets.add("ResNet-18 against eager", f"{speeds[0]:.2f}×", "at least 3", speeds[0] >= 3)


def minilm(root: Path, args, targets: Targets) -> None:
    found = optimize(root / "minilm", 5, targets, f"model=hf/{MINILM}", *data_of(args.text), "--max-drop", 1)
    add_seeds("MiniLM", [found], speedups(found.original, [found.best]), targets)


def resnet50(root: Path, args, targets: Targets) -> None:
    data = (f"data.eval={args.photos}/eval", f"data.calibration={args.photos}/calibration")
    found = optimize(root / "resnet50", 5, targets, "model=timm/resnet50.a1_in1k", *MODEL[1:], *data, "--max-drop", 2)
    add_seeds("ResNet-50", [found], speedups(found.original, [found.best]), targets)


CASES = {case.__name__: case for case in (distilbert, resnet18, minilm, resnet50)}


def main() -> int:
    parser, targets = with_text_flag(photos_parser(__doc__)), Targets()
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3, help="for DistilBERT and ResNet-18")
    parser.add_argument("--keep", type=Path, help="a folder to work in, which is left as it ends")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, fork_server(with_transformers=True):
        for name in args.cases:
            CASES[name](args.keep or Path(folder), args, targets)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
