"""What each job and each race says about workloads: how long they took, and their paired ratios."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, takewhile

from pipeline.analysis.cells import cell_of, configuration_of, grouped
from pipeline.results.interval import Interval
from pipeline.results.race import Race
from pipeline.results.result import UNCHANGED, Result, Timing
from pipeline.settings.schema import PLACING_STAGES
from pipeline.stats.location import half_width
from pipeline.stats.network import Link
from pipeline.stats.paired import paired_ratio

# The settings that decide how long the unoptimised model takes at a given batch size.
_UNOPTIMISED_KEYS = (
    *("model", "weights", "weights_key", "seed", "input_shape", "inputs", "threads", "allocator", "cudnn_benchmark"),
    *("task", "length", "measure.cold_cache"),
)
_UNOPTIMISED_PREFIXES = ("model_args.", *(f"stage.{name}." for name in PLACING_STAGES))
_MODEL_LIBRARIES = ("torch", "torchvision", "timm", "transformers")
# The state of the host slows unlike workloads by unlike amounts, which the seconds of one process cannot show.
# A ratio of two or more is allowed this much for that, and a ratio nearer to one less.
UNLIKE_WORKLOADS, UNLIKE_WORKLOADS_DISTURBED = 0.04, 0.3


@dataclass(frozen=True)
class Process:
    """One set of rounds. Workloads that are the same in several processes have the same key."""

    timings: Mapping[Hashable, Timing]
    links: Sequence[Link]
    disturbed: bool  # throughout, so that no rounds could be set aside
    finals: Mapping[str, Hashable]  # by result id, the workload that the result is about


def of_jobs(done: Sequence[Result]) -> list[Process]:
    """One process for each job, with the workloads that jobs have in common under one key."""
    return [
        _of_job(result, (key, version))
        for key, alike in grouped(done, unoptimised_model).items()
        for version, results in _by_version(alike).items()
        for result in results
    ]


def of_race(race: Race, finals: Mapping[str, Hashable]) -> Process | None:
    """Of its entrants that are among `finals`; None if there is none."""
    entered = {id_: finals[id_] for id_ in race.timings if id_ in finals}
    timings = {workload: race.timings[id_] for id_, workload in entered.items()}
    if not timings:
        return None
    disturbed, links = any(map(_is_disturbed, timings.values())), []
    for (first, one), (second, other) in combinations(timings.items(), 2):
        ratio = paired_ratio(one.rounds_ms, other.rounds_ms, one.disturbed_rounds)
        # Every pair is linked, and pairs share their calls, so each link counts for less.
        links.append(_link(first, second, ratio, 1, disturbed, math.sqrt(len(timings) / 2)))
    return Process(timings, links, disturbed, entered)


def unoptimised_model(result: Result) -> str:
    """A key that is the same for jobs that time the same unoptimised model, at whatever batch size."""
    cell = cell_of(result.settings)
    settings = {k: v for k, v in cell.items() if k in _UNOPTIMISED_KEYS or k.startswith(_UNOPTIMISED_PREFIXES)}
    libraries = [result.versions.get(name) for name in _MODEL_LIBRARIES]
    shapes = result.facts.get("timed_on") or (
        result.facts.get("input_shapes") if result.settings.get("inputs") else None
    )
    return repr((sorted(settings.items()), libraries, shapes, result.facts.get("checkpoint_sha256")))


def _by_version(alike: list[Result]) -> dict[str | None, list[Result]]:
    """The user's code may have changed between sweeps, under the same settings."""
    codes = {result.facts.get("code_sha256") for result in alike}
    cells = grouped(alike, lambda result: repr(cell_of(result.settings)))
    changed = any(len({r.facts.get("model_sha256") for r in results}) > 1 for results in cells.values())
    if len(codes) > 1 and not changed:
        return grouped(alike, lambda result: result.facts.get("code_sha256", result.sweep))
    return grouped(alike, lambda result: repr((result.facts.get("code_sha256"), result.sweep)) if changed else None)


def _of_job(result: Result, model: Hashable) -> Process:
    final, speedup = result.final, result.speedup
    # Where the rounds were not watched, the job's finding is all that tells of other work.
    was_shared = final.disturbed_rounds is None and any(finding.name == "shared_cpu" for finding in result.findings)
    disturbed = was_shared or _is_disturbed(final)
    own = configuration_of(result)
    if speedup is None or (reference := _reference(result)) is None:
        return Process({own: final}, [], disturbed, {result.id: own})

    unoptimised = (model, reference.batch_size)
    timings: dict[Hashable, Timing] = {unoptimised: reference}
    links = []
    if single := _single_sample(result, reference):
        timings[model, 1] = single[0]
        links.append(_link((model, 1), unoptimised, single[1], reference.batch_size, disturbed))
    if speedup.verdict == "unchanged":
        return Process(timings, links, disturbed, {result.id: unoptimised})
    timings[own] = final
    if speedup.verdict != "unpaired":
        links.append(_link(unoptimised, own, speedup, final.samples_at_once / reference.batch_size, disturbed))
        return Process(timings, links, disturbed, {result.id: own})
    return Process({own: final}, [], disturbed, {result.id: own})


def _reference(result: Result) -> Timing | None:
    """The timing of the unoptimised model at the job's batch size, which its speed-up is against."""
    if "reference" in result.timings:
        return result.timings["reference"]
    # A GPU job may have left `setup` untimed.
    if not set(PLACING_STAGES[1:]) & set(result.settings["stages"]) <= {stage.name for stage in result.stages}:
        return None
    *_, last = takewhile(lambda stage: stage.name in PLACING_STAGES or stage.step_speedup == UNCHANGED, result.stages)
    return result.timings[last.timing]


def _single_sample(result: Result, reference: Timing) -> tuple[Timing, Interval] | None:
    """The unoptimised model at batch 1, and the reference's speed-up over it, if they were paired."""
    for before, stage in zip(result.stages, result.stages[1:], strict=False):
        gain, single = stage.step_speedup, result.timings[before.timing]
        is_paired = gain and gain.verdict not in ("unchanged", "unpaired") and single.batch_size == 1
        if gain and is_paired and stage.name == "batching" and result.timings[stage.timing] is reference:
            return single, gain
    return None


def _is_disturbed(timing: Timing) -> bool:
    return bool(timing.disturbed_rounds) and timing.undisturbed_latency_ms is None


def _link(
    first: Hashable, second: Hashable, speedup: Interval, batches: float, disturbed: bool, less: float = 1
) -> Link:
    """From the second's speed-up per sample, whose batch is `batches` times as large, to a ratio of calls."""
    log_ratio = math.log(speedup.estimate / batches)
    unlike = min(abs(log_ratio) / math.log(2), 1) * (UNLIKE_WORKLOADS_DISTURBED if disturbed else UNLIKE_WORKLOADS)
    return Link(first, second, log_ratio, less * math.hypot(half_width(speedup), unlike))
