"""What do the exact rewrites of the ONNX graph gain? DistilBERT in dynamic int8, with them and without."""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from benchmarks.sentences import DISTILBERT, with_text_flag
from benchmarks.table import Targets
from pipeline import Settings, Workload
from pipeline.core.settings.sections import DataSettings, MeasureSettings
from pipeline.scenarios.rounds.together import Rounds
from pipeline.worker.steps.chain import final_workload
from pipeline.worker.steps.environment import prepare_process

REWRITES = ("export.compute_one_token", "export.fuse_attention", "int8.quantise_tables")


def int8_settings(text: Path, folder: Path | str) -> Settings:
    data = DataSettings(eval=str(text / "eval.tsv"))
    int8 = {"runtime": "onnxruntime", "precision": "int8", "quantization": "dynamic"}
    settings = Settings(model=f"hf/{DISTILBERT}", data=data, batch_size=1, start_folder=str(folder), **int8)
    return prepare_process(settings)[0]


def plain_int8(settings: Settings) -> Workload:
    """Return the conversion without any rewrite. It has a cache of its own."""
    with ExitStack() as patches:
        for name in REWRITES:
            patches.enter_context(patch(f"pipeline.runtimes.onnx.{name}", return_value=0))
        return final_workload(replace(settings, cache_folder="plain_cache"))


def speedup_over(before: Workload, after: Workload) -> float:
    rounds = Rounds([before, after], MeasureSettings(max_seconds=20, threshold=0.01))
    rounds.run((before, after))
    return rounds.speedup(before, after).estimate


def size_mb(workload: Workload) -> float:
    return sum(file.stat().st_size for file in workload.engine.files) / 1e6


def main() -> int:
    args, targets = with_text_flag(argparse.ArgumentParser(description=__doc__)).parse_args(), Targets()
    with tempfile.TemporaryDirectory() as folder:
        settings = int8_settings(args.text, folder)
        plain, rewritten = plain_int8(settings), final_workload(settings)
        gain = speedup_over(plain, rewritten)
        targets.add("with the rewrites, against without", f"{gain:.3f}×", "at least 1.15", gain >= 1.15)
        sizes = size_mb(rewritten), size_mb(plain)
        targets.add("size", "{:.0f} MB, from {:.0f}".format(*sizes), "about half", sizes[0] <= 0.55 * sizes[1])
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
