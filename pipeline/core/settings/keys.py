"""How a key is declared. Its field says what it is and what it affects, and no other code keeps a list of keys."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from enum import Enum, auto
from typing import Any, Literal, get_args, get_origin, get_type_hints


class Affects(Enum):
    """What a key changes. Names, de-duplication, resuming, races and the search of `optimize` all follow from this."""

    # Which model is built, and what kind of input it takes. Jobs that differ in this have different originals.
    MODEL = auto()
    # How large one sample is. Only the largest of the swept sizes counts as the original.
    INPUT_SIZE = auto()
    # Which weights are removed, and how the model is mended afterwards.
    PRUNING = auto()
    # The engine, precision or layout. The outputs may move, so they are checked.
    CONVERSION = auto()
    # Which stages run, and the options of the user's own.
    STAGES = auto()
    # The timing alone. Jobs that differ in this can still be timed side by side in one process.
    SPEED = auto()
    # The timing of a whole process. Jobs that differ in this can never be timed side by side.
    PROCESS = auto()
    # Where the job runs. Results are grouped by the hardware that they report.
    MACHINE = auto()
    # The samples that a model learns from, and what it is judged against.
    DATA = auto()
    # How calls arrive. Jobs that differ only in this measure one configuration.
    LOAD = auto()
    # How long and how often the job is measured. Jobs that differ only in this measure one configuration.
    MEASURING = auto()
    # Neither the model nor any figure. A finished job is resumed whatever these are.
    NOTHING = auto()


@dataclass(frozen=True)
class Needs:
    """The condition under which a key has an effect: another key has one of some values."""

    key: str
    values: tuple[Any, ...]
    # With this set, any value but the other key's default will do, and `values` has an example for messages.
    any_but_default: bool = False


@dataclass(frozen=True, kw_only=True)
class Key:
    """All that is declared about one key."""

    affects: Affects
    help: str
    needs: Needs | None = None
    # The stage that acts on it. Without that stage, only the default and `value_without_stage` are accepted.
    stage: str | None = None
    value_without_stage: Any = None
    # A runtime must list it in its `options` to be given it. Other runtimes skip a job that sets it.
    is_opt_in: bool = False
    # The worker replaces its value with the one that it found, such as `cpu` for `auto`.
    is_resolved: bool = False
    # Its value explains itself, so a short name says `int8` for `precision=int8`.
    is_self_explanatory: bool = False
    # A path, or any text, which Hydra's grammar would refuse without quotes.
    quoting: Literal["path", "text"] | None = None
    # The driver fills it in, and users cannot set it.
    is_internal: bool = False

    # `declared_keys` reads these from the field.
    name: str = ""
    default: Any = None
    type: Any = None

    @property
    def choices(self) -> tuple[str, ...]:
        """The values that it takes, if its type lists them all."""
        return get_args(self.type) if get_origin(self.type) is Literal else ()

    @property
    def is_stage_option(self) -> bool:
        """Whether it stands under `stage.NAME`."""
        return self.name.startswith("stage.")

    def takes(self, kind: Any) -> bool:
        """Return whether its value can be of this plain type, such as `tuple` or `str`."""
        return any(kind in (option, get_origin(option)) for option in (self.type, *self._alternatives))

    @property
    def _alternatives(self) -> tuple[Any, ...]:
        return () if get_origin(self.type) in (tuple, dict) else get_args(self.type)


def key(default: Any, affects: Affects, help: str, **more: Any) -> Any:
    """Return the dataclass field of a key. `more` are further attributes of `Key`."""
    metadata = {"key": Key(affects=affects, help=help, **more)}
    if isinstance(default, Mapping):
        return field(default_factory=lambda: copy.deepcopy(default), metadata=metadata)
    return field(default=default, metadata=metadata)


def declared_keys(schema: type, prefix: str = "") -> Iterator[Key]:
    """Yield the keys of a dataclass and of its sections. Raises TypeError for a field that `key` did not make."""
    types = get_type_hints(schema)
    for member in fields(schema):
        name = prefix + member.name
        kind = types[member.name]
        if isinstance(kind, type) and is_dataclass(kind):
            yield from declared_keys(kind, f"{name}.")
        elif "key" not in member.metadata:
            raise TypeError(f"{schema.__name__}.{member.name} does not say what it affects. Declare it with key(...).")
        else:
            default = member.default if member.default_factory is MISSING else member.default_factory()
            yield replace(member.metadata["key"], name=name, default=default, type=kind)
