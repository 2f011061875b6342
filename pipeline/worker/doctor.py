"""What this machine can run, and how finely it can measure."""

import copy
import math
from typing import Any

import numpy as np
import torch

from pipeline.core import entry_points
from pipeline.core.errors import UserError, one_line
from pipeline.core.settings import Settings
from pipeline.core.settings.sections import MeasureSettings
from pipeline.measure.machine.device_lock import device_to_itself
from pipeline.runtimes.runtime import Runtime
from pipeline.scenarios.rounds.together import Rounds
from pipeline.worker.steps.chain import run_stages
from pipeline.worker.steps.environment import prepare_process

# The tiny threshold prevents an early stop, since the point is to see what this much time buys.
MEASURE = MeasureSettings(max_seconds=4, threshold=1e-9)


def check_machine(device: str) -> dict[str, Any]:
    """Return the hardware, each runtime's state, and the noise on this device, as `doctor --json` prints them."""
    asked = Settings(device=device, input_shape=(3, 112, 112), stages=("setup", "gpu_move"))
    settings, environment = prepare_process(asked)
    with device_to_itself(torch.device(settings.device)):
        noise = _measure_noise(settings)
    return {
        "device": settings.device,
        "allocator": settings.allocator,
        "hardware": environment.hardware,
        "versions": environment.versions,
        "noise": noise,
        "engines": {name: _runtime_status(name) for name in entry_points.names("runtime")},
    }


def _measure_noise(settings: Settings) -> dict[str, float | None]:
    """Time a model against its own copy, and return figures of how noisy the timing was."""
    model = dict(run_stages(settings))["gpu_move"]
    twin = model.replace(model=copy.deepcopy(model.model))
    rounds = Rounds([model, twin], MEASURE)
    rounds.run((model, twin))
    ratio = rounds.speedup(model, twin)
    times = rounds.record_of(twin).rounds_ms
    if ratio is None:
        raise UserError("This machine is too busy to time anything. Stop its other work, and run doctor again.")
    low, middle, high = np.quantile(times, [0.1, 0.5, 0.9])
    return {
        "seconds": MEASURE.max_seconds,
        "latency_ms": float(middle),
        "spread": float((high - low) / middle),
        "others_cpu_share": rounds.others_cpu_share,
        "twin_ratio": ratio.estimate,
        # A difference of the interval's full width is found about 19 times in 20.
        "resolution": math.log(ratio.high / ratio.low),
    }


def _runtime_status(name: str) -> dict[str, Any]:
    """Return whether the runtime can be loaded, with its description or its error."""
    try:
        return {"usable": True, "detail": entry_points.find("runtime", name).load(Runtime)().describe()}
    except Exception as error:  # Any error is reported, since finding a broken install is the purpose.
        return {"usable": False, "detail": one_line(error)}
