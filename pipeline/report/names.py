"""What jobs are called in tables, charts and sentences."""

from collections.abc import Sequence

from pipeline.analysis.cells import cell_of, varying
from pipeline.results.result import Result
from pipeline.settings import Settings

# What a reader must know of a configuration, beside its batch size and runtime, if it is not at its default.
_TELLING_KEYS = (
    *("precision", "quantization", "int8.ranges", "int8.float_share", "channels_last", "streams"),
    *("autocast", "compile_mode", "cuda_graph"),
    *("prune", "prune_method", "recovery", "length", "cudnn_benchmark", "rate", "latency_limit_ms"),
)
# Keys whose values explain themselves.
_BARE_KEYS = (
    "model",
    "weights",
    "weights_key",
    "prune_method",
    "recovery",
    "runtime",
    "precision",
    "quantization",
    "device",
)
_UNSAID = (
    "prune_method=magnitude",
    "recovery=none",
    "precision=default",
    "quantization=static",
    "channels_last=false",
    "autocast=false",
    "compile_mode=default",
    "cuda_graph=false",
    "screening=true",
)
_DEFAULTS = cell_of(Settings().plain())


def machine(result: Result) -> str:
    """The name that a decision gave its machine; empty for a job that died before it said where it ran."""
    return result.facts.get("machine", "")


def full_name(result: Result) -> str:
    """The job's name, without the keys that are at their usual values."""
    return without_defaults(result.name)


def without_defaults(name: str) -> str:
    """A job's name without the keys that need no saying."""
    words = name.split(" ")
    unsaid = (*_UNSAID, "prune=0") if "runtime=" in name else _UNSAID
    return " ".join([word for word in words if word not in unsaid] or words)


def short_name(result: Result) -> str:
    """The job's name without its batch size, and with bare values where they explain themselves."""
    return shortened(result.name)


def shortened(name: str) -> str:
    """Return a job's name as `short_name` gives it."""

    def bare(word: str) -> str:
        key, _, value = word.partition("=")
        return value if key in _BARE_KEYS and value not in ("default", "none") else word.removesuffix("=true")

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
    cells = [cell_of(result.settings) for result in results]
    first, named = cells[0], {*varying(cells), *(word.partition("=")[0] for word in results[0].name.split(" "))}
    keys = ["batch_size", "runtime", *(key for key in _TELLING_KEYS if first.get(key) != _DEFAULTS.get(key))]
    return [f"{key}={first[key]}" for key in keys if key in first and key not in named]
