"""A job's settings as flat values, chosen by what their keys affect."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from pipeline.core.redaction import redact_tree
from pipeline.core.settings.keys import Affects, Key, Needs
from pipeline.core.settings.schema import BUILT_IN_STAGES, JOB_KEYS, PLACING_STAGES, USER_KEYS, Settings, flatten

# Jobs that differ only in keys of these kinds measure one configuration.
REPEATING = (Affects.MEASURING, Affects.LOAD)
# Every key of a job at its default, as JSON would hold it.
DEFAULTS: dict[str, Any] = flatten(
    msgspec.json.decode(msgspec.json.encode({name: key.default for name, key in JOB_KEYS.items()}))
)


def key_named(name: str) -> Key:
    """Return the declaration that covers this dotted name. Hydra's own keys, and unknown ones, affect the machine."""
    if name in JOB_KEYS:
        return JOB_KEYS[name]
    if name in USER_KEYS:
        return USER_KEYS[name]
    section, _, rest = name.partition(".")
    if section == "model_args" or (section == "stage" and rest.partition(".")[0] in PLACING_STAGES):
        return Key(name=name, affects=Affects.MODEL, help="An argument for building the model.")
    if section == "stage":
        return Key(name=name, affects=Affects.STAGES, help="An option of the user's own stage.")
    return Key(name=name, affects=Affects.MACHINE, help="A key of Hydra's.")


def conditions_of(name: str) -> Iterator[Needs]:
    """Yield all that must hold for the key to have an effect, the outermost condition first."""
    needs = key_named(name).needs
    if needs:
        yield from conditions_of(needs.key)
        yield needs


def is_idle(name: str, values: Mapping[str, Any]) -> bool:
    """Return whether the key has no effect beside these flat values. A missing value counts as its default."""
    if name.startswith("stage."):
        stage = name.split(".")[1]
        built_in = BUILT_IN_STAGES.get(stage, {}).get("_target_")
        if values.get(f"stage.{stage}._target_", built_in) != built_in:
            return False  # The user's own stage may do anything with its options.
    return not all(_is_met(needs, values) for needs in conditions_of(name))


def _is_met(needs: Needs, values: Mapping[str, Any]) -> bool:
    value = written(values.get(needs.key, DEFAULTS[needs.key]))
    if needs.any_but_default:
        return value != written(DEFAULTS[needs.key])
    return value in map(written, needs.values)


def values_in_effect(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flat values that bear on the job. Two jobs with equal ones do the same work."""
    flat = DEFAULTS | flatten(settings)
    return {
        name: value
        for name, value in flat.items()
        if key_named(name).affects is not Affects.NOTHING and not is_idle(name, flat)
    }


def written_values(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the values that bear on the job as the command line writes them, with credentials hidden."""
    return {name: written(value) for name, value in redact_tree(values_in_effect(settings)).items()}


def affecting(values: Mapping[str, Any], *kinds: Affects) -> dict[str, Any]:
    """Return the flat values whose keys affect one of these things."""
    return {name: value for name, value in values.items() if key_named(name).affects in kinds}


def not_affecting(values: Mapping[str, Any], *kinds: Affects) -> dict[str, Any]:
    """Return the flat values whose keys affect none of these things."""
    return {name: value for name, value in values.items() if key_named(name).affects not in kinds}


def changed_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flat values that are not their keys' defaults."""
    return {
        name: value
        for name, value in values.items()
        if name not in DEFAULTS or written(value) != written(DEFAULTS[name])
    }


def without_idle_keys(settings: Settings) -> Settings:
    """Return the settings with each key that has no effect at its default, so that a result records what ran.

    The options of stages stay, since they are checked against the model also where nothing is pruned.
    """
    flat = flatten(settings.plain())
    for name, key in JOB_KEYS.items():
        if key.needs and not key.is_stage_option and is_idle(name, flat):
            settings = _with_value(settings, name, key.default)
    return settings


def _with_value(section: Any, name: str, value: Any) -> Any:
    """Return a copy of the dataclass in which the key with this dotted name has the value."""
    first, _, rest = name.partition(".")
    if rest:
        value = _with_value(getattr(section, first), rest, value)
    return replace(section, **{first: value})


def written(value: Any) -> str:
    """Return a value as the command line writes it."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(written, value))}]"
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
