"""What each job and each race says about workloads: how long they took, and their paired ratios."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, takewhile

from pipeline.core.results.interval import Interval
from pipeline.core.results.race import Race
from pipeline.core.results.result import UNCHANGED, Result, Timing
from pipeline.core.settings.keys import Affects
from pipeline.core.settings.schema import PLACING_STAGES
from pipeline.core.settings.values import affecting, written_values
from pipeline.core.stats.location import half_width
from pipeline.core.stats.network import Link
from pipeline.core.stats.paired import ratio_of_timings
from pipeline.driver.analysis.grouping import configuration_of, grouped

_MODEL_LIBRARIES = ("torch", "torchvision", "timm", "transformers")
# The state of the host slows unlike workloads by unlike amounts, which the seconds of one process cannot show.
# A ratio of two or more is given this much extra uncertainty for that, and a ratio nearer to one less.
UNLIKE_WORKLOADS = 0.04
# This takes its place where other work slowed the process.
UNLIKE_WORKLOADS_SLOWED = 0.3


@dataclass(frozen=True)
class Process:
    """One set of rounds. Workloads that are the same in several processes have the same key."""

    # This is the id of the result or the race.
    source_id: str
    timings: Mapping[Hashable, Timing]
    links: Sequence[Link]
    # This maps each result's id to the workload that the result is about.
    finals: Mapping[str, Hashable]
    # This says whether other work slowed the very rounds that count.
    was_slowed: bool
    sets_the_level: bool = False


@dataclass(frozen=True)
class Workloads:
    """The keys of the workloads that matter for one job."""

    final: Hashable
    # This is the unoptimised model that was timed beside the job.
    reference: Hashable
    # This is the model as the user brought it, at the job's batch size.
    original: Hashable


def workloads_of(done: Sequence[Result]) -> dict[str, Workloads]:
    """Return each job's keys by result id. Workloads that jobs have in common have one key."""
    models: dict[str, Hashable] = {}
    for key, alike in grouped(done, _unoptimised_model).items():
        for version, results in _by_version(alike).items():
            models |= dict.fromkeys((result.id for result in results), (key, version))
    found = {}
    for family in grouped(done, _model_family).values():
        brought = max(family, key=as_brought_rank)
        for result in family:
            size = result.final.batch_size
            reference = (models[result.id], size)
            is_as_brought = _sizes_and_threads(result) == _sizes_and_threads(brought)
            original = reference if is_as_brought else (models[brought.id], size)
            is_unchanged = result.speedup == UNCHANGED and _reference(result) is not None
            found[result.id] = Workloads(reference if is_unchanged else configuration_of(result), reference, original)
    return found


def as_brought_rank(result: Result) -> tuple[float, ...]:
    """Return a key that is largest for the job that runs the model most as its user would without this tool.

    That is at its own input size, else the largest; at full length; and on PyTorch's default threads, else the most.
    """
    settings = result.settings
    hardware = result.hardware
    shape = settings["input_shape"] or []
    threads = settings["threads"] or 0
    return (
        str(shape) == result.facts.get("model_input_shape"),
        math.prod(shape),
        settings["length"] or math.inf,
        str(threads) == hardware.get("default_threads"),
        threads,
    )


def of_job(result: Result, workloads: Workloads) -> Process:
    """Return the process of a job that the machine was not too busy for."""
    final = result.final
    speedup = result.speedup
    finals = {result.id: workloads.final}
    # Where the rounds were not watched, the job's finding is all that tells of other work.
    was_shared = final.disturbed_rounds is None and any(finding.name == "shared_cpu" for finding in result.findings)
    was_slowed = was_shared or any(timing.waiting_share for timing in result.timings.values())
    reference = _reference(result)
    if speedup is None or reference is None or speedup.verdict == "unpaired":
        return Process(result.id, {workloads.final: final}, [], finals, was_slowed)

    timings: dict[Hashable, Timing] = {workloads.reference: reference}
    links = []
    if single := _single_sample(result, reference):
        timing, gain = single
        at_batch_one = _at_batch_size(workloads.reference, 1)
        timings[at_batch_one] = timing
        links.append(_link(at_batch_one, workloads.reference, gain, reference.batch_size, was_slowed))
    if speedup.verdict != "unchanged":
        timings[workloads.final] = final
        batches = final.samples_at_once / reference.batch_size
        links.append(_link(workloads.reference, workloads.final, speedup, batches, was_slowed))
    return Process(result.id, timings, links, finals, was_slowed)


def of_race(race: Race, workloads: Mapping[str, Workloads]) -> Process | None:
    """Return the process of a race among these jobs, or None if none ran in it or the machine was too busy."""
    entered = {id_: workloads[id_].final for id_ in race.timings if id_ in workloads}
    timings = {workload: race.timings[id_] for id_, workload in entered.items()}
    if not timings or race.was_too_busy:
        return None
    was_slowed = any(timing.waiting_share for timing in timings.values())
    links = []
    for (first, one), (second, other) in combinations(timings.items(), 2):
        if ratio := ratio_of_timings(one, other):
            # Every pair is linked, and pairs share their calls, so each link counts for less.
            links.append(_link(first, second, ratio, 1, was_slowed, math.sqrt(len(timings) / 2)))
    return Process(race.id, timings, links, entered, was_slowed, sets_the_level=race.confirms)


def _at_batch_size(reference: Hashable, size: int) -> Hashable:
    """Return the key of the same unoptimised model as `reference`, at another batch size."""
    assert isinstance(reference, tuple)
    return reference[0], size


def _unoptimised_model(result: Result) -> Hashable:
    """Return a key that is the same for jobs that time the same unoptimised model, at whatever batch size."""
    shapes = result.facts.get("input_shapes") if result.settings["inputs"] else None
    return _model_family(result), _sizes_and_threads(result), result.facts.get("timed_on") or shapes


def _model_family(result: Result) -> Hashable:
    """Return a key that is the same for the jobs of one model, at whatever input size and on whatever threads."""
    values = affecting(written_values(result.settings), Affects.MODEL, Affects.PROCESS)
    libraries = tuple(result.versions.get(name) for name in _MODEL_LIBRARIES)
    return frozenset(values.items()), libraries, result.facts.get("checkpoint_sha256")


def _sizes_and_threads(result: Result) -> Hashable:
    """Return a key of the job's input size and threads.

    A sweep that varies these is looking for speed, so only one of their values is the original's.
    """
    sizes = affecting(written_values(result.settings), Affects.INPUT_SIZE)
    return frozenset(sizes.items()), result.settings["threads"]


def _by_version(alike: list[Result]) -> dict[str | None, list[Result]]:
    """Return the results by the version of the user's code, which may change between sweeps of the same settings."""
    codes = {result.facts.get("code_sha256") for result in alike}
    repeats = grouped(alike, lambda result: frozenset(written_values(result.settings).items()))
    model_changed = any(
        len({result.facts.get("model_sha256") for result in results}) > 1 for results in repeats.values()
    )
    if model_changed:
        return grouped(alike, lambda result: repr((result.facts.get("code_sha256"), result.sweep)))
    if len(codes) > 1:
        return grouped(alike, lambda result: result.facts.get("code_sha256", result.sweep))
    return grouped(alike, lambda result: None)


def _reference(result: Result) -> Timing | None:
    """Return the timing of the unoptimised model at the job's batch size, which its speed-up is against."""
    if "reference" in result.timings:
        return result.timings["reference"]
    # A GPU job may have left `setup` untimed.
    asked = set(PLACING_STAGES[1:]) & set(result.settings["stages"])
    timed = {stage.name for stage in result.stages}
    if not asked <= timed:
        return None
    *_, last = takewhile(lambda stage: stage.name in PLACING_STAGES or stage.step_speedup == UNCHANGED, result.stages)
    return result.timings[last.timing]


def _single_sample(result: Result, reference: Timing) -> tuple[Timing, Interval] | None:
    """Return the unoptimised model's timing at batch 1 and the reference's speed-up over it, if they were paired."""
    for before, stage in zip(result.stages, result.stages[1:], strict=False):
        gain = stage.step_speedup
        single = result.timings[before.timing]
        is_paired = gain and gain.verdict not in ("unchanged", "unpaired") and single.batch_size == 1
        if gain and is_paired and stage.name == "batching" and result.timings[stage.timing] is reference:
            return single, gain
    return None


def _link(
    first: Hashable, second: Hashable, speedup: Interval, batches: float, was_slowed: bool, widening: float = 1
) -> Link:
    """Return the link that gives the ratio of two workloads' times per call.

    `speedup` is that of the second per sample, and its batch is `batches` times as large. `widening` multiplies the
    link's error.
    """
    log_ratio = math.log(speedup.estimate / batches)
    unlike = min(abs(log_ratio) / math.log(2), 1) * (UNLIKE_WORKLOADS_SLOWED if was_slowed else UNLIKE_WORKLOADS)
    return Link(first, second, log_ratio, widening * math.hypot(half_width(speedup), unlike))
