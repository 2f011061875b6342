"""Compares two runs or sweeps, job by job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from pipeline.core.results.result import Result, Verdict
from pipeline.core.settings.naming import name_by, varying_keys
from pipeline.core.settings.values import written_values
from pipeline.core.stats.processes import MIN_PROCESSES, across_processes
from pipeline.core.stats.verdict import verdict
from pipeline.driver.analysis.grouping import grouped, threshold_of
from pipeline.driver.analysis.machines import by_machine


@dataclass(frozen=True, kw_only=True)
class Match:
    """The jobs with the same settings on both sides. The speed-up is that of B over A, per sample."""

    cell: str
    processes: tuple[int, int]
    latency_ms: tuple[float, float]
    top1: tuple[float | None, float | None]
    quality: tuple[float | None, float | None]
    # This is None if the machine was too busy on either side.
    speedup: float | None
    speedup_low: float | None = None
    speedup_high: float | None = None
    verdict: Verdict | None = None
    no_verdict_because: str | None = None


@dataclass(frozen=True)
class Comparison:
    """What differs between two sides, the jobs that both have, and the names of those that only one has."""

    differences: dict[str, tuple[str, str]]
    matches: list[Match]
    only_in_a: list[str]
    only_in_b: list[str]


def compare(a: Sequence[Result], b: Sequence[Result]) -> Comparison:
    """Return the comparison of two sides, whose jobs are matched on the settings that vary within a side."""
    keys: dict[str, None] = {}
    for side in (a, b):
        keys |= dict.fromkeys(varying_keys([written_values(result.settings) for result in side]))
    keys.pop("repeat", None)

    def name_of(result: Result) -> str:
        return name_by(keys, written_values(result.settings)) if keys else "all"

    def other_settings(result: Result) -> dict[str, str]:
        return {key: value for key, value in written_values(result.settings).items() if key not in (*keys, "repeat")}

    first = grouped(a, name_of)
    second = grouped(b, name_of)
    differences: dict[str, tuple[str, str]] = {}
    for values_of in (other_settings, _hardware_values, _version_values, _checkpoint_values):
        differences |= _differences(a, b, values_of)
    return Comparison(
        differences=differences,
        matches=[_match(name, first[name], second[name]) for name in first if name in second],
        only_in_a=[name for name in first if name not in second],
        only_in_b=[name for name in second if name not in first],
    )


def _hardware_values(result: Result) -> dict[str, str]:
    return {f"hardware.{key}": value for key, value in result.hardware.items()}


def _version_values(result: Result) -> dict[str, str]:
    return {f"version.{key}": value for key, value in result.versions.items()}


def _checkpoint_values(result: Result) -> dict[str, str]:
    return {key: value[:12] for key, value in result.facts.items() if key == "checkpoint_sha256"}


def _differences(
    a: Sequence[Result], b: Sequence[Result], values_of: Callable[[Result], Mapping[str, str]]
) -> dict[str, tuple[str, str]]:
    """Return each key of `values_of` whose values differ between the sides, with each side's values as text."""
    first = [values_of(result) for result in a]
    second = [values_of(result) for result in b]

    def values(side: list[Mapping[str, str]], key: str) -> str:
        return ", ".join(sorted({entry.get(key, "–") for entry in side}))

    both = {key: (values(first, key), values(second, key)) for key in varying_keys([*first, *second])}
    return {key: pair for key, pair in both.items() if pair[0] != pair[1]}


def _match(name: str, a: list[Result], b: list[Result]) -> Match:
    """Return the comparison of the jobs of this name, with a verdict if their times allow one."""
    before = [result.final.latency_per_sample_ms for result in a]
    after = [result.final.latency_per_sample_ms for result in b]
    was_too_busy = any(result.was_too_busy for result in a + b)
    reason = None
    if was_too_busy:
        reason = "the machine was too busy"
    elif len(by_machine(a + b)) > 1:
        reason = "the hardware differs"
    elif len({result.final.clock for result in a + b}) > 1:
        reason = "the clocks differ"
    elif min(len(a), len(b)) < MIN_PROCESSES:
        reason = f"it takes {MIN_PROCESSES} processes a side (repeat=range({MIN_PROCESSES})), or baseline.model"
    ratio = None if reason else across_processes(before, after)
    latency_a = geometric_mean(result.final.latency_ms.estimate for result in a)
    latency_b = geometric_mean(result.final.latency_ms.estimate for result in b)
    return Match(
        cell=name,
        processes=(len(a), len(b)),
        latency_ms=(latency_a, latency_b),
        top1=(a[0].figures.get("top1"), b[0].figures.get("top1")),
        quality=(a[0].figures.get("quality"), b[0].figures.get("quality")),
        speedup=None if was_too_busy else geometric_mean(before) / geometric_mean(after),
        speedup_low=ratio.low if ratio else None,
        speedup_high=ratio.high if ratio else None,
        verdict=verdict(ratio, threshold_of(a + b)) if ratio else None,
        no_verdict_because=reason,
    )
