"""The stage that converts the model to another precision, layout or engine, and checks the result against it."""

import time
from contextlib import suppress
from dataclasses import fields, replace

import torch

from pipeline.core import entry_points
from pipeline.core.cache import digest
from pipeline.core.errors import Unsupported, UserError
from pipeline.core.results.scores import BATCH_MATES
from pipeline.core.settings import Settings
from pipeline.core.settings.groups import RuntimeKeys
from pipeline.core.settings.values import without_idle_keys
from pipeline.data.calibration import Calibration, calibrated_on, open_calibration
from pipeline.data.dataset import Dataset
from pipeline.data.kinds import open_dataset
from pipeline.models.identity import state_of, with_code
from pipeline.runtimes.batch_mates import batch_mates
from pipeline.runtimes.conversion import FIRST_CALL, converting, with_first_call
from pipeline.runtimes.generation.choice import generating_runtime
from pipeline.runtimes.generation.verification import verified_decoder
from pipeline.runtimes.runtime import Runtime, Target, need_one_length, refuse_unheeded_options
from pipeline.runtimes.stream_check import check_streams
from pipeline.runtimes.verification import SAMPLES, expected_of, verified
from pipeline.workload import Workload
from pipeline.workload.runner import LENGTH


def runtime(workload: Workload, settings: Settings) -> Workload:
    """Convert the workload as `runtime`, `precision` and their options ask. Wrong answers fail the job."""
    registered = entry_points.find("runtime", settings.runtime)
    target = target_of(settings, workload.device)
    chosen = checked_runtime(settings, workload.device, generates=bool(workload.new_tokens))
    calibration = open_calibration(workload, settings.data, settings.seed, settings.project).holding_out(SAMPLES)
    if workload.new_tokens:
        return _for_generation(chosen, workload, target, calibration, settings)
    if target.reads_calibration or registered.package:
        workload = calibrated_on(workload, calibration)
    expected = expected_of(workload, calibration, _evaluation_set(workload, settings))
    # Whatever else the runtime puts into its cache keys, a change of its code or of its own options finds no entry.
    made_by = [part for part in (registered.code_digest, target.own_options) if part]
    cache = replace(settings.project.cache, salt=digest(made_by) if made_by else "").of(workload.source.identity)
    state_before = state_of(workload) if registered.package else None
    start = time.monotonic()
    with registered.blamed():
        converted = chosen.build(_with_threads_of_a_stream(workload, target), target, calibration, cache)
        seconds = time.monotonic() - start
        if not isinstance(converted, Workload):
            raise TypeError(f"build returned {type(converted).__name__}, not a Workload")
        if registered.package and state_of(workload) != state_before:
            raise ValueError("build changed the workload that it was given, and not a copy")
        converted = _in_streams(converted, workload, target)
        if converted.does_same_work_as(workload):
            return converted
        if LENGTH not in converted.free_axes:
            need_one_length(workload, target)
        if target.precision == "int8":
            converted = converted.noting(facts={"runtime.quantization": target.quantization})
        if made_by:
            converted = with_code(converted, made_by, converted.engine and converted.engine.identity)
        converted = converted.noting(figures={"runtime.prepare_seconds": seconds})
        if FIRST_CALL not in converted.figures:
            with converting("its first call"):
                converted = with_first_call(converted)
        converted = verified(converted, expected, target, calibration.is_real)
        check_streams(converted)
        is_dynamic = target.precision == "int8" and target.quantization == "dynamic"
        if is_dynamic and (mates := batch_mates(converted, expected)):
            return converted.noting(figures=mates.figures, facts={BATCH_MATES: mates.words})
        return converted


def _for_generation(
    chosen: Runtime, workload: Workload, target: Target, calibration: Calibration, settings: Settings
) -> Workload:
    """Convert a workload that generates. No engine calibrates for that, since each quantises only the weights ahead."""
    start = time.monotonic()
    converted = chosen.build(workload, target, calibration, settings.project.cache.of(workload.source.identity))
    if converted.does_same_work_as(workload):
        return converted
    converted = converted.noting(figures={"runtime.prepare_seconds": time.monotonic() - start})
    samples = _evaluation_set(workload, settings) or (calibration.dataset if calibration.is_real else None)
    return verified_decoder(converted, workload, target, samples)


def _with_threads_of_a_stream(workload: Workload, target: Target) -> Workload:
    """Return the workload limited to one stream's share of the threads, if there are several streams."""
    if target.streams > 1:
        return workload.replace(flags=replace(workload.flags, threads=target.threads))
    return workload


def _in_streams(converted: Workload, source: Workload, target: Target) -> Workload:
    """Return the converted workload with the target's number of streams, noting any uneven share of threads."""
    if target.streams == 1:
        return converted
    # Such an engine does not use PyTorch's threads, so changing their count would only empty PyTorch's caches.
    if converted.engine and converted.engine.has_own_threads:
        converted = converted.replace(flags=replace(converted.flags, threads=source.flags.threads))
    if target.device.type == "cpu":
        used = target.streams * target.threads
        given = torch.get_num_threads()
        if used != given:
            note = f"{target.streams} streams cannot share {given} threads evenly, and use {used}."
            converted = converted.noting(note)
    return converted.replace(streams=target.streams).noting(facts={"runtime.streams": str(target.streams)})


def _evaluation_set(workload: Workload, settings: Settings) -> Dataset | None:
    """Return the dataset of `data.eval`, or None if it cannot be opened or the user's own function evaluates."""
    if settings.data.eval and not settings.data.evaluate:
        # An export must work without the evaluation data.
        with suppress(UserError):
            return open_dataset("data.eval", settings.data.eval, workload, settings.data, settings.project)
    return None


def target_of(settings: Settings, device: torch.device) -> Target:
    """Return what the settings ask of a runtime, with this process's threads divided among the streams."""
    settings = without_idle_keys(settings)
    return Target(
        **{one.name: getattr(settings, one.name) for one in fields(RuntimeKeys)},
        device=device,
        threads=max(torch.get_num_threads() // settings.streams, 1),
        batches_vary=settings.scenario_type.varies_batch_size and settings.batch_size > 1,
        prune_method=settings.prune_method,
    )


def checked_runtime(settings: Settings, device: torch.device, generates: bool = False) -> Runtime:
    """Return the runtime that the settings name. Raises Unsupported if it cannot do what they ask on this device."""
    registered = entry_points.find("runtime", settings.runtime)
    with registered.blamed():
        chosen: Runtime = generating_runtime(settings.runtime) if generates else registered.load(Runtime)()
        target = target_of(settings, device)
        if target.precision == "int4" and not generates:
            raise Unsupported("precision=int4 is for models that generate. Use precision=int8.")
        refuse_unheeded_options(chosen, target)
        chosen.check(target)
    return chosen
