"""What jobs are called in tables, charts and sentences."""

from collections.abc import Sequence

from pipeline.core.results.result import Result
from pipeline.core.settings.keys import Affects
from pipeline.core.settings.naming import varying_keys
from pipeline.core.settings.schema import JOB_KEYS
from pipeline.core.settings.values import affecting, changed_values, key_named, written, written_values

# A name need not say that an optimisation is left at its default. The runtime and the share pruned are always said.
_UNSAID = {
    f"{name}={written(key.default)}"
    for name, key in JOB_KEYS.items()
    if key.affects in (Affects.PRUNING, Affects.CONVERSION) and name not in ("runtime", "prune")
} | {"screening=true"}


def machine(result: Result) -> str:
    """The name that a decision gave its machine; empty for a job that died before it said where it ran."""
    return result.facts.get("machine", "")


def full_name(result: Result) -> str:
    """The job's name, without the keys that are at their usual values."""
    return without_defaults(result.name)


def without_defaults(name: str) -> str:
    """A job's name without the keys that need no saying."""
    words = name.split(" ")
    unsaid = {*_UNSAID, "prune=0"} if "runtime=" in name else _UNSAID
    return " ".join([word for word in words if word not in unsaid] or words)


def short_name(result: Result) -> str:
    """The job's name without its batch size, and with bare values where they explain themselves."""
    return shortened(result.name)


def shortened(name: str) -> str:
    """Return a job's name as `short_name` gives it."""

    def bare(word: str) -> str:
        key, _, value = word.partition("=")
        is_clear = key_named(key).is_self_explanatory and value not in ("default", "none")
        return value if is_clear else word.removesuffix("=true")

    said, given = (
        [w for w in text.split(" ") if not w.startswith("batch_size=")] for text in (without_defaults(name), name)
    )
    return " ".join(map(bare, said or [word for word in given if word != "screening=true"]))


def label(result: Result) -> str:
    """The name in as few words as will do, for tables and charts."""
    return brief(result.name)


def brief(name: str) -> str:
    """A job's name as `label` gives it."""
    batch = [word.replace("_size=", " ") for word in name.split(" ") if word.startswith("batch_size=")]
    return ", ".join(filter(None, [*batch, shortened(name)]))


def shared_settings(results: Sequence[Result]) -> list[str]:
    """As `key=value`, what all of them have in common, and their names therefore leave out."""
    jobs = [written_values(result.settings) for result in results]
    said = {*varying_keys(jobs), *(word.partition("=")[0] for result in results for word in result.name.split(" "))}
    shared = {name: jobs[0][name] for name in ("batch_size", "runtime")}
    for values in jobs:
        shared |= {name: value for name, value in _telling_values(values).items() if name not in shared}
    return [f"{name}={value}" for name, value in shared.items() if name not in said]


def _telling_values(values: dict[str, str]) -> dict[str, str]:
    """Return what the user has set that a reader must know of a configuration."""
    kinds = (Affects.PRUNING, Affects.CONVERSION, Affects.INPUT_SIZE, Affects.SPEED, Affects.PROCESS, Affects.LOAD)
    changed = changed_values(affecting(values, *kinds))
    keys = map(key_named, changed)
    return {key.name: changed[key.name] for key in keys if not (key.is_resolved or key.is_stage_option)}
