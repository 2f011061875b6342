"""Are latencies under load right? Against queueing theory, an independent client, and OpenVINO's own tool."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks import client
from benchmarks.photos import MODEL
from benchmarks.product import command, sweep
from benchmarks.sentences import MINILM, data_of, with_text_flag
from benchmarks.table import Targets
from pipeline import Settings
from pipeline.core.settings.sections import MeasureSettings
from pipeline.scenarios.rounds.together import Rounds
from pipeline.worker.steps.chain import final_workload
from pipeline.worker.steps.environment import prepare_process

FIXED_TIME = """
import time, torch
class Net(torch.nn.Module):
    input_shape = (4,)
    def forward(self, x):
        end = time.perf_counter() + {seconds}
        time.sleep(max({seconds} - 0.0005, 0))
        while time.perf_counter() < end:
            pass
        return x
"""
SERVICE_MS = 8
# A busier queue remembers its past for longer, so its mean needs more requests.
REQUESTS_BY_LOAD = {0.3: 1500, 0.5: 3000, 0.8: 10_000}
LIMIT_MS, CLIENT_SECONDS, TURNS = 100, 20, 7


def theory(folder: str, text: Path, targets: Targets) -> None:
    def mean_ms(service_ms: float, rate: float, requests: int) -> float:
        Path(folder, "fixed.py").write_text(FIXED_TIME.format(seconds=service_ms / 1000))
        keys = ("model=fixed.py:Net", "device=cpu", "batch_size=1", "scenario=server", "measure=quick")
        (result,) = sweep(folder, *keys, f"rate={rate}", f"measure.min_calls={requests}")
        return result.figures["server.latency_mean_ms"]

    for load, requests in REQUESTS_BY_LOAD.items():
        expected = SERVICE_MS * (1 + load / (2 * (1 - load)))  # Pollaczek and Khinchine's formula
        off = mean_ms(SERVICE_MS, 1000 * load / SERVICE_MS, requests) / expected - 1
        targets.add(f"mean latency against M/D/1 at {load:.0%} load", f"{off:+.1%}", "within 10%", abs(off) <= 0.1)
    added = mean_ms(0, 100, 1000)
    targets.add("a request to a model that does nothing", f"{added:.2f} ms", "under 0.3", added < 0.3)


def minilm(folder: str, text: Path, targets: Targets) -> None:
    load = ("scenario=server", "rate=50", f"latency_limit_ms={LIMIT_MS}")
    grid = ("batch_size=1,4,16", "streams=1,2", "runtime=onnxruntime,openvino")
    start = time.monotonic()
    subprocess.run(
        command("-m", f"model=hf/{MINILM}", f"data.eval={text}/eval.tsv", *load, *grid), cwd=folder, check=True
    )
    seconds = time.monotonic() - start
    targets.add("MiniLM's sweep of 12 jobs, from an empty cache", f"{seconds:.0f} s", "under 300", seconds < 300)
    best = json.loads(subprocess.check_output(command("recommend", "--json"), cwd=folder))["machines"][0]["best"]
    subprocess.run(command("export", best["run_id"], "--output", "shipped"), cwd=folder, check=True)
    by_a_client(folder, text, best, targets)


def by_a_client(folder: str, text: Path, best: dict, targets: Targets) -> None:
    for share in (0.8, 1.3):
        rate = share * best["server"]["max_rate"]["estimate"]
        words = (client.__file__, Path(folder, "shipped"), text / "eval.tsv", rate, CLIENT_SECONDS)
        p99 = float(subprocess.check_output([sys.executable, "-P", *map(str, words)]))
        holds = share < 1
        what, target = f"an independent client at {share:.0%} of the highest rate", "at most" if holds else "over"
        targets.add(what, f"p99 {p99:,.0f} ms at {rate:.0f}/s", f"{target} {LIMIT_MS}", (p99 <= LIMIT_MS) == holds)


def optimize(folder: str, text: Path, targets: Targets) -> None:
    limits = ("--rate", 50, "--max-latency-ms", LIMIT_MS, "--minutes", 5, "--output", "shipped", "--json")
    words = command("optimize", f"model=hf/{MINILM}", *data_of(text), *limits)
    told = json.loads(subprocess.check_output(words, cwd=folder))
    best = told["machines"][0]["best"]
    targets.add(
        "optimize --rate 50", f"{told['seconds']:.0f} s, for {best['name']}", "under 300", told["seconds"] < 300
    )
    by_a_client(folder, text, best, targets)


def openvino(folder: str, text: Path, targets: Targets) -> None:
    keys = dict(word.split("=") for word in MODEL) | {"batch_size": 1, "runtime": "openvino", "start_folder": folder}
    threads = prepare_process(Settings(**keys))[0].threads
    workloads = [final_workload(Settings(**keys, streams=streams)) for streams in sorted({1, 2, threads})]
    app = [Path(sys.executable).with_name("benchmark_app"), "-m", workloads[0].engine.files[0], "-t", "3"]
    flags = ["-hint", "throughput", "-infer_precision", "f32", "-shape", "[1,3,224,224]"]
    ratios = []
    for _ in range(TURNS):
        rounds = Rounds(workloads, MeasureSettings(max_seconds=3, threshold=1e-9))
        rounds.run()
        theirs = float(re.search(r"Throughput:\s+([\d.]+)", subprocess.check_output([*app, *flags], text=True))[1])
        ratios.append([rounds.timing(workload).throughput.estimate / theirs for workload in workloads])
    best, streams = max((median(of), w.streams) for of, w in zip(zip(*ratios, strict=True), workloads, strict=True))
    measured = f"{best:.1%}, with streams={streams}"
    targets.add("ResNet-18's best throughput, of benchmark_app's", measured, "at least 95%", best >= 0.95)


def main() -> int:
    parts = {part.__name__: part for part in (theory, minilm, optimize, openvino)}
    parser = with_text_flag(argparse.ArgumentParser(description=__doc__))
    parser.add_argument("--only", choices=parts)
    args, targets = parser.parse_args(), Targets()
    for name in [args.only] if args.only else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](folder, args.text, targets)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
