"""The steps of an export, as the driver takes them. Each runs in a worker that has ended before the next begins."""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pipeline.core.errors import UserError
from pipeline.core.files import relative
from pipeline.core.results.result import Result
from pipeline.export.manifest import MANIFEST_FILE, Contents, Manifest, Promises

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


def write_export(result: Result, promises: Promises, folder: Path, call: WorkerCall) -> Manifest:
    """Export the result's model and return its manifest. The folder appears whole and checked, or not at all."""
    check_output(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export-") as scratch:
        partial = Path(scratch, "model")
        partial.mkdir()
        contents, check_figures = write_checked_model(result, partial, call)
        manifest = Manifest(promises, contents, check_figures)
        (partial / MANIFEST_FILE).write_text(json.dumps(manifest.plain(), indent=2) + "\n")
        if folder.exists():  # It may be someone's working directory, so it stays.
            for file in partial.iterdir():
                file.rename(folder / file.name)
        else:
            partial.rename(folder)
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
