"""Letting a preset say what the command line can, in the forms that YAML makes natural."""

from collections.abc import Mapping
from typing import Any

from pipeline.core.errors import UserError
from pipeline.core.settings import flatten
from pipeline.core.settings.schema import USER_KEYS
from pipeline.driver.config.overrides import quoted

# These may be written with nothing under them.
SECTIONS = {name.partition(".")[0] for name in USER_KEYS if "." in name} | {"model_args", "cells", "hydra"}


def as_hydra_config(preset: Mapping[str, Any]) -> dict[str, Any]:
    """Return the preset as Hydra takes it.

    Dotted keys become nested, `measure: quick` becomes a choice of file, and lists of values go into `cells`.
    """
    config: dict[str, Any] = {}
    swept = {}
    for key, value in flatten({str(key): value for key, value in preset.items()}).items():
        if value is None and key in SECTIONS:
            continue
        if _is_sweep(key, value) or (key == "measure" and "cells" in preset):
            swept[key] = value
        elif key == "measure":
            config["defaults"] = [*preset.get("defaults", []), {"override /measure": value}]
        else:
            _set_nested(config, key, value)
    entries = config.get("cells") or [{}]
    if swept and isinstance(entries, list):
        config["cells"] = [swept | flatten(entry) if isinstance(entry, dict) else entry for entry in entries]
    return config


def override_for(key: str, value: Any, keeps_texts: bool = False) -> str:
    """Return one key from YAML as the command line would write it.

    With `keeps_texts`, a text among the model's arguments stays a text, even if it reads like a number or a list.
    """
    values = value if isinstance(value, list) and _is_sweep(key, value) else [value]
    if key.startswith("model_args."):
        return f"++{key}={_written(value, keeps_texts)}"
    return f"{key}={','.join(_written(one) for one in values)}"


def _set_nested(config: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key in nested dicts, unless it has a value already."""
    # The keys under hydra.sweeper.params keep their dots.
    *sections, last = key.split(".", 3 if key.startswith("hydra.sweeper.params.") else -1)
    place = config
    for section in sections:
        place = place.setdefault(section, {})
        if not isinstance(place, dict):
            raise UserError(f"A preset sets both {section} and {key}. Keep one.")
    place.setdefault(last, value)


def _written(value: Any, is_literal: bool = False) -> str:
    """Return a value from YAML in Hydra's override grammar. A literal text cannot become a number or a sweep."""
    if isinstance(value, list):
        return f"[{','.join(_written(item, is_literal=True) for item in value)}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_written(item, is_literal=True)}" for name, item in value.items()) + "}"
    if isinstance(value, str) and is_literal:
        return quoted(value)
    return "null" if value is None else str(value)


def _is_sweep(name: str, value: Any) -> bool:
    """Return whether the value lists several values of the key. Under a key that is not declared, it never does."""
    key = USER_KEYS.get(name)
    if key is None or name.startswith("tracking."):
        return False
    if isinstance(value, list):
        return bool(value) and (not key.takes(tuple) or all(isinstance(item, list) for item in value))
    if not isinstance(value, str) or "${" in value or (key.takes(tuple) and not key.takes(str)):
        return False
    return "," in value or value.startswith("range(")
