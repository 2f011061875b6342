"""Is an export light, right and as fast as was measured? Each runs in an environment of only its requirements.txt."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.photos import MODEL, photos_parser
from benchmarks.product import command
from benchmarks.sentences import MINILM, with_text_flag
from benchmarks.table import Targets

WHISPER = "openai/whisper-tiny"
TEXTS = ["A small gem.", "The plot is dull, and the cast knows it."]
FIRST_ANSWER = """
import json, re, sys, time
start = time.perf_counter()
from load import load
answers = load(raw=True)(json.loads(sys.argv[1]))
seconds = time.perf_counter() - start
peak_mb = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
print(json.dumps([answers if isinstance(answers, list) else answers.tolist(), seconds, peak_mb]))
"""


def shipped(folder: Path, items: list[str], targets: Targets, *keys: str) -> tuple[dict, list, float]:
    """Export one job, and return its manifest, its answers in a new environment, and its peak memory there."""
    folder.mkdir()
    for words in ([*keys, "batch_size=1"], ["export", "--max-drop", "none", "--output", "shipped"]):
        subprocess.run(command(*words), cwd=folder, stdout=sys.stderr, check=True)
    export, environment = folder / "shipped", folder / "environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    python = environment / "bin/python"
    install = ["-m", "pip", "--python", python, "install", "--quiet", "-r", export / "requirements.txt"]
    subprocess.run([sys.executable, *install], check=True)
    printed = subprocess.check_output([python, "-E", "-c", FIRST_ANSWER, json.dumps(items)], cwd=export)
    answers, seconds, peak_mb = json.loads(printed)
    size_mb = sum(file.stat().st_size for file in environment.rglob("*") if file.is_file()) / 1e6
    manifest = json.loads((export / "manifest.json").read_text())
    timed = manifest["end_to_end"]
    measured = f"{size_mb:.0f} MB installed; first answer after {seconds:.1f} s, in {peak_mb:.0f} MB"
    targets.add(f"{folder.name}: {manifest['name'].partition(' batch_size=1 ')[2]}", measured, "", True)
    if timed["model_speedup"]:
        kept = timed["model_speedup"] / manifest["decision"]["speedup"]["estimate"]
        targets.add(f"{folder.name}: load()'s speed-up, of the job's", f"{kept:.2f}", "at least 0.95", kept >= 0.95)
    return manifest, answers, peak_mb


def text(root: Path, args, targets: Targets) -> None:
    from sentence_transformers import SentenceTransformer

    keys = (f"model=hf/{MINILM}", f"data.eval={args.text}/eval.tsv", "data.limit=100", "runtime=onnxruntime")
    _, vectors, peak_mb = shipped(root / "MiniLM", TEXTS, targets, *keys)
    error = np.abs(SentenceTransformer(MINILM).encode(TEXTS) - vectors).max()
    targets.add("MiniLM: against sentence-transformers", f"{error:.1g}", "under 0.0001", error < 1e-4)
    targets.add("MiniLM: memory", f"{peak_mb:.0f} MB", "at most 250", peak_mb <= 250)


def image(root: Path, args, targets: Targets) -> None:
    import timm
    import torch
    from PIL import Image

    files = [str(file) for file in sorted(args.photos.glob("eval/*/*.jpg"))[:4]]
    data = (f"data.eval={args.photos}/eval", f"data.calibration={args.photos}/calibration", "data.limit=100")
    manifest, logits, _ = shipped(
        root / "ResNet-18", files, targets, *MODEL, *data, "runtime=onnxruntime", "precision=int8"
    )
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    wanted = model(torch.stack([transform(Image.open(file).convert("RGB")) for file in files])).argmax(1).tolist()
    same = sum(np.argmax(logits, 1) == wanted)
    targets.add("ResNet-18: classes that are timm's", f"{same} of {len(files)}", "all", same == len(files))
    timed = manifest["end_to_end"]
    kept = timed["speedup"] / timed["model_speedup"]
    measured = (
        f"{kept:.0%}: {timed['speedup']:.2f}× of {timed['model_speedup']:.2f}×; {timed['latency_ms']:.1f} ms, of which "
        f"the model takes {timed['model_latency_ms']:.1f}"
    )
    targets.add("ResNet-18: speed-up kept from JPEG files", measured, "at least 85%", kept >= 0.85)


def speech(root: Path, args, targets: Targets) -> None:
    import soundfile
    from transformers import pipeline

    files = [str(file) for file in sorted(args.speech.glob("eval/*.flac"))[:2]]
    keys = (f"model=hf/{WHISPER}", f"data.eval={args.speech}/eval", "data.limit=8", "runtime=ctranslate2")
    _, texts, _ = shipped(root / "Whisper", files, targets, *keys, "max_new_tokens=16")
    transcribe = pipeline("automatic-speech-recognition", WHISPER, generate_kwargs={"num_beams": 1})
    wanted = [transcribe(soundfile.read(file, dtype="float32")[0])["text"].strip() for file in files]
    same = sum(text.strip() == right for text, right in zip(texts, wanted, strict=True))
    targets.add("Whisper: texts that are transformers'", f"{same} of {len(files)}", "all", same == len(files))


def main() -> int:
    parser, targets = with_text_flag(photos_parser(__doc__)), Targets()
    cases = {case.__name__: case for case in (text, image, speech)}
    parser.add_argument("--speech", type=lambda text: Path(text).absolute(), required=True, help="it holds eval/")
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in args.cases:
            cases[name](Path(folder), args, targets)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
