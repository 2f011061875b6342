"""A search's first look at the model, on the kind of machine that its trials will run on."""

import math
import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from pipeline.core.files import make_ignored_folder
from pipeline.core.progress import Step
from pipeline.core.results.profile import Profile
from pipeline.core.settings.values import written_values
from pipeline.driver.config.grid import JobSpec
from pipeline.driver.config.launcher import Launcher
from pipeline.driver.processes.workers import call_in_worker
from pipeline.driver.study.node import Errand
from pipeline.driver.study.preflight import Content
from pipeline.driver.study.remote import call_remotely

_TARGET = "pipeline.worker.profile:profile"


def first_look(
    spec: JobSpec, content: Content | None, launcher: Launcher, sweep: str, on_step: Callable[[Step], None]
) -> Profile:
    """Return the model's profile. It is cached, since a resumed search must plan the same trials as before."""
    settings = spec.settings

    def write_profile(entry: Path) -> None:
        if launcher.is_local:
            limit = settings.timeout_seconds
            found = call_in_worker(
                _TARGET, settings, sweep, log=Path(os.devnull), on_message=on_step, timeout_seconds=limit
            )
        else:
            make_ignored_folder(launcher.folder)
            on_step(Step("looking at the model on a node", waiting=True))
            # No trial can be planned without it, so it waits in the queue for as long as it takes.
            found = call_remotely(launcher, spec, Errand(_TARGET, (settings, sweep)), math.inf)
        (entry / "profile.json").write_bytes(msgspec.json.encode(found))

    key = (content.digest if content else sweep, written_values(settings.plain()), spec.launcher)
    cache = settings.project.cache.of(content.identity) if content else settings.project.cache
    return msgspec.json.decode(
        (cache.entry("profiles", key, write_profile) / "profile.json").read_bytes(), type=Profile
    )
