"""Do the engines give real speed, and is it measured rightly? A pretrained ResNet-18 at batch 1."""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch

from benchmarks.photos import MODEL, photos_parser
from benchmarks.product import sweep
from benchmarks.table import Targets
from pipeline import Settings, Workload
from pipeline.core.results.formatting import number
from pipeline.core.settings.sections import MeasureSettings
from pipeline.driver.report.figures import speedup_words
from pipeline.driver.report.names import short_name
from pipeline.runtimes.openvino.runtime import properties
from pipeline.scenarios.rounds.together import Rounds
from pipeline.stages.runtime import runtime
from pipeline.worker.steps.chain import run_stages
from pipeline.worker.steps.environment import prepare_process

# Each comparison alternates its two sides this often, since the machine's speed wanders.
TRIALS = 25
BRIEF = MeasureSettings(max_seconds=1, threshold=1e-9)


def speed_and_accuracy(folder: str, photos: Path, targets: Targets) -> None:
    common = (*MODEL, f"data.eval={photos}/eval", f"data.calibration={photos}/calibration")
    results = sweep(folder, *common, "preset=runtimes")
    pruned = ("batch_size=1", "prune=0.6", "prune_method=channels", "precision=int8", "runtime=onnxruntime,openvino")
    narrowed = sweep(folder, *common, *pruned)
    print("| job | latency, ms | speed-up | top-1 | preparation, s |\n" + "| --- " * 5 + "|")
    for result in (r for r in results + narrowed if r.outcome == "done"):
        print(
            f"| {short_name(result)}{' int8 prune=0.6 channels' * (result in narrowed)} "
            f"| {number(result.final.latency_ms.estimate)} | {speedup_words(result.speedup)} "
            f"| {result.figures['top1']:.1f} | {result.figures.get('runtime.prepare_seconds', 0):.0f} |"
        )
    by_cell = {(r.settings["runtime"], r.settings["precision"]): r for r in results}
    for name in ("onnxruntime", "openvino"):
        speedup = by_cell[name, "fp32"].speedup
        targets.add(f"{name}, fp32", speedup_words(speedup), "at least 1.5", speedup.estimate >= 1.5)
    best = max((by_cell[name, "int8"] for name in ("onnxruntime", "openvino")), key=lambda r: r.speedup.estimate)
    drop = best.figures["top1_drop"]
    measured = f"{speedup_words(best.speedup)}, losing {drop:.1f} points"
    targets.add("best int8", measured, "at least 3, losing at most 1", best.speedup.estimate >= 3 and drop <= 1)
    speedup = max((r.speedup for r in narrowed), key=lambda speedup: speedup.estimate)
    targets.add("channels 0.6 with int8", speedup_words(speedup), "at least 6", speedup.estimate >= 6)


def latencies_ms(workloads: list[Workload]) -> list[float]:
    time.sleep(0.1)
    rounds = Rounds(workloads, BRIEF)
    rounds.run()
    return [rounds.timing(workload).latency_ms.estimate for workload in workloads]


def plain_loop_ms(workload: Workload) -> float:
    call, times, end = workload.bind(), [], time.perf_counter() + 0.4
    while (start := time.perf_counter()) < end:
        call()
        times.append(1000 * (time.perf_counter() - start))
    return median(times[len(times) // 4 :])


def benchmark_app_ms(workload: Workload, folder: str) -> float:
    config = Path(folder, "config.json")
    config.write_text(json.dumps({"CPU": properties("fp32", torch.get_num_threads())}))
    app = [Path(sys.executable).with_name("benchmark_app"), "-m", workload.engine.files[0], "-load_config", config]
    flags = ["-api", "sync", "-hint", "none", "-shape", "[1,3,224,224]", "-t", "1"]
    return float(re.search(r"Median:\s+([\d.]+)", subprocess.check_output([*app, *flags], text=True))[1])


def fairness(folder: str, targets: Targets) -> None:
    def settings(name: str) -> Settings:
        keys = dict(word.split("=") for word in MODEL)
        return Settings(**keys, batch_size=1, runtime=name, start_folder=folder)

    prepare_process(settings("eager"))
    workloads = {"eager": dict(run_stages(settings("eager")))["batching"]}
    workloads |= {name: runtime(workloads["eager"], settings(name)) for name in ("onnxruntime", "openvino")}
    trials = []
    for trial in range(TRIALS):
        # Before and after by turns, so that a drift favours neither side.
        before = [plain_loop_ms(workload) for workload in workloads.values()] if trial % 2 else None
        together = latencies_ms(list(workloads.values()))
        alone = before or [plain_loop_ms(workload) for workload in workloads.values()]
        trials.append([shared / own for shared, own in zip(together, alone, strict=True)])
    for name, ratios in zip(workloads, zip(*trials, strict=True), strict=True):
        off = median(ratios) - 1
        targets.add(f"{name} in shared rounds, against alone", f"{off:+.1%}", "within 5%", abs(off) <= 0.05)
    pair = [workloads["eager"], workloads["openvino"]]
    off = median(latencies_ms(pair)[1] / benchmark_app_ms(pair[1], folder) for _ in range(TRIALS)) - 1
    targets.add("OpenVINO against benchmark_app", f"{off:+.1%}", "within 5%", abs(off) <= 0.05)


def main() -> int:
    photos, targets = photos_parser(__doc__).parse_args().photos, Targets()
    with tempfile.TemporaryDirectory() as folder:
        speed_and_accuracy(folder, photos, targets)
        fairness(folder, targets)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
