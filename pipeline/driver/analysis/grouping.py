"""Telling results apart by the settings that vary among them, and naming them by those."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from pipeline.core.results.result import Result, like_hardware
from pipeline.core.settings.naming import name_by, telling_keys, varying_keys, with_removed_share
from pipeline.core.settings.values import REPEATING, key_named, not_affecting, written_values

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Return the items by their key, keeping the order of both."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def configuration_values(result: Result) -> dict[str, str]:
    """Return the result's settings without those that only say how it was measured, or under what load."""
    return not_affecting(written_values(result.settings), *REPEATING)


def configuration_of(result: Result) -> Hashable:
    """Return a key that is the same for the repeats of a job, under whatever load, and differs for any other."""
    return frozenset(configuration_values(result).items()), result.facts.get("model_sha256")


def threshold_of(results: Sequence[Result]) -> float:
    """Return the smallest difference that matters: the sweep's `measure.threshold`, or the largest of several."""
    return max(result.settings["measure"]["threshold"] for result in results)


def named_together(results: Sequence[Result]) -> list[Result]:
    """Return the results, renamed if they are of several sweeps. Each sweep named its jobs by what varied in it."""
    if len({result.sweep for result in results}) < 2:
        return list(results)
    keys = keys_that_tell_apart([result for result in results if result.outcome == "done"])

    def renamed(result: Result) -> Result:
        name = name_by(keys, written_values(result.settings))
        return replace(result, name=with_removed_share(name, result.settings["prune"], result.figures))

    return [renamed(result) if result.outcome == "done" else result for result in results]


def configuration_names(results: Sequence[Result]) -> list[str]:
    """Return a name for each result's configuration, such that no two of these results share one."""
    values = [configuration_values(result) for result in results]
    names = []
    for result in results:
        words = [word for word in result.name.split(" ") if key_named(word.partition("=")[0]).affects not in REPEATING]
        names.append(" ".join(words) or result.settings["model"])
    for namesakes in grouped(range(len(names)), names.__getitem__).values():
        keys = varying_keys([values[index] for index in namesakes])
        for index in namesakes:
            for key in keys:
                if key in values[index]:
                    names[index] += f" {key}={values[index][key]}"
    # Equal settings can still be two models, as when the code changed between two sweeps.
    for namesakes in grouped(range(len(names)), names.__getitem__).values():
        if len(namesakes) > 1:
            for version, index in enumerate(namesakes, 1):
                names[index] += f" version={version}"
    return names


def keys_that_tell_apart(done: Sequence[Result]) -> list[str]:
    """Return the keys that differ among the results, without those that only follow from their machines."""
    differ_on_one_machine = set()
    for here in grouped(done, lambda result: like_hardware(result.hardware)).values():
        differ_on_one_machine.update(varying_keys([written_values(result.settings) for result in here]))
    keys = telling_keys([written_values(result.settings) for result in done])
    return [name for name in keys if name in differ_on_one_machine or not key_named(name).is_resolved]
