"""Checking every cell in a worker before the first job runs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.analysis.cells import grouped
from pipeline.processes.child import Crash
from pipeline.processes.workers import call_in_worker
from pipeline.settings import Settings
from pipeline.settings.schema import OPTIMISING_KEYS

# Keys that the checks do not read, or only at their largest.
# Cells that differ only in these are checked once.
_NOT_CHECKED = ("batch_size", "repeat", "measure", "threads", "allocator", *OPTIMISING_KEYS)


def check_cells(cells: Sequence[Settings], on_this_machine: bool) -> list[str | None]:
    """For each cell, a hash of the code, weights, data and hardware that it points to; None if that is unknown."""
    keys = [repr(replace(cell, **{name: getattr(Settings, name) for name in _NOT_CHECKED})) for cell in cells]
    found: dict[str, str | None] = {}
    for key, alike in grouped(zip(keys, cells, strict=True), lambda pair: pair[0]).items():
        largest = max((settings for _, settings in alike), key=lambda settings: settings.batch_size)
        try:
            found[key] = call_in_worker(
                "pipeline.worker.preflight:check_cell",
                largest,
                on_this_machine,
                log=Path(os.devnull),
                timeout_seconds=largest.timeout_seconds,
            )
        except Crash:  # not a matter of settings: the cell's own job will fail, and say why
            found[key] = None
    return [found[key] for key in keys]
