"""Checking every cell in a worker before the first job runs."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.core import entry_points
from pipeline.core.cache import digest
from pipeline.core.errors import UserError
from pipeline.core.identity import Identity
from pipeline.core.progress import Step
from pipeline.core.settings import Settings
from pipeline.core.settings.keys import Affects
from pipeline.core.settings.schema import flatten
from pipeline.core.settings.values import key_named, values_in_effect
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.processes.child import Crash
from pipeline.driver.processes.workers import call_in_worker

# The checks do not read keys of these kinds, or read only their largest value. Jobs that differ in nothing else are
# checked once.
_NOT_CHECKED = (Affects.PRUNING, Affects.CONVERSION, Affects.SPEED, Affects.PROCESS, Affects.MEASURING, Affects.LOAD)


@dataclass(frozen=True)
class Content:
    """What a cell's settings point to."""

    digest: str  # of the code, weights, data and hardware
    identity: Identity
    plug_ins: list[str | None]  # the versions and hashes of its runtime and pruning method


def check_cells(
    cells: Sequence[Settings], on_this_machine: bool, on_step: Callable[[Step], None]
) -> list[Content | None]:
    """Raises UserError for wrong settings. A cell's content is None if its job will fail or be skipped."""
    if on_this_machine:
        for scenario in {cell.scenario_type for cell in cells}:
            scenario.check_dependencies()
    keys = [digest(_checked_values(cell)) for cell in cells]
    digests: dict[str, tuple[str, Identity] | None] = {}
    groups = grouped(zip(keys, cells, strict=True), lambda pair: pair[0])
    for done, (key, alike) in enumerate(groups.items()):
        on_step(Step("the model and its data", done, len(groups)))
        largest = max((settings for _, settings in alike), key=lambda settings: settings.batch_size)
        with suppress(Crash):  # not a matter of settings: the cell's own job will fail, and say why
            digests[key] = _ask("check_cell", largest, on_this_machine, on_step=on_step)
    plug_ins = {names: check_plug_ins(first) for names, (first, *_) in grouped(cells, _plug_in_names).items()}
    found = [(digests.get(key), plug_ins.get(_plug_in_names(cell))) for key, cell in zip(keys, cells, strict=True)]
    return [Content(*checked, used) if checked and used is not None else None for checked, used in found]


def check_plug_ins(cell: Settings) -> list[str | None] | None:
    """The versions and hashes of its runtime and pruning method. None for a broken plug-in."""
    with suppress(UserError):
        return _ask("check_plug_ins", cell)
    return None


def _checked_values(settings: Settings) -> dict[str, Any]:
    values = flatten(settings.plain())
    keys = map(key_named, values)
    return {key.name: values[key.name] for key in keys if key.is_stage_option or key.affects not in _NOT_CHECKED}


def _plug_in_names(cell: Settings) -> tuple[str, ...]:
    values = values_in_effect(cell.plain())
    return tuple(values[key] for key in entry_points.GROUPS if key in values)


def _ask(function: str, cell: Settings, *more: object, on_step: Callable[[Step], None] = lambda step: None) -> Any:
    return call_in_worker(
        f"pipeline.worker.preflight:{function}",
        cell,
        *more,
        log=Path(os.devnull),
        on_message=on_step,
        timeout_seconds=cell.timeout_seconds,
    )
