"""From the command line of `optimize` to the values that it may choose, and from a trial's values to its settings."""

import json
from collections.abc import Sequence
from typing import Any

from pipeline.core.errors import UserError
from pipeline.core.settings.keys import Affects
from pipeline.core.settings.values import conditions_of, key_named
from pipeline.driver.config import overrides as words
from pipeline.driver.config.grid import Composer, Grid, hydra_errors
from pipeline.driver.search.space import PRUNING, SEARCHED_KEYS, Space, Values

_REFUSED = {
    "preset": "optimize plans its own jobs. Drop preset, or run a sweep with -m.",
    "cells": "optimize plans its own jobs. Drop cells, or run a sweep with -m.",
    "screening": "optimize decides by itself which jobs to score. Drop screening, or run a sweep with -m.",
    "baseline": "optimize does not take a baseline. To compare two versions, run a single job.",
}


class TrialComposer:
    """Composes each trial from the user's fixed keys and its own values. Making it checks every value given."""

    def __init__(self, composer: Composer, arguments: Sequence[str]) -> None:
        self._composer = composer
        self._fixed: dict[str, str] = {}
        given: dict[str, list[Any]] = {}
        with hydra_errors():
            for override in map(composer.parse, arguments):
                key = override.key_or_group
                choices = [word for (word,) in words.expand([override])]
                values = [_rounded(composer.parse(word).value()) for word in choices]
                _check_it_is_taken(key, values)
                if key in SEARCHED_KEYS or len(choices) > 1:
                    given[key] = values
                else:
                    self._fixed[key] = choices[0]
        self.space = Space(given)
        self.base = self.grid({})
        for key, values in given.items():
            for value in values:
                # Composing the job raises UserError for a wrong value.
                if (key, value) == ("prune", 0):
                    self.grid({key: value})
                else:
                    self.grid(self._giving_effect_to(key) | {key: value})

    def is_fixed(self, key: str) -> bool:
        """Return whether the user gave this key, or the group that it is in, one value."""
        return key in self._fixed or key.partition(".")[0] in self._fixed

    def grid(self, values: Values) -> Grid:
        """Return a grid of one job with these values. What the user has fixed wins over them."""
        own = [f"{key}={_written(value)}" for key, value in values.items() if not self.is_fixed(key)]
        return self._composer.grid([*self._fixed.values(), *own], multirun=True)

    def _giving_effect_to(self, key: str) -> Values:
        """Return values beside which the key has an effect, so that a wrong value is refused, and nothing else is."""
        if key not in PRUNING:
            return {needs.key: needs.values[0] for needs in conditions_of(key)}
        given = self.space.given
        shares = [share for share in given.get("prune", ()) if share]
        beside: Values = {"prune": 0.5 if 0.5 in shares or not shares else shares[0], "prune_method": "feedforward"}
        if self.base.specs[0].settings.data.calibration:
            beside["recovery"] = "refit"
        if key != "prune":
            beside |= {name: given[name][0] for name in ("prune_method", "recovery") if name in given}
        return beside


def _check_it_is_taken(name: str, values: Sequence[Any]) -> None:
    """Raise UserError if `optimize` does not take this key, or does not take these values of it."""
    key = key_named(name)
    if refusal := _REFUSED.get(name.partition(".")[0]):
        raise UserError(refusal)
    if key.affects is Affects.LOAD:
        raise UserError(f"optimize takes its load as --rate 50 --max-latency-ms 100. Drop {name}.")
    if len(values) > 1 and not _may_be_chosen(name):
        raise UserError(f"optimize takes one value of {name}. Run it once for each, or sweep them with -m.")
    if name in SEARCHED_KEYS and isinstance(values[0], list):
        raise UserError(f"Give the values of {name} without brackets: {name}={','.join(map(str, values[0]))}")


def _may_be_chosen(name: str) -> bool:
    """Return whether a search may choose among values of the key. Which model or data is best is a sweep's question."""
    key = key_named(name)
    is_own_stages_option = key.affects is Affects.STAGES and key.is_stage_option
    is_plain_switch = key.affects is Affects.PROCESS and not key.is_resolved and "." not in name
    return name in SEARCHED_KEYS or key.affects is Affects.INPUT_SIZE or is_own_stages_option or is_plain_switch


def _rounded(value: Any) -> Any:
    """Round a float, since a range of floats yields values such as 0.30000000000000004."""
    return round(value, 6) if isinstance(value, float) else value


def _written(value: Any) -> str:
    """Return the value in Hydra's override grammar."""
    return words.quoted(value) if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
