"""The steps of an export, each in a worker that has ended before the next begins."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pipeline.results.result import Result


def checked_export(result: Result, folder: Path, call: Callable[..., Any]) -> dict[str, Any]:
    """Fill the empty folder, and return what the manifest is to say of it. `call` is as `call_in_worker`."""
    with tempfile.TemporaryDirectory() as name:
        given = result, folder, Path(name)
        written = call("pipeline.worker.export:write_model", *given, {})
        figures, faults = call("pipeline.worker.export:check_model", *given)
        if faults:
            shutil.rmtree(folder)
            folder.mkdir()
            written = call("pipeline.worker.export:write_model", *given, faults)
    return written | {"check": figures}
