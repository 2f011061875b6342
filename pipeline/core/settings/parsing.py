"""Turning a composed config into typed settings, with a message for whatever has the wrong name or type."""

import re
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from pipeline.core.errors import UserError, did_you_mean
from pipeline.core.redaction import remember
from pipeline.core.settings.rules import check
from pipeline.core.settings.schema import BUILT_IN_STAGES, STAGE_OPTIONS, Settings
from pipeline.core.settings.sections import TrackingSettings

T = TypeVar("T")
_TYPE_WORDS = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list in brackets",
    "object": "a mapping of keys to values",
    "null": "null",
}


def parse_settings(config: Mapping[str, Any]) -> Settings:
    """Return typed and checked settings. Raise UserError for the first key or value that is wrong."""
    prune = config.get("prune")
    if isinstance(prune, str) and re.fullmatch(r"\d+(\.\d+)?%", prune):
        raise UserError(f"prune={prune} is not a share. Use prune={float(prune[:-1]) / 100:g}.")
    if isinstance(prune, float):
        # A sweep over range(0,0.9,0.3) yields long float tails. Adding 0.0 turns -0.0 into 0.0.
        config = {**config, "prune": round(prune, 6) + 0.0}
    rate = config.get("rate")
    if isinstance(rate, str) and rate != "max":
        raise UserError(f"rate={rate} is not a rate. Give requests per second, such as rate=50, or rate=max.")
    settings = convert(config, Settings)
    check(settings)
    for name, built_in in BUILT_IN_STAGES.items():
        if settings.stage.get(name, {}).get("_target_") != built_in["_target_"]:
            continue
        options = settings.options(name)
        if name in STAGE_OPTIONS:
            convert(options, STAGE_OPTIONS[name], f"stage.{name}.")
        elif options:
            raise UserError(f"stage.{name} has no option {next(iter(options))}. Remove it.")
    return settings


def parse_tracking(config: Mapping[str, Any]) -> TrackingSettings:
    """Return the `tracking.*` keys, typed and checked. The URI's credentials are hidden from then on."""
    if type(config.get("experiment")) in (int, float):
        config = {**config, "experiment": str(config["experiment"])}
    tracking = convert(config, TrackingSettings, "tracking.")
    remember(tracking.uri or "")
    if not tracking.experiment.strip():
        raise UserError("tracking.experiment is empty. Give it a name, such as inference.")
    return tracking


def convert(config: Mapping[str, Any], schema: type[T], prefix: str = "") -> T:
    """Return an instance of the dataclass `schema`, filled from a mapping.

    Raise UserError for a key that is unknown, or whose value has the wrong type or is out of range. The message names
    the key with `prefix` before it.
    """
    hints = get_type_hints(schema)
    hints_with_ranges = get_type_hints(schema, include_extras=True)
    values = {}
    for key, value in config.items():
        if key not in hints:
            raise UserError(f"There is no key {prefix}{key}.{did_you_mean(str(key), hints)}")
        values[key] = _convert_value(f"{prefix}{key}", value, hints[key])
        _check_range(f"{prefix}{key}", values[key], hints_with_ranges[key])
    return schema(**values)


def _convert_value(key: str, value: Any, kind: Any) -> Any:
    """Return the value as the type `kind`. Raise UserError if it cannot be converted."""
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, Mapping):
        return convert(value, kind, f"{key}.")
    if get_origin(kind) is Literal and value not in get_args(kind):
        choices = list(map(str, get_args(kind)))
        raise UserError(f"{key}={value} is not one of {', '.join(choices)}.{did_you_mean(str(value), choices)}")
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        expected = re.match(r"Expected `(.+?)`", str(error))
        words = [_TYPE_WORDS.get(name, name) for name in expected[1].split(" | ")] if expected else [str(error)]
        subject = "each item" if " - at " in str(error) else "it"
        raise UserError(f"{key}={value} has the wrong type: {subject} must be {' or '.join(words)}.") from None


def _check_range(key: str, value: Any, kind: Any) -> None:
    """Raise UserError if the value lies outside the range that its type is annotated with."""
    # The range is on the type itself, or on the one that is not None.
    ranges: list[Any] = []
    for part in (kind, *get_args(kind)):
        ranges.extend(getattr(part, "__metadata__", ()))
    for meta in ranges:
        try:
            msgspec.convert(value, kind)
        except msgspec.ValidationError:
            is_percent = meta.lt == 1 and 1 <= value < 100
            fix = f"For {value:g}%, use {key}={value / 100:g}." if is_percent else f"Try {key}={meta.examples[0]}."
            shown = f"{value:g}" if isinstance(value, float) else value
            raise UserError(f"{key}={shown} must be {meta.description}. {fix}") from None
