"""Telling results apart: by machine, and by the settings that vary among them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pipeline.redaction import redact_tree
from pipeline.results.result import Result, like_hardware
from pipeline.settings import Settings, flatten
from pipeline.settings.schema import BOOKKEEPING_KEYS, LOAD_KEYS

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
# Settings that a machine fills in for itself.
MACHINE_KEYS = ("device", "threads", "allocator")
# These say how a model is judged, not which it is.
_UNSAID_ALONE = ("measure.", "stage", "data.", "baseline.", "inputs")
# Results that lack these keys must name and resume as those that have them unset.
_SAID_ONLY_IF_SET = (
    *("weights_key", "task", "length", "quantization"),
    *("data.higher_is_better", "data.lower_is_better", "data.text_column", "data.label_column"),
    *("data.holdout", "int8.ranges", "int8.float_share", "screening", "stage.pruning.timed_in"),
    *("autocast", "compile_mode", "cuda_graph", "streams", *LOAD_KEYS),
)
# Jobs that differ only in these measure one configuration.
REPEAT_KEYS = ("repeat", "screening", "measure.max_seconds", "measure.threshold", "measure.min_calls", *LOAD_KEYS)
_DEFAULTS = flatten(Settings().plain())


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The items by their key, keeping the order of both."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def cell_of(settings: Mapping[str, Any]) -> dict[str, str]:
    """The settings that bear on a measurement, as the command line writes them."""
    flat = flatten(redact_tree(dict(settings)))
    return {
        key: _short(value)
        for key, value in flat.items()
        if key not in BOOKKEEPING_KEYS and not (key in _SAID_ONLY_IF_SET and value in (None, _DEFAULTS.get(key)))
    }


def configuration_of(result: Result) -> tuple[str, str | None]:
    """A key that is the same for the repeats of a cell, under whatever load, and differs for any other."""
    cell = {key: value for key, value in cell_of(result.settings).items() if key not in REPEAT_KEYS}
    return repr(sorted(cell.items())), result.facts.get("model_sha256")


def threshold_of(results: Sequence[Result]) -> float:
    """The smallest difference that matters: the sweep's `measure.threshold`, or the largest of several."""
    return max(result.settings["measure"]["threshold"] for result in results)


def varying(cells: Sequence[Mapping[str, str]]) -> list[str]:
    """The keys whose values are not the same in all cells."""
    keys = dict.fromkeys(key for cell in cells for key in cell)
    return [key for key in keys if any(cell.get(key) != cells[0].get(key) for cell in cells)]


def name_by(keys: Iterable[str], cell: Mapping[str, str]) -> str:
    """`key=value` for each of these keys, or the model's name if there is none."""
    return " ".join(f"{key}={cell[key]}" for key in keys if key in cell) or cell.get("model", "")


def name_cells(cells: Sequence[Mapping[str, str]]) -> list[str]:
    """By what varies; a lone job by what differs from the defaults."""
    keys = varying(cells)
    if len(cells) == 1:
        keys = [k for k in varying([*cells, cell_of(Settings().plain())]) if not k.startswith(_UNSAID_ALONE)]
    # A key that is said only if set must still tell this cell from those that set it.
    unset = {key: _short(_DEFAULTS[key]) for key in ("autocast", "compile_mode", "cuda_graph", "streams")}
    return [name_by(keys, unset | dict(cell)) for cell in cells]


def named_together(results: Sequence[Result]) -> list[Result]:
    """A sweep names its jobs by what varies in it, so jobs of several sweeps need new names."""
    if len({result.sweep for result in results}) < 2:
        return list(results)
    keys = telling_keys([result for result in results if result.outcome == "done"])
    return [replace(r, name=name_by(keys, cell_of(r.settings))) if r.outcome == "done" else r for r in results]


def configuration_names(results: Sequence[Result]) -> list[str]:
    """Return a name for each result's configuration, such that no two of these results share one."""
    cells = [cell_of(result.settings) for result in results]
    names = []
    for result in results:
        words = [word for word in result.name.split(" ") if word.partition("=")[0] not in REPEAT_KEYS]
        names.append(" ".join(words) or result.settings["model"])
    for namesakes in grouped(range(len(names)), names.__getitem__).values():
        keys = [key for key in varying([cells[index] for index in namesakes]) if key not in REPEAT_KEYS]
        for index in namesakes:
            names[index] += "".join(f" {key}={cells[index][key]}" for key in keys if key in cells[index])
    # Equal settings can still be two models, as when the code changed between two sweeps.
    for namesakes in grouped(range(len(names)), names.__getitem__).values():
        if len(namesakes) > 1:
            for version, index in enumerate(namesakes, 1):
                names[index] += f" version={version}"
    return names


def telling_keys(done: Sequence[Result]) -> list[str]:
    """The keys that vary, without those that only follow from the machine."""
    machines = grouped(done, lambda result: like_hardware(result.hardware)).values()
    on_one_machine = {key for here in machines for key in varying([cell_of(r.settings) for r in here])}
    return [k for k in varying([cell_of(r.settings) for r in done]) if k not in MACHINE_KEYS or k in on_one_machine]


def _short(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_short, value))}]"
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    return f"{value:g}" if isinstance(value, float) else str(value)
