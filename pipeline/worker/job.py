"""One job: put the model through its stages, time their workloads together, diagnose the last."""

import gc
import math
import pkgutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from pipeline.core import progress
from pipeline.core.errors import Unsupported, UserError
from pipeline.core.results.cutoffs import Cutoffs
from pipeline.core.results.result import Measurement
from pipeline.core.settings import Settings
from pipeline.measure.machine.device_lock import device_to_itself
from pipeline.measure.profiling import save_profile
from pipeline.models.layers import count_layers
from pipeline.stages.runtime import checked_runtime
from pipeline.worker.steps.chain import final_workload, run_stages
from pipeline.worker.steps.environment import prepare_process
from pipeline.worker.steps.measurement import measure_alone, measure_together
from pipeline.worker.steps.plug_ins import check_usable
from pipeline.workload import Workload


def run_job(
    settings: Settings,
    folder: Path,
    sweep: str = "",
    alone: bool = False,
    pooled: bool = False,
    weights: str | None = None,
    cutoffs: Cutoffs = Cutoffs(),
) -> Measurement:
    """Measure one job. A profile, if one is asked for, goes into `folder`.

    `alone` keeps only the final workload, for when all of them do not fit in memory.
    `pooled` says that an optimised job of the sweep times the same unoptimised model.
    `weights` is the hash that the checkpoint had when the sweep began.
    """
    settings, environment = prepare_process(settings)
    # This is sent at once, so that a job that dies still says where it ran.
    progress.send(environment)
    device = torch.device(settings.device)
    check_usable(settings, device)
    with device_to_itself(device), _no_skipping_the_gate(settings):
        chain: dict[str, Workload] = {}
        deadline = time.monotonic() + 0.9 * min(settings.timeout_seconds or math.inf, cutoffs.seconds)
        for name, workload in run_stages(settings):
            if name == "setup":
                checked_runtime(settings, device, generates=bool(workload.new_tokens))
                if weights and workload.source.identity.hashes.get("weights") != weights:
                    raise UserError(
                        f"{settings.weights} has changed since the sweep began. Sweep a copy that stays as it is."
                    )
                original_weights = sum(layer.weights for layer in count_layers(workload.model))
                shape = _input_shape_of(workload, settings)
                if shape is not None:
                    progress.send(replace(environment, settings=environment.settings | {"input_shape": shape}))
            if alone:
                chain.clear()
                gc.collect()
            chain[name] = workload
        if alone:
            measurement = measure_alone(chain, original_weights, settings, sweep)
        else:
            measurement = measure_together(chain, original_weights, settings, sweep, pooled, cutoffs)
        if driver := settings.scenario_type.driver:
            drive = pkgutil.resolve_name(driver)
            measurement = measurement.plus(drive(chain.get("setup", workload), workload, settings, deadline))
        if settings.profile:
            save_profile(workload, folder)
    return measurement


def _input_shape_of(workload: Workload, settings: Settings) -> list[int] | None:
    """Return the `input_shape` that describes the workload's input in full, if that is one generated tensor."""
    if settings.inputs or workload.real_batches or workload.length or not isinstance(workload.inputs, torch.Tensor):
        return None
    return list(workload.inputs.shape[1:])


@contextmanager
def _no_skipping_the_gate(settings: Settings) -> Iterator[None]:
    """Turn a skip into a failure if the job has a baseline that can run.

    A skip exits with 0. With a baseline, that is right only if neither version can run as asked.
    """
    try:
        yield
    except Unsupported as reason:
        baseline = settings.of_baseline()
        if baseline is None:
            raise
        try:
            final_workload(baseline)
        except Unsupported:
            raise reason from None
        raise UserError(f"The gate fails: the baseline runs as asked, and this version does not. {reason}") from reason
