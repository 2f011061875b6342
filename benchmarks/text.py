"""Is DistilBERT scored and timed rightly at its sentences' own lengths, and what does int8 give?"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.product import sweep, timed
from benchmarks.sentences import DISTILBERT, MINILM, data_of, with_text_flag
from benchmarks.table import Targets
from pipeline import Result, Workload
from pipeline.core.results.formatting import number
from pipeline.core.results.stored_settings import settings_of
from pipeline.core.settings.sections import MeasureSettings
from pipeline.driver.report.figures import speedup_words
from pipeline.driver.report.names import short_name
from pipeline.scenarios.rounds.together import Rounds
from pipeline.worker.steps.environment import prepare_process
from pipeline.worker.steps.rebuild import rebuild
from pipeline.workload.engine import Engine
from pipeline.workload.runner import BATCH, LENGTH

PUBLISHED = "91.06"


def speed_and_accuracy(folder: str, text: Path, targets: Targets) -> list[Result]:
    grid = ("runtime=eager,onnxruntime,openvino", "precision=default,int8", "quantization=static,dynamic")
    results = sweep(folder, f"model=hf/{DISTILBERT}", "device=cpu", "batch_size=1", *data_of(text), *grid)
    results = [result for result in results if result.outcome == "done"]
    print("| job | latency, ms | speed-up | accuracy |\n" + "| --- " * 4 + "|")
    for result in results:
        latency, speedup = number(result.final.latency_ms.estimate), speedup_words(result.speedup)
        print(f"| {short_name(result)} | {latency} | {speedup} | {result.figures['top1']:.2f} |")
    reference = f"{results[0].figures['reference.top1']:.2f}"
    targets.add("the unoptimised accuracy", reference, PUBLISHED, reference == PUBLISHED)
    int8 = [result for result in results if result.settings["precision"] == "int8"]
    best, least = max((r.speedup for r in int8), key=lambda s: s.estimate), min(r.figures["top1_drop"] for r in int8)
    targets.add("the best int8", speedup_words(best), "at least 4", best.estimate >= 4)
    targets.add("int8's smallest loss", f"{least:.2f} points", "at most 1", least <= 1)
    return results


class ByHand(Engine):
    """A script's own call, so that it can take turns in the product's rounds."""

    identity, has_own_threads, free_axes = "by hand", True, frozenset({BATCH, LENGTH})

    def __init__(self, run: Callable[[dict[str, Any]], Any]) -> None:
        self._run = run

    def session(self):
        return lambda inputs: partial(self._run, {name: tensor.numpy() for name, tensor in inputs.items()})

    def export(self, workload, folder):
        raise NotImplementedError


def by_hand(runtime: str, measured: Workload) -> Workload:
    """As each library's own tutorial runs a model, on the same converted file."""
    if runtime == "eager":
        from transformers import AutoModelForSequenceClassification

        return measured.replace(model=AutoModelForSequenceClassification.from_pretrained(DISTILBERT))
    file = str(measured.engine.files[0])
    if runtime == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the other side
        return measured.replace(engine=ByHand(partial(onnxruntime.InferenceSession(file, options).run, None)))
    import openvino

    options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    options["INFERENCE_NUM_THREADS"] = torch.get_num_threads()
    options["ENABLE_HYPER_THREADING"] = True
    return measured.replace(engine=ByHand(openvino.compile_model(file, "CPU", options)))


def against_scripts(results: list[Result], targets: Targets) -> None:
    prepare_process(settings_of(results[0]))
    for result in (result for result in results if result.settings["quantization"] == "static"):
        ours = rebuild(result, "cpu")
        script = by_hand(result.settings["runtime"], ours)
        rounds = Rounds([script, ours], MeasureSettings(max_seconds=10, threshold=1e-9))
        rounds.run((script, ours))
        off = 1 / rounds.speedup(script, ours).estimate - 1
        targets.add(f"{short_name(result)}, against a script", f"{off:+.1%}", "within 5%", abs(off) <= 0.05)


def memory(folder: str, text: Path, targets: Targets) -> None:
    header, *rows = (text / "eval.tsv").read_text().splitlines(keepends=True)
    peaks = []
    for copies in (1, 10):
        Path(folder, "rows.tsv").write_text(header + "".join(rows) * copies)
        job = (f"model=hf/{MINILM}", "data.eval=rows.tsv", "batch_size=8", "measure=quick", "tracking.enabled=false")
        peaks.append(timed(folder, *job).worker_peak_mb)
    measured = f"{peaks[1] / peaks[0]:.3f} ({peaks[0]:.0f} MB, then {peaks[1]:.0f} MB)"
    targets.add("MiniLM's peak memory with ten times the rows", measured, "at most 1.1", peaks[1] <= 1.1 * peaks[0])


def main() -> int:
    text, targets = with_text_flag(argparse.ArgumentParser(description=__doc__)).parse_args().text, Targets()
    with tempfile.TemporaryDirectory() as folder:
        results = speed_and_accuracy(folder, text, targets)
        memory(folder, text, targets)
        against_scripts(results, targets)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
