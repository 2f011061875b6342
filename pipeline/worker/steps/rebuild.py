"""Building again the very workload that a result measured."""

import os
from dataclasses import replace
from typing import Any

from pipeline.core.errors import UserError, one_line
from pipeline.core.redaction import HIDDEN
from pipeline.core.results import older_formats
from pipeline.core.results.result import HASH_VERSION, Measurement, Result
from pipeline.core.results.stored_settings import settings_of
from pipeline.core.settings import Settings
from pipeline.core.settings.command import command_for
from pipeline.core.settings.schema import PLACING_STAGES
from pipeline.models.identity import workload_digest
from pipeline.models.layers import count_layers
from pipeline.models.sources import forget_imports
from pipeline.models.state import TOP_LEVEL
from pipeline.worker.steps.chain import final_workload
from pipeline.workload import Workload

_CHANGES = {
    "code": "its code or a file that it reads has changed",
    "weights": "its checkpoint has changed",
    "model": "it gives other outputs for the same input",
}


def rebuild(result: Result, device: str, with_library: bool = False) -> Workload:
    """Return the result's final workload on this device. Raises UserError if it is not the one that was measured."""
    has_older_hashes = result.hash_version != HASH_VERSION
    why_not = older_formats.why_not_recognisable(result) if has_older_hashes else None
    if why_not:
        raise UserError(f"An earlier release measured {result.name}, and {why_not}. {_how_to_measure_again(result)}")
    settings, missing_variables = _settings_to_build_by(result, device)
    forget_imports()
    try:
        workload = final_workload(settings, with_library)
    except Exception as error:
        if not missing_variables:
            raise
        raise UserError(
            f"The model cannot be built again ({one_line(error)}). Results do not hold its credentials; "
            f"give them in the environment, as {' and '.join(missing_variables)}."
        ) from error
    cause = _how_it_behaves_otherwise(result, workload) if has_older_hashes else _how_it_has_changed(result, workload)
    if cause:
        raise UserError(
            f"The model of {result.name} is no longer the one that was measured: {cause}. "
            f"{_how_to_measure_again(result)}"
        )
    return workload


def rebuild_original(result: Result, device: str) -> Workload:
    """Return the model that the result's speed-up is against: as it was built, on its device and at its batch size."""
    settings, _ = _settings_to_build_by(result, device)
    forget_imports()
    return final_workload(replace(settings, stages=tuple(name for name in settings.stages if name in PLACING_STAGES)))


def _settings_to_build_by(result: Result, device: str) -> tuple[Settings, list[str]]:
    """Return the result's settings with what its job found out, and the variables that its credentials lack."""
    stored = settings_of(result)
    model_args, missing_variables = _with_secrets(stored.model_args)
    if revision := result.facts.get("model_revision"):
        # The hub's main branch may have moved on.
        model_args |= {"revision": revision}
    # What was found out when it was measured still holds, even if the data that showed it are gone.
    found: dict[str, Any] = {name: result.facts[name] for name in ("task", "weights_key") if name in result.facts}
    if "checkpoint_sha256" in result.facts:
        found.setdefault("weights_key", TOP_LEVEL)
    return replace(stored, device=device, model_args=model_args, **found), missing_variables


def _how_it_has_changed(result: Result, rebuilt: Workload) -> str | None:
    """Return in words how the rebuilt workload differs from the measured one, or None if it does not."""
    changed_parts = result.identity.changes(rebuilt.source.identity) if result.identity else []
    if changed_parts:
        return _changes_in_words(changed_parts)
    if workload_digest(rebuilt) == result.facts["model_sha256"]:
        return None
    if rebuilt.source.probe.variation:
        return "it answers differently on each call, and calling it changes its state"
    return f"its code, weights, data, engine or plug-in have changed, or {result.settings['cache_folder']} was cleared"


def _how_it_behaves_otherwise(result: Result, rebuilt: Workload) -> str | None:
    """Return in words how the rebuilt workload differs from a result with older hashes, or None if it does not."""
    found = Measurement(
        identity=rebuilt.source.identity,
        layers=count_layers(rebuilt.model),
        curve=list(rebuilt.curve),
        figures=dict(rebuilt.figures),
    )
    return _changes_in_words(older_formats.differences_from(result, found)) or None


def _changes_in_words(parts: list[str]) -> str:
    return " and ".join(_CHANGES.get(name, f"{name} gives other values") for name in parts)


def _how_to_measure_again(result: Result) -> str:
    return f"To measure it again, run: {command_for(result.settings)}"


def _with_secrets(model_args: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the arguments with the hidden ones read from the environment, and the variables that are not set.

    An argument whose variable is not set stays hidden.
    """
    variables = {key: f"PIPELINE_MODEL_ARGS_{key.upper()}" for key, value in model_args.items() if HIDDEN in str(value)}
    given = {key: os.environ[name] for key, name in variables.items() if name in os.environ}
    return model_args | given, [name for key, name in variables.items() if key not in given]
