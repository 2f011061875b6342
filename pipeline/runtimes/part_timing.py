"""Timing parts of a model, each as a small model of its own, in an engine."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec
from torch import nn

from pipeline.core import progress
from pipeline.core.cache import Cache
from pipeline.core.errors import Unsupported
from pipeline.core.settings.sections import MeasureSettings
from pipeline.data.calibration import Calibration
from pipeline.data.synthetic import Synthetic
from pipeline.measure.machine.hardware import describe_hardware
from pipeline.runtimes.runtime import Runtime, Target
from pipeline.scenarios.rounds.together import Rounds
from pipeline.workload import CPU, Workload
from pipeline.workload.tensors import Inputs, tensors_in, to_device

BRIEF = MeasureSettings(max_seconds=1, threshold=0.05)


def time_parts(
    runtime: Runtime, target: Target, cache: Cache, parts: Sequence[tuple[nn.Module, Inputs]]
) -> list[float] | None:
    """Return each part's latency in ms, timed side by side, or None if the runtime cannot convert one of them."""

    def fill(entry: Path) -> None:
        times = None
        try:
            workloads = []
            for done, (module, inputs) in enumerate(parts):
                progress.report(f"converting parts for {target.runtime}", done, len(parts))
                workloads.append(_build_part(module, inputs, runtime, target, Cache(entry / "conversions")))
            rounds = Rounds(workloads, BRIEF)
            rounds.run()
            times = [rounds.timing(workload).steady_latency_ms.estimate for workload in workloads]
        except Unsupported:
            pass
        shutil.rmtree(entry / "conversions", ignore_errors=True)
        (entry / "ms.json").write_bytes(msgspec.json.encode(times))

    shapes = [[tensor.shape for tensor in (*module.parameters(), *tensors_in(inputs))] for module, inputs in parts]
    entry = cache.entry("part_times", (shapes, target, describe_hardware(target.device)), fill)
    return msgspec.json.decode((entry / "ms.json").read_bytes())


def _build_part(module: nn.Module, inputs: Inputs, runtime: Runtime, target: Target, cache: Cache) -> Workload:
    """Return the part as a workload that the runtime has built, with its own inputs as calibration data."""

    def make_inputs(size: int) -> Inputs:
        return to_device(inputs, CPU)

    workload = Workload(model=module, inputs=inputs, make_inputs=make_inputs, device=target.device)
    return runtime.build(workload, target, Calibration(Synthetic(make_inputs), target.device, 0), cache)
