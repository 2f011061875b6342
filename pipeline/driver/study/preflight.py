"""Checking the settings of every job in a worker before the first job runs."""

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
    """What a job's settings point to, which can change while the settings stay the same."""

    # The digest covers the code, the weights, the data and the hardware.
    digest: str
    identity: Identity
    # These are the versions and hashes of the job's runtime and pruning method.
    plug_ins: list[str | None]


def check_jobs(
    all_settings: Sequence[Settings], on_this_machine: bool, on_step: Callable[[Step], None]
) -> list[Content | None]:
    """Return each job's content, or None if it will fail or be skipped. Raises UserError for wrong settings."""
    if on_this_machine:
        for scenario in {settings.scenario_type for settings in all_settings}:
            scenario.check_dependencies()
    keys = [digest(_checked_values(settings)) for settings in all_settings]
    digests: dict[str, tuple[str, Identity] | None] = {}
    groups = grouped(zip(keys, all_settings, strict=True), lambda pair: pair[0])
    for done, (key, alike) in enumerate(groups.items()):
        on_step(Step("the model and its data", done, len(groups)))
        largest = max((settings for _, settings in alike), key=lambda settings: settings.batch_size)
        # A crash is not a matter of settings. The job itself will fail, and say why.
        with suppress(Crash):
            digests[key] = _ask_worker("check_cell", largest, on_this_machine, on_step=on_step)
    plug_ins = {names: check_plug_ins(first) for names, (first, *_) in grouped(all_settings, _plug_in_names).items()}
    contents: list[Content | None] = []
    for key, settings in zip(keys, all_settings, strict=True):
        checked = digests.get(key)
        used = plug_ins.get(_plug_in_names(settings))
        contents.append(Content(*checked, used) if checked and used is not None else None)
    return contents


def check_plug_ins(settings: Settings) -> list[str | None] | None:
    """Return the versions and hashes of the job's runtime and pruning method, or None if a plug-in is broken."""
    with suppress(UserError):
        return _ask_worker("check_plug_ins", settings)
    return None


def _checked_values(settings: Settings) -> dict[str, Any]:
    """Return the values of the keys that the checks read."""
    values = flatten(settings.plain())
    keys = map(key_named, values)
    return {key.name: values[key.name] for key in keys if key.is_stage_option or key.affects not in _NOT_CHECKED}


def _plug_in_names(settings: Settings) -> tuple[str, ...]:
    values = values_in_effect(settings.plain())
    return tuple(values[key] for key in entry_points.GROUPS if key in values)


def _ask_worker(
    function: str, settings: Settings, *more: object, on_step: Callable[[Step], None] = lambda step: None
) -> Any:
    return call_in_worker(
        f"pipeline.worker.preflight:{function}",
        settings,
        *more,
        log=Path(os.devnull),
        on_message=on_step,
        timeout_seconds=settings.timeout_seconds,
    )
