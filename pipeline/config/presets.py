"""Letting a preset say what the command line can, in the forms that YAML makes natural."""

from collections.abc import Mapping
from typing import Any

from pipeline.config.overrides import quoted
from pipeline.errors import UserError
from pipeline.settings import flatten

# The built-in keys whose one value is a list.
_LIST_KEYS = (
    "input_shape",
    "stages",
    "cells",
    "defaults",
    "data.higher_is_better",
    "data.lower_is_better",
    "stage.pruning.exclude",
)
# Below these, any value may be meant as it stands.
_FREE_FORM = ("model_args.", "stage.", "hydra.", "tracking.")


def as_hydra_config(preset: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys become nested, `measure: quick` a choice of file, and lists of values go into each cell."""
    config: dict[str, Any] = {}
    swept = {}
    for key, value in flatten({str(key): value for key, value in preset.items()}).items():
        if value is None and key in (
            "tracking",
            "data",
            "baseline",
            "measure",
            "stage",
            "model_args",
            "cells",
            "hydra",
        ):
            continue  # a section with nothing under it
        if _is_sweep(key, value) or (key == "measure" and "cells" in preset):
            swept[key] = value
        elif key == "measure":
            config["defaults"] = [*preset.get("defaults", []), {"override /measure": value}]
        else:
            *sections, last = key.split(".", 3 if key.startswith("hydra.sweeper.params.") else -1)
            place = config
            for section in sections:
                if not isinstance(place := place.setdefault(section, {}), dict):
                    raise UserError(f"A preset sets both {section} and {key}. Keep one.")
            place.setdefault(last, value)
    cells = config.get("cells") or [{}]
    if swept and isinstance(cells, list):
        config["cells"] = [swept | flatten(cell) if isinstance(cell, dict) else cell for cell in cells]
    return config


def override_for(key: str, value: Any) -> str:
    """A cell's entry as the command line would write it."""
    values = value if isinstance(value, list) and _is_sweep(key, value) else [value]
    is_new = key.startswith("model_args.")
    return f"{'++' if is_new else ''}{key}={','.join(_written(one) for one in values)}"


def _written(value: Any, in_a_list: bool = False) -> str:
    if isinstance(value, list):
        return f"[{','.join(_written(item, in_a_list=True) for item in value)}]"
    if isinstance(value, str) and in_a_list:
        return quoted(value)
    return "null" if value is None else str(value)


def _is_sweep(key: str, value: Any) -> bool:
    if key in _LIST_KEYS:
        return key != "defaults" and isinstance(value, list) and bool(value) and all(isinstance(v, list) for v in value)
    if key.startswith(_FREE_FORM) and not key.startswith(("stage.pruning.", "stage.timing_audit.")):
        return False
    is_text_sweep = isinstance(value, str) and ("," in value or value.startswith("range(")) and "${" not in value
    return is_text_sweep or (isinstance(value, list) and bool(value))
