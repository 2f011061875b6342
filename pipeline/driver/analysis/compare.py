"""Two runs or sweeps, cell by cell."""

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
    """One cell on both sides. The speed-up is B's over A, per sample."""

    cell: str
    processes: tuple[int, int]
    latency_ms: tuple[float, float]
    top1: tuple[float | None, float | None]
    quality: tuple[float | None, float | None]
    speedup: float | None  # None if the machine was too busy on either side
    speedup_low: float | None = None
    speedup_high: float | None = None
    verdict: Verdict | None = None
    no_verdict_because: str | None = None


@dataclass(frozen=True)
class Comparison:
    """What differs between two sides, the cells that both have, and those that only one has."""

    differences: dict[str, tuple[str, str]]
    matches: list[Match]
    only_in_a: list[str]
    only_in_b: list[str]


def compare(a: Sequence[Result], b: Sequence[Result]) -> Comparison:
    """Cells match on the settings that vary within a side. What differs between the sides is what is compared."""
    keys = dict.fromkeys(key for side in (a, b) for key in varying_keys([written_values(r.settings) for r in side]))
    keys.pop("repeat", None)
    first, second = (
        grouped(side, lambda r: name_by(keys, written_values(r.settings)) if keys else "all") for side in (a, b)
    )
    return Comparison(
        _differences(
            a, b, lambda r: {k: v for k, v in written_values(r.settings).items() if k not in (*keys, "repeat")}
        )
        | _differences(a, b, lambda r: {f"hardware.{key}": value for key, value in r.hardware.items()})
        | _differences(a, b, lambda r: {f"version.{key}": value for key, value in r.versions.items()})
        | _differences(a, b, lambda r: {k: v[:12] for k, v in r.facts.items() if k == "checkpoint_sha256"}),
        [_match(cell, first[cell], second[cell]) for cell in first if cell in second],
        [cell for cell in first if cell not in second],
        [cell for cell in second if cell not in first],
    )


def _differences(
    a: Sequence[Result], b: Sequence[Result], of: Callable[[Result], Mapping[str, str]]
) -> dict[str, tuple[str, str]]:
    first, second = [of(result) for result in a], [of(result) for result in b]

    def values(side: list[Mapping[str, str]], key: str) -> str:
        return ", ".join(sorted({entry.get(key, "–") for entry in side}))

    both = {key: (values(first, key), values(second, key)) for key in varying_keys([*first, *second])}
    return {key: pair for key, pair in both.items() if pair[0] != pair[1]}


def _match(cell: str, a: list[Result], b: list[Result]) -> Match:
    before, after = ([result.final.latency_per_sample_ms for result in side] for side in (a, b))
    reason, was_too_busy = None, any(result.was_too_busy for result in a + b)
    if was_too_busy:
        reason = "the machine was too busy"
    elif len(by_machine(a + b)) > 1:
        reason = "the hardware differs"
    elif len({result.final.clock for result in a + b}) > 1:
        reason = "the clocks differ"
    elif min(len(a), len(b)) < MIN_PROCESSES:
        reason = f"it takes {MIN_PROCESSES} processes a side (repeat=range({MIN_PROCESSES})), or baseline.model"
    ratio = None if reason else across_processes(before, after)
    latency_a, latency_b = (geometric_mean(result.final.latency_ms.estimate for result in side) for side in (a, b))
    return Match(
        cell=cell,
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
