"""An export in words, for its README.md and for the terminal."""

from pipeline.core.results.formatting import number
from pipeline.export.manifest import Manifest
from pipeline.export.targets import triton

# An export is called slower than was measured only if it surely is, by more than this ratio and this time.
SLOWER_BY = 1.05
SLOWER_BY_MS = 0.02
_EXAMPLES = {"text": '["a text", "another"]', "image": '["a.jpg", "b.png"]', "audio": '["a.wav", "b.flac"]'}


def speed_words(manifest: Manifest) -> list[str]:
    """Return sentences on how fast the export is from raw inputs, beside the model's own speed-up."""
    timed = manifest.end_to_end
    if timed is None:
        return ["The machine was too busy to time the export against the original."]
    raw = manifest.contents.raw
    start = "tensors" if raw is None else {"text": "texts"}.get(raw.takes, f"{raw.takes} files")
    measured = manifest.promises.decision.get("speedup")
    alone = f"; the model alone measured {measured['estimate']:.2f}×" if measured else ""
    sentences = [
        f"From {start}, a batch of {timed.batch_size} takes {number(timed.latency_ms)} ms, which is "
        f"{timed.speedup:.2f}× ({timed.speedup_low:.2f}–{timed.speedup_high:.2f}) as fast as the original from "
        f"{start}{alone}."
    ]
    promised = measured["low"] if measured else 1.0
    if timed.model_speedup_high and timed.model_latency_ms and manifest.promises.streams == 1:
        slower_by = promised / timed.model_speedup_high
        if slower_by > SLOWER_BY and timed.model_latency_ms * (1 - 1 / slower_by) > SLOWER_BY_MS:
            sentences.append(
                f"Even from tensors it was only {timed.model_speedup:.2f}× as fast, so go by these figures and not "
                "by the job's."
            )
    return sentences


def readme(manifest: Manifest, target: str | None) -> str:
    """Return the text of README.md: the decision, the figures, and how to call the export."""
    promises, contents = manifest.promises, manifest.contents
    decision = promises.decision
    verdict = decision["answer"] if decision["status"] == "ship" else f"This job was not chosen: {decision['reason']}."
    if not promises.fit_to_ship:
        verdict += " It is not fit to ship."
    machine = promises.hardware.get("cpu" if promises.settings["device"] == "cpu" else "gpu")
    lines = [
        f"# {promises.settings['model']}",
        f"It was measured as `{promises.name}` on {machine}.",
        " ".join([verdict, *decision["doubts"]]),
        " ".join(speed_words(manifest)),
        "## Calling it",
        "    pip install -r requirements.txt\n    python load.py    # checks the export on this machine",
        "\n".join(f"    {line}" for line in _calls(manifest)),
        "`load(threads=N)` replaces the measured count of threads. manifest.json has all settings and figures.",
    ]
    if target == "triton":
        lines += ["## Serving it with Triton", triton.usage(manifest)]
    if contents.limits:
        lines += ["## Limits", "\n".join(f"- {limit}" for limit in contents.limits)]
    return "\n\n".join(lines) + "\n"


def _calls(manifest: Manifest) -> list[str]:
    """Return the lines of Python that call the export."""
    raw = manifest.contents.raw
    if raw is None:
        shapes = ", ".join(f"{name} of shape {kind.shape}" for name, kind in manifest.contents.inputs.items())
        return ["from load import load", "predict = load()", f"outputs = predict(*inputs)  # {shapes}"]
    example = '[("a question", "a passage")]' if raw.takes_pairs else _EXAMPLES[raw.takes]
    lines = ["from load import load", "predict = load(raw=True)", f"{raw.returns} = predict({example})"]
    if raw.generates:
        lines += [f"for piece in predict.stream({example[1:].partition(',')[0]}):", '    print(piece, end="")']
    return lines
