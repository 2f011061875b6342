"""An export in words, for its README.md and for the terminal."""

from pipeline.core.results.formatting import number
from pipeline.export.manifest import Manifest
from pipeline.export.targets import triton

# An export is called slower than was measured only if it surely is, by more than this ratio and this time.
SLOWER_BY = 1.05
SLOWER_BY_MS = 0.02
_PREPARING = {"text": "tokenizing", "image": "the decoding of images", "audio": "the decoding of clips"}
_EXAMPLES = {"text": '["a text", "another"]', "image": '["a.jpg", "b.png"]', "audio": '["a.wav", "b.flac"]'}
_SERVING = (
    "In the folder that it was measured in, `python -m pipeline export --register NAME` registers the winner with "
    "MLflow, and prints the command that serves it over HTTP. `--target triton` writes a repository for Triton instead."
)


def speed_words(manifest: Manifest) -> list[str]:
    """Return sentences on how fast the export is from raw inputs, beside the model's own speed-up."""
    timed = manifest.end_to_end
    if timed is None:
        return ["The machine was too busy to time the export against the original."]
    raw = manifest.contents.raw
    how = f"With {_PREPARING[raw.takes]} on both sides" if raw else "Called as an export"
    measured = manifest.promises.decision.get("speedup")
    sentences = [
        f"{how}, a batch of {timed.batch_size} takes {number(timed.latency_ms)} ms, which is "
        f"{timed.speedup:.2f}× ({timed.speedup_low:.2f}–{timed.speedup_high:.2f}) as fast as the original."
    ]
    if measured:
        sentences.append(f"The model alone measured {measured['estimate']:.2f}×.")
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
        f"It was measured as `{promises.name.removesuffix(' screening=true')}` on {machine}.",
        " ".join([verdict, *decision["doubts"]]),
        " ".join(speed_words(manifest)),
        "## Calling it",
        "    pip install -r requirements.txt\n    python load.py    # checks the export on this machine",
        "\n".join(f"    {line}" for line in _calls(manifest)),
        *_what_it_returns(manifest),
        f"It uses as many threads as when it was measured, which is {promises.settings['threads']}. Change that with "
        "`load(threads=N)`. manifest.json has all settings and figures.",
    ]
    if target is None:
        lines += ["## Serving it", _SERVING]
    if target == "triton":
        lines += ["## Serving it with Triton", triton.usage(manifest)]
    if contents.limits:
        lines += ["## Limits", "\n".join(f"- {limit}" for limit in contents.limits)]
    return "\n\n".join(lines) + "\n"


def _what_it_returns(manifest: Manifest) -> list[str]:
    """Return a paragraph on what `load(raw=True)` returns, or none for an export that takes only tensors."""
    raw = manifest.contents.raw
    if raw is None:
        return []
    if raw.generates:
        return ["It returns a text for each input. `max_new_tokens=N` limits its length."]
    if raw.returns != "arrays":
        return ["It returns a list with the decoded answer for each input."]
    names = " `classes` in manifest.json names the columns of class scores." if manifest.contents.classes else ""
    return [f"It returns the model's output with a row for each input, or for several outputs a dict of them.{names}"]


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
