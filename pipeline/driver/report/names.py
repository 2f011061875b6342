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
    """Return the name that a decision gave the job's machine. It is empty if the job died before it named one."""
    return result.facts.get("machine", "")


def full_name(result: Result) -> str:
    """Return the job's name, without the keys that are at their usual values."""
    return without_defaults(result.name)


def without_defaults(name: str) -> str:
    """Return a job's name without the keys that are at their usual values, unless that would leave nothing."""
    words = name.split(" ")
    unsaid = {*_UNSAID, "prune=0"} if "runtime=" in name else _UNSAID
    return " ".join([word for word in words if word not in unsaid] or words)


def short_name(result: Result) -> str:
    """Return the job's name without its batch size, and with bare values where they explain themselves."""
    return shortened(result.name)


def shortened(name: str) -> str:
    """Return a job's name as `short_name` gives it."""

    def bare(word: str) -> str:
        key, _, value = word.partition("=")
        is_clear = key_named(key).is_self_explanatory and value not in ("default", "none")
        return value if is_clear else word.removesuffix("=true")

    def without_batch_size(text: str) -> list[str]:
        return [word for word in text.split(" ") if not word.startswith("batch_size=")]

    words = without_batch_size(without_defaults(name))
    if not words:
        words = [word for word in without_batch_size(name) if word != "screening=true"]
    return " ".join(map(bare, words))


def label(result: Result) -> str:
    """Return the job's batch size and short name, for tables and charts."""
    return brief(result.name)


def brief(name: str) -> str:
    """Return a job's name as `label` gives it."""
    parts = [word.replace("_size=", " ") for word in name.split(" ") if word.startswith("batch_size=")]
    if short := shortened(name):
        parts.append(short)
    return ", ".join(parts)


def shared_settings(results: Sequence[Result]) -> list[str]:
    """Return as `key=value` the settings that all these jobs share, and that their names therefore leave out."""
    jobs = [written_values(result.settings) for result in results]
    named_or_varying = set(varying_keys(jobs))
    for result in results:
        named_or_varying.update(word.partition("=")[0] for word in result.name.split(" "))
    shared = {name: jobs[0][name] for name in ("batch_size", "runtime")}
    for values in jobs:
        shared |= {name: value for name, value in _notable_values(values).items() if name not in shared}
    return [f"{name}={value}" for name, value in shared.items() if name not in named_or_varying]


def settings_words(result: Result) -> list[str]:
    """Return as `key=value` all that shapes the job's model and speed, whether or not its name says so."""
    values = written_values(result.settings)
    usual = {name: values[name] for name in ("model", "batch_size", "runtime", "prune", "precision", "threads")}
    return [*result.name.split(" "), *(f"{name}={value}" for name, value in (usual | _notable_values(values)).items())]


def _notable_values(values: dict[str, str]) -> dict[str, str]:
    """Return the values that the user has changed and that a reader must know to understand a job's figures."""
    kinds = (Affects.PRUNING, Affects.CONVERSION, Affects.INPUT_SIZE, Affects.SPEED, Affects.PROCESS, Affects.LOAD)
    changed = changed_values(affecting(values, *kinds))
    keys = map(key_named, changed)
    return {key.name: changed[key.name] for key in keys if not (key.is_resolved or key.is_stage_option)}
