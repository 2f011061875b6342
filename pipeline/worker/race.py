"""Timing the workloads of several results in the same rounds."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from pipeline.core import progress
from pipeline.core.errors import Unsupported, UserError
from pipeline.core.results.race import Building
from pipeline.core.results.result import Result, Timing, is_same_machine
from pipeline.core.results.stored_settings import settings_of
from pipeline.core.settings.sections import MeasureSettings
from pipeline.measure.clocks import clock_for
from pipeline.measure.machine.device_lock import device_to_itself
from pipeline.scenarios.rounds.together import Rounds
from pipeline.worker.steps.environment import prepare_process
from pipeline.worker.steps.rebuild import rebuild
from pipeline.workload import Workload

# A race gets twice a job's time budget, but no more than this.
MAX_SECONDS = 15.0


def time_together(results: Sequence[Result], min_calls: int) -> list[Timing]:
    """Build each result's workload again, and return their timings from the same rounds.

    Raises Unsupported if they were measured on other hardware.
    """
    try:
        settings, environment = prepare_process(settings_of(results[0]))
    except UserError as error:
        raise Unsupported(str(error)) from None
    if not all(is_same_machine(result.hardware, environment.hardware) for result in results):
        raise Unsupported("They were measured on other hardware than this.")
    with device_to_itself(torch.device(settings.device)):
        workloads = [_rebuild_and_call(result, settings.device) for result in results]
        progress.send(Building(None))
        progress.report("timing")
        # The tiny threshold prevents an early stop, since every pair matters, and so do the absolute times.
        seconds = min(MAX_SECONDS, 2 * settings.measure.max_seconds)
        rounds = Rounds(workloads, MeasureSettings(seconds, 1e-9, min_calls, settings.measure.cold_cache))
        rounds.run()
        return [rounds.timing(workload) for workload in workloads]


def _rebuild_and_call(result: Result, device: str) -> Workload:
    """Return the result's workload with the thread count that it was measured with, after calling it once."""
    progress.send(Building(result.id))
    threads = result.settings["threads"]
    # Engines take their thread count from torch when they are built.
    torch.set_num_threads(threads)
    workload = rebuild(result, device)
    workload = workload.replace(flags=replace(workload.flags, threads=workload.flags.threads or threads))
    # It is called now, so that a fault in its first call is blamed on this result.
    with workload.active():
        clock_for(workload.device, own_streams=True).time_ms(workload.bind())
    return workload
