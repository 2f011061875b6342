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

# Keys and their values, as a trial's overrides. A key that is absent has its default.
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
    """`given` has the values of each searched key that the user set, and of any other key that was given a list."""

    given: Mapping[str, Sequence[Any]]

    def values(self, key: str, own: Sequence[Any]) -> Sequence[Any]:
        """The user's, or else these."""
        return self.given.get(key, own)

    def permits(self, values: Values) -> bool:
        """Whether it keeps to what the user set. Keys that have no effect on it do not count."""
        given = ((key, allowed) for key, allowed in self.given.items() if not is_idle(key, values))
        return all(values.get(key, DEFAULTS.get(key)) in allowed for key, allowed in given)

    def engines(self, profile: Profile) -> list[Values]:
        """Every runtime, precision, kind of int8 and layout that could suit the model, whatever the machine."""
        runtimes = self.values("runtime", [name for name in entry_points.names("runtime") if name != "sparse"])
        precisions = self.values("precision", ["default", "int8", "fp16", "bf16", "tf32"])
        kinds = ["static"] * bool(profile.calibration_samples) + ["dynamic"] * (
            profile.convolution_share < MOSTLY_CONVOLUTIONS
        )
        layouts = self.values("channels_last", [False, True] if profile.convolution_share > 0.5 else [False])
        found = []
        for precision, runtime, layout in product(precisions, runtimes, layouts):
            engine = {"runtime": runtime, "precision": precision, "channels_last": layout}
            for kind in self.values("quantization", kinds) if precision == "int8" else [None]:
                options = {key: self.given[key][0] for key in INT8 if kind and key in self.given}
                if kind == "dynamic":
                    options.pop("int8.ranges", None)
                found.append(engine | ({"quantization": kind} if kind else {}) | options)
        for key in (key for key in ENGINE if key in self.given and key not in _PLANNED):
            found = [e | ({} if is_idle(key, e) else {key: value}) for e in found for value in self.given[key]]
        return found


def without_defaults(values: Values) -> dict[str, Any]:
    """The same trial, in the fewest words."""
    return {key: value for key, value in values.items() if key not in DEFAULTS or value != DEFAULTS[key]}


def engine_of(values: Values) -> dict[str, Any]:
    """Those of the values that say how the model is converted."""
    return {key: value for key, value in values.items() if key in ENGINE or key in INT8}


def is_narrow(values: Values) -> bool:
    """Whether it computes in fewer bits than fp32."""
    return values.get("precision", "default") not in ("default", "fp32")
