"""The values that a search may choose from: those that the user gave, or else its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from pipeline.core import entry_points
from pipeline.core.results.profile import Profile
from pipeline.core.settings.keys import Affects
from pipeline.core.settings.schema import JOB_KEYS
from pipeline.core.settings.values import is_idle

# These are a trial's overrides, by key. A key that is absent has its default.
Values = dict[str, Any]


def _defaults_of(*kinds: Affects) -> Values:
    return {name: key.default for name, key in JOB_KEYS.items() if key.affects in kinds and not key.is_stage_option}


PRUNING = _defaults_of(Affects.PRUNING)
INT8 = {name: default for name, default in _defaults_of(Affects.CONVERSION).items() if name.startswith("int8.")}
ENGINE = {name: default for name, default in _defaults_of(Affects.CONVERSION).items() if name not in INT8}
# The search plans these keys of an engine by itself. Any other has the values that the user gives.
_PLANNED = ("runtime", "precision", "quantization", "channels_last")
SEARCHED_KEYS = (*ENGINE, *INT8, *PRUNING, *_defaults_of(Affects.SPEED))
# Every trial says its batch size, so that has no default here.
DEFAULTS = {name: JOB_KEYS[name].default for name in SEARCHED_KEYS if name != "batch_size"}
# With less of its weights in convolutions, a model is worth quantising dynamically, which reaches linear layers alone.
MOSTLY_CONVOLUTIONS = 0.8


@dataclass(frozen=True)
class Space:
    """The values that the user has allowed a search to choose from.

    `given` has the values of each searched key that the user set, and of any other key that was given a list.
    """

    given: Mapping[str, Sequence[Any]]

    def values(self, key: str, own: Sequence[Any]) -> Sequence[Any]:
        """Return the values that the user gave for the key, or else the search's `own`."""
        return self.given.get(key, own)

    def permits(self, values: Values) -> bool:
        """Return whether the values keep to what the user set. A key that has no effect beside them is ignored."""
        given = ((key, allowed) for key, allowed in self.given.items() if not is_idle(key, values))
        return all(values.get(key, DEFAULTS.get(key)) in allowed for key, allowed in given)

    def engines(self, profile: Profile) -> list[Values]:
        """Return every combination of runtime, precision, kind of int8 and layout that could suit the model.

        Some of them may be unable to run on the machine.
        """
        runtimes = self.values("runtime", [name for name in entry_points.names("runtime") if name != "sparse"])
        precisions = self.values("precision", ["default", "int8", "fp16", "bf16", "tf32"])
        kinds = []
        if profile.generates:
            precisions = self.values("precision", [*precisions, "int4"])
        if profile.calibration_samples:
            kinds.append("static")
        if profile.convolution_share < MOSTLY_CONVOLUTIONS:
            kinds.append("dynamic")
        has_layouts = profile.convolution_share > 0.5 and not profile.generates
        layouts = self.values("channels_last", [False, True] if has_layouts else [False])
        engines: list[Values] = []
        for precision, runtime, layout in product(precisions, runtimes, layouts):
            engine = {"runtime": runtime, "precision": precision, "channels_last": layout}
            if precision == "int8" and not (profile.generates and "quantization" not in self.given):
                engines += [engine | self._int8_values(kind) for kind in self.values("quantization", kinds)]
            else:
                engines.append(engine)
        for key in ENGINE:
            if key in self.given and key not in _PLANNED:
                engines = self._with_each_given_value(engines, key)
        return engines

    def _int8_values(self, kind: str) -> Values:
        """Return the values for this kind of int8, with the first value that the user gave for each int8 option."""
        options = {key: self.given[key][0] for key in INT8 if key in self.given}
        if kind == "dynamic":
            options.pop("int8.ranges", None)
        return {"quantization": kind} | options

    def _with_each_given_value(self, engines: list[Values], key: str) -> list[Values]:
        """Return each engine once for each given value of the key, which is set only where it has an effect."""
        expanded = []
        for engine, value in product(engines, self.given[key]):
            expanded.append(dict(engine) if is_idle(key, engine) else engine | {key: value})
        return expanded


def without_defaults(values: Values) -> dict[str, Any]:
    """Return the values without those that are at their default, so that equal trials compare equal."""
    return {key: value for key, value in values.items() if key not in DEFAULTS or value != DEFAULTS[key]}


def engine_of(values: Values) -> dict[str, Any]:
    """Return those of the values that say how the model is converted."""
    return {key: value for key, value in values.items() if key in ENGINE or key in INT8}


def is_narrow(values: Values) -> bool:
    """Return whether a trial with these values computes in fewer bits than fp32."""
    return values.get("precision", "default") not in ("default", "fp32")
