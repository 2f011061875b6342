"""Checking every cell in a worker before the first job runs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.settings import Settings
from pipeline.sweep.child import Crash
from pipeline.sweep.workers import call_in_worker

# Keys that the checks do not read. Cells that differ only in these are checked once.
_NOT_CHECKED = (
    "batch_size",
    "prune",
    "prune_method",
    "recovery",
    "repeat",
    "measure",
    "threads",
    "allocator",
    "runtime",
    "precision",
    "channels_last",
)


def check_cells(
    cells: Sequence[Settings], on_this_machine: bool, on_message: Callable[[object], None]
) -> list[str | None]:
    """For each cell, a hash of the code, weights and data that it points to; None if that is unknown."""
    found: dict[str, str | None] = {}
    keys = []
    for settings in cells:
        keys.append(key := repr(replace(settings, **{name: getattr(Settings, name) for name in _NOT_CHECKED})))
        if key not in found:
            try:
                found[key] = call_in_worker(
                    "pipeline.job.preflight:check_cell",
                    settings,
                    on_this_machine,
                    log=Path(os.devnull),
                    on_message=on_message,
                    timeout_seconds=settings.timeout_seconds,
                )
            except Crash:  # not a matter of settings: the cell's own job will fail, and say why
                found[key] = None
    return [found[key] for key in keys]
