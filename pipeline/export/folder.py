"""The steps of an export, as the driver takes them. Each runs in a worker that has ended before the next begins."""

import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from pipeline.core.cache import file_digest
from pipeline.core.errors import UserError
from pipeline.core.files import relative
from pipeline.core.results.result import Result
from pipeline.export.manifest import MANIFEST_FILE, Contents, Manifest, Promises
from pipeline.export.privacy import without_folders
from pipeline.export.readme import readme
from pipeline.export.targets import triton

# Without `--output`, an export goes into a folder of this name.
DEFAULT_PARENT = "exports"
# Such a function runs the `module:function` that its first argument names in a worker, with the other arguments.
WorkerCall = Callable[..., Any]


def check_output(folder: Path) -> None:
    """Raise UserError unless the folder is new or empty, and can be written."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{relative(folder)} is there already. Remove it, or give another --output.")
    try:
        tempfile.TemporaryFile(dir=next(parent for parent in folder.parents if parent.exists())).close()
    except OSError as error:
        raise UserError(f"{relative(folder)} cannot be written: {error.strerror}. Give another --output.") from None


def write_export(
    result: Result, promises: Promises, folder: Path, call: WorkerCall, target: str | None = None
) -> Manifest:
    """Export the result's model and return its manifest. The folder appears whole and checked, or not at all.

    With the target `triton`, the folder is a model repository that holds the export.
    """
    check_output(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export-") as scratch:
        partial = Path(scratch, "model")
        inner = export_in(partial, target)
        inner.mkdir(parents=True)
        contents, check_figures = write_checked_model(result, inner, call)
        end_to_end = call("pipeline.worker.export:time_model", result, inner, contents)
        manifest = Manifest(promises, contents, check_figures, end_to_end)
        manifest = _written_out(manifest, result, inner, target)
        if folder.exists():  # It may be someone's working directory, so it stays.
            for file in partial.iterdir():
                file.rename(folder / file.name)
        else:
            partial.rename(folder)
    return manifest


def export_in(folder: Path, target: str | None) -> Path:
    """Return where load.py lies in a folder that was written for this target."""
    return folder / triton.MODEL_NAME / triton.VERSION if target == "triton" else folder


def _written_out(manifest: Manifest, result: Result, folder: Path, target: str | None) -> Manifest:
    """Write the manifest and the files that are made from it, and return it as it was written."""
    private = without_folders(msgspec.json.encode(manifest).decode(), result.settings)
    manifest = msgspec.json.decode(private, type=Manifest)
    requirements = triton.requirements(manifest) if target == "triton" else manifest.requirements
    texts = {"requirements.txt": "".join(f"{line}\n" for line in requirements)}
    texts["README.md"] = readme(manifest, target)
    if target == "triton":
        texts["model.py"] = triton.model_code()
        (folder.parent / "config.pbtxt").write_text(triton.config(manifest), encoding="utf-8")
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    files = manifest.contents.files | {name: file_digest(folder / name) for name in texts}
    manifest = replace(manifest, contents=replace(manifest.contents, files=files))
    (folder / MANIFEST_FILE).write_text(json.dumps(manifest.plain(), indent=2) + "\n")
    return manifest


def write_checked_model(result: Result, folder: Path, call: WorkerCall) -> tuple[Contents, dict[str, float]]:
    """Fill the empty folder, and return what it holds and the figures of its check.

    If the check finds a call that the export gets wrong, it is written again so that it refuses such calls.
    """
    with tempfile.TemporaryDirectory() as scratch:
        arguments = result, folder, Path(scratch)
        contents = call("pipeline.worker.export:write_model", *arguments, {})
        figures, faults = call("pipeline.worker.export:check_model", *arguments)
        if faults:
            shutil.rmtree(folder)
            folder.mkdir()
            contents = call("pipeline.worker.export:write_model", *arguments, faults)
            figures, _ = call("pipeline.worker.export:check_model", *arguments)
    return contents, figures
