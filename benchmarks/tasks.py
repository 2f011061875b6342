"""What does `optimize` make of a tagger, a reranker, a question answerer and a detector, and does scoring stream?"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.optimize import optimize
from benchmarks.product import timed
from benchmarks.table import Targets
from pipeline.driver.report.names import short_name


@dataclass(frozen=True)
class Case:
    """A model with its data, and what the field's own code scores it at."""

    model: str
    eval: str
    calibration: str | None
    reference: float
    tolerance: float
    minutes: int


CASES = {
    "tagging": Case("dslim/bert-base-NER", "entities/eval.jsonl", "entities/calibration.jsonl", 62.85, 0.1, 10),
    "ranking": Case("cross-encoder/ms-marco-MiniLM-L6-v2", "questions/ranking.jsonl", None, 99.30, 0.1, 5),
    "answering": Case("distilbert/distilbert-base-cased-distilled-squad", "questions/eval.json", None, 83.2, 0.5, 8),
    "detection": Case("facebook/detr-resnet-50", "boxes/eval", "boxes/calibration", 46.59, 0.5, 12),
}


def search(name: str, data: Path, root: Path, targets: Targets) -> None:
    case = CASES[name]
    settings = [f"model=hf/{case.model}", f"data.eval={data / case.eval}"]
    if case.calibration:
        settings.append(f"data.calibration={data / case.calibration}")
    found = optimize(root / name, case.minutes, targets, *settings)
    figures = json.loads((root / name / "shipped/manifest.json").read_text())["figures"]
    if "reference.quality" in figures:
        before = figures["reference.quality"]
        measured = f"{before:.2f} on {figures['eval_images']:.0f} samples"
        targets.add(
            f"{name}: the original", measured, f"{case.reference}", abs(before - case.reference) <= case.tolerance
        )
        drop = "{:.2f} ({:.2f} to {:.2f})".format(*(figures[f"quality_drop{end}"] for end in ("", "_low", "_high")))
        targets.add(f"{name}: points lost", drop, "at most 1", figures["quality_drop"] <= 1)
    speedup = figures.get("adjusted.speedup", 1)
    measured = f"{speedup:.2f}×: {short_name(found.best)}; {found.seconds:.0f} s"
    targets.add(f"{name}: speed-up", measured, "at least 2", speedup >= 2)


def memory(root: Path, targets: Targets) -> None:
    """Tiny models leave the data as large a share of the memory as they can have."""
    from tests.support.tiny_hf import save, sentences, write_images, write_lines

    def rows(name: str, count: int) -> list[dict[str, object]]:
        texts = sentences(count)
        if name == "tagger":
            return [{"tokens": text.split(), "ner_tags": ["B-PER"] * len(text.split())} for text in texts]
        if name == "answerer":
            return [{"question": "is the", "context": text, "answers": ["good"]} for text in texts]
        if name == "scorer":
            return [{"query": str(n // 5), "passage": text, "label": n % 5 == 0} for n, text in enumerate(texts)]
        objects = {"bbox": [[1, 1, 9, 9]], "category": ["cat"]}
        return [{"file_name": file, "objects": objects} for file in write_images(root / f"photos-{count}", count)]

    for name, count in (("tagger", 1000), ("answerer", 1000), ("scorer", 1000), ("detr", 200)):
        settings = (f"model=hf/{save(name, root / name)}", "prune=0.3", "measure.max_seconds=0.1", "batch_size=32")
        files = (write_lines(root / f"{name}-{size}.jsonl", rows(name, size)) for size in (count, 10 * count))
        few, many = (
            timed(root, *settings, f"data.eval={file}", "tracking.enabled=false").worker_peak_mb for file in files
        )
        measured = f"{many / few:.3f} ({few:.0f} MB, then {many:.0f} MB)"
        targets.add(
            f"{name}: memory for {10 * count:,} samples over {count:,}", measured, "at most 1.2", many <= 1.2 * few
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with entities/, questions/ and boxes/")
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "memory"], default=[*CASES, "memory"])
    parser.add_argument("--keep", type=Path, help="a folder to work in, which is left as it ends")
    args = parser.parse_args()
    if not args.data and args.cases != ["memory"]:
        parser.error("the searches need --data")
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        root = args.keep or Path(folder)
        for name in args.cases:
            if name == "memory":
                memory(root, targets)
            else:
                search(name, args.data.resolve(), root, targets)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
