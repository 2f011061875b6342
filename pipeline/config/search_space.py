"""From the command line of `optimize` to the values that it may choose, and from a trial's values to its cell."""

import json
from collections.abc import Sequence
from typing import Any

import yaml

from pipeline.config import overrides as words
from pipeline.config.grid import Composer, Grid, hydra_errors
from pipeline.errors import UserError
from pipeline.search.space import PRUNING, SEARCHED_KEYS, Space, Values
from pipeline.settings.schema import LOAD_KEYS

# A list for these would ask which of several models, data or machines is best, which is a sweep's question.
_ONE_VALUE = ("model", "weights", "inputs", "task", "seed", "repeat", "device", "allocator", "resume", "stages")
_ONE_VALUE_PREFIXES: tuple[str, ...] = (
    "model_args.",
    "data.",
    "hydra",
    "tracking.",
    "measure",
    "weights_key",
    "cache_folder",
)
_ONE_VALUE_PREFIXES += ("stage.pruning.", "stage.timing_audit.", "timeout_seconds", "profile")
_REFUSED = {
    "preset": "plans its own jobs",
    "cells": "plans its own jobs",
    "screening": "screens by itself",
    "baseline": "is no gate",
}


class TrialComposer:
    """Composes each trial from the user's fixed keys and its own values. Making it checks every value given."""

    def __init__(self, composer: Composer, arguments: Sequence[str]) -> None:
        self._composer, self._fixed, given = composer, dict[str, str](), dict[str, list[Any]]()
        with hydra_errors():
            for override in map(composer.parse, arguments):
                key, choices = override.key_or_group, [word for (word,) in words.expand([override])]
                if why := _REFUSED.get(key.partition(".")[0]):
                    raise UserError(f"optimize {why}. Drop {key}, or run a sweep with -m.")
                if key in LOAD_KEYS:
                    raise UserError(f"optimize takes its load as --rate 50 --max-latency-ms 100. Drop {key}.")
                if len(choices) > 1 and (key in _ONE_VALUE or key.startswith(_ONE_VALUE_PREFIXES)):
                    raise UserError(f"optimize takes one value of {key}. Run it once for each, or sweep them with -m.")
                if key in SEARCHED_KEYS and key != "input_shape" and isinstance(_value(choices[0]), list):
                    raise UserError(
                        f"Give the values of {key} without brackets: {key}={choices[0].partition('=')[2].strip('[]')}"
                    )
                if key in SEARCHED_KEYS or len(choices) > 1:
                    given[key] = [_value(word) for word in choices]
                else:
                    self._fixed[key] = choices[0]
        self.space = Space(given)
        self.base = self.grid({})
        for key, values in given.items():
            # Beside what gives the key an effect, so that a wrong value is refused now, and nothing else is.
            beside: dict[str, Any] = {"precision": "int8"} if key.startswith(("int8", "quantization")) else {}
            beside |= {"autocast": {"precision": "fp16"}, "compile_mode": {"runtime": "compile"}}.get(key, {})
            if key in PRUNING:
                shares = [share for share in given.get("prune", ()) if share]
                beside = {"prune": 0.5 if 0.5 in shares or not shares else shares[0], "prune_method": "feedforward"}
                beside |= {"recovery": "refit"} if self.base.cells[0].settings.data.calibration else {}
                beside |= {
                    name: given[name][0] for name in ("prune_method", "recovery") if name in given and key != "prune"
                }
            for value in values:
                self.grid({key: value} if (key, value) == ("prune", 0) else beside | {key: value})

    def is_fixed(self, key: str) -> bool:
        """Whether the user gave this key, or the group that it is in, one value."""
        return key in self._fixed or key.partition(".")[0] in self._fixed

    def grid(self, values: Values) -> Grid:
        """Of one cell. What the user has fixed wins over the values."""
        own = [f"{key}={_text(value)}" for key, value in values.items() if not self.is_fixed(key)]
        return self._composer.grid([*self._fixed.values(), *own], multirun=True)


def _value(word: str) -> Any:
    text = word.partition("=")[2]
    try:
        value = yaml.safe_load(text)
    except yaml.YAMLError:
        return text
    return round(value, 6) if isinstance(value, float) else value


def _text(value: Any) -> str:
    return words.quoted(value) if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
