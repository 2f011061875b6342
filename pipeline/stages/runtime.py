"""The model in another precision, layout or engine, checked against the model it came from."""

import time
from contextlib import suppress
from dataclasses import replace

import torch

from pipeline import entry_points
from pipeline.data.calibration import calibrated_on, open_calibration
from pipeline.data.dataset import Dataset
from pipeline.data.kinds import open_dataset
from pipeline.engine import LENGTH
from pipeline.errors import UserError
from pipeline.models.identity import state_of, with_code
from pipeline.runtimes.conversion import FIRST_CALL, converting, with_first_call
from pipeline.runtimes.runtime import Runtime, Target, need_one_length, refuse_unheeded_options
from pipeline.runtimes.stream_check import check_streams
from pipeline.runtimes.verification import SAMPLES, expected_of, verified
from pipeline.settings import Settings
from pipeline.settings.schema import HALF_PRECISIONS
from pipeline.workload import Workload


def runtime(workload: Workload, settings: Settings) -> Workload:
    """Convert the workload as `runtime`, `precision` and their options ask. Wrong answers fail the job."""
    registered, target = entry_points.find("runtime", settings.runtime), target_of(settings, workload.device)
    chosen = checked_runtime(settings, workload.device)
    calibration = open_calibration(workload, settings.data, settings.seed, settings.project).holding_out(SAMPLES)
    if target.reads_calibration or registered.package:
        workload = calibrated_on(workload, calibration)
    expected = expected_of(workload, calibration, _evaluation_set(workload, settings))
    # Format 1 quantised in another way, so its int8 models can be found in the cache, but not made again.
    is_old_int8 = workload.source.predates_identity and target.precision == "int8"
    cache = replace(settings.project.cache, salt=registered.code_digest, makes_nothing=is_old_int8)
    cache = cache.of(workload.source.identity)
    before, start = state_of(workload) if registered.package else None, time.monotonic()
    with registered.blamed():
        converted = chosen.build(_with_threads_of_a_stream(workload, target), target, calibration, cache)
        seconds = time.monotonic() - start
        if not isinstance(converted, Workload):
            raise TypeError(f"build returned {type(converted).__name__}, not a Workload")
        if registered.package and state_of(workload) != before:
            raise ValueError("build changed the workload that it was given, and not a copy")
        converted = _in_streams(converted, workload, target)
        if converted.does_same_work_as(workload):
            return converted
        if LENGTH not in converted.free_axes:
            need_one_length(workload, target)
        if target.precision == "int8":
            converted = converted.noting(facts={"runtime.quantization": target.quantization})
        if registered.package:
            converted = with_code(converted, registered.code_digest, converted.engine and converted.engine.identity)
        converted = converted.noting(figures={"runtime.prepare_seconds": seconds})
        if FIRST_CALL not in converted.figures:
            with converting("its first call"):
                converted = with_first_call(converted)
        converted = verified(converted, expected, target, calibration.is_real)
        check_streams(converted)
        return converted


def _with_threads_of_a_stream(workload: Workload, target: Target) -> Workload:
    return workload.replace(flags=replace(workload.flags, threads=target.threads)) if target.streams > 1 else workload


def _in_streams(converted: Workload, source: Workload, target: Target) -> Workload:
    if target.streams == 1:
        return converted
    if converted.engine and converted.engine.has_own_threads:  # changing PyTorch's count would only empty its caches
        converted = converted.replace(flags=replace(converted.flags, threads=source.flags.threads))
    if target.device.type == "cpu" and (used := target.streams * target.threads) != (given := torch.get_num_threads()):
        converted = converted.noting(f"{target.streams} streams cannot share {given} threads evenly, and use {used}.")
    return converted.replace(streams=target.streams).noting(facts={"runtime.streams": str(target.streams)})


def _evaluation_set(workload: Workload, settings: Settings) -> Dataset | None:
    if settings.data.eval and not settings.data.evaluate:
        with suppress(UserError):  # an export must not need it
            return open_dataset("data.eval", settings.data.eval, workload, settings.data, settings.project)
    return None


def target_of(settings: Settings, device: torch.device) -> Target:
    """What the settings ask of a runtime, with the thread count that this process has."""
    return Target(
        runtime=settings.runtime,
        device=device,
        threads=max(torch.get_num_threads() // settings.streams, 1),
        streams=settings.streams,
        batches_vary=settings.scenario == "server" and settings.batch_size > 1,
        precision=settings.precision,
        quantization=settings.quantization,
        int8=settings.int8,
        autocast=settings.autocast and settings.precision in HALF_PRECISIONS,
        channels_last=settings.channels_last,
        compile_mode=settings.compile_mode,
        cuda_graph=settings.cuda_graph,
        prune_method=settings.prune_method,
    )


def checked_runtime(settings: Settings, device: torch.device) -> Runtime:
    """The runtime that the settings name. Raises Unsupported if it cannot do what they ask on this device."""
    registered = entry_points.find("runtime", settings.runtime)
    with registered.blamed():
        chosen: Runtime = registered.load(Runtime)()
        refuse_unheeded_options(chosen, target := target_of(settings, device))
        chosen.check(target)
    return chosen
