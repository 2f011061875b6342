"""Naming jobs by the keys that tell them apart. The values are flat, and written as on the command line."""

from collections.abc import Iterable, Mapping, Sequence

from pipeline.core.settings.keys import Affects
from pipeline.core.settings.values import DEFAULTS, changed_values, is_idle, key_named, not_affecting, written

Written = Mapping[str, str]
# Rounding to whole channels or neurons moves the share that is removed by less than this.
FAR_FROM_ASKED = 0.05


def varying_keys(jobs: Sequence[Written]) -> list[str]:
    """Return the keys whose values differ among the jobs. A job that lacks a key because it is idle does not count."""
    varying = []
    for name in dict.fromkeys(name for values in jobs for name in values):
        found = {values.get(name) for values in jobs}
        if key_named(name).needs:
            found.discard(None)
        if len(found) > 1:
            varying.append(name)
    return varying


def telling_keys(jobs: Sequence[Written]) -> list[str]:
    """Return the keys that vary, and those that only some of the jobs use and set to another value than the default."""
    defaults = {name: written(value) for name, value in DEFAULTS.items()}
    return varying_keys([{**defaults, **values} for values in jobs])


def name_by(keys: Iterable[str], values: Written) -> str:
    """Return `key=value` for each of these keys that has an effect on the job, or else the model's name."""
    words = [f"{name}={values[name]}" for name in keys if name in values and not is_idle(name, values)]
    return " ".join(words) or values.get("model", "")


def job_names(jobs: Sequence[Written]) -> list[str]:
    """Return a name for each job of a sweep, by the keys that vary. A lone job is named by what it sets."""
    if len(jobs) > 1:
        keys = varying_keys(jobs)
    else:
        about_the_model = not_affecting(changed_values(jobs[0]), Affects.DATA, Affects.MEASURING, Affects.STAGES)
        keys = [name for name in about_the_model if not key_named(name).is_stage_option]
    return [name_by(keys, values) for values in jobs]


def with_removed_share(name: str, asked: float, figures: Mapping[str, float]) -> str:
    """Return a job's name, which also says what share of the weights went if that is far from what was asked."""
    removed = figures.get("pruned_fraction", asked)
    return f"{name} removed={removed:.0%}" if asked and abs(removed - asked) > FAR_FROM_ASKED else name


def without_removed_share(name: str) -> str:
    """Return the name that the job had before it ran."""
    return " ".join(word for word in name.split(" ") if not word.startswith("removed="))
