"""Building again the very workload that a result measured."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from pipeline.errors import UserError, one_line
from pipeline.job.chain import final_workload
from pipeline.models.identity import workload_digest
from pipeline.models.sources import forget_imports
from pipeline.redaction import HIDDEN
from pipeline.results.result import Result
from pipeline.settings import Settings
from pipeline.workload import Workload

_CHANGES = {
    "code": "its code or a file that it reads has changed",
    "weights": "its checkpoint has changed",
    "model": "it gives other outputs for the same input",
}


def settings_of(result: Result) -> Settings:
    """The settings that a result was measured with. Keys that it lacks get their defaults."""
    settings = msgspec.convert(result.settings, Settings)
    # A project that has moved, or a result from another machine: its paths then start from here.
    return settings if Path(settings.start_folder).is_dir() else replace(settings, start_folder=str(Path.cwd()))


def rebuild(result: Result, device: str) -> Workload:
    """The result's final workload on this device. Raises UserError if it is not the very one that was measured."""
    stored = settings_of(result)
    model_args, hidden = _with_secrets(stored.model_args)
    if revision := result.facts.get("model_revision"):  # the hub's main branch may have moved on
        model_args |= {"revision": revision}
    forget_imports()
    try:
        workload = final_workload(replace(stored, device=device, model_args=model_args), result.identity is None)
    except Exception as error:
        if not hidden:
            raise
        raise UserError(
            f"The model cannot be built again ({one_line(error)}). Results do not hold its credentials; "
            f"give them in the environment, as {' and '.join(hidden)}."
        ) from error
    changed = result.identity.changes(workload.source.identity) if result.identity else []
    if changed or workload_digest(workload) != result.facts["model_sha256"]:
        cause = f"its code, weights, data, engine or plug-in have changed, or {stored.cache_folder} was cleared"
        if changed:
            cause = " and ".join(_CHANGES.get(name, f"{name} gives other values") for name in changed)
        elif workload.source.probe.variation:
            cause = "it answers differently on each call, and calling it changes its state"
        raise UserError(
            f"The model of {result.name} is no longer the one that was measured: {cause}. Measure it again."
        )
    return workload


def _with_secrets(model_args: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Hidden arguments from the environment, and the variables for those that it lacks, which stay hidden."""
    variables = {key: f"PIPELINE_MODEL_ARGS_{key.upper()}" for key, value in model_args.items() if HIDDEN in str(value)}
    given = {key: os.environ[name] for key, name in variables.items() if name in os.environ}
    return model_args | given, [name for key, name in variables.items() if key not in given]
