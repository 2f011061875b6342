"""The model in another precision, layout or engine, checked against the model it came from."""

import time

from pipeline.runtimes import engine_named
from pipeline.runtimes.verification import verified
from pipeline.settings import Settings
from pipeline.workload import Workload


def runtime(workload: Workload, settings: Settings) -> Workload:
    engine = engine_named(settings.runtime)
    engine.check(settings, workload.device)
    start = time.monotonic()
    converted = engine.prepare(workload, settings)
    if converted.does_same_work_as(workload):
        return converted
    converted = converted.noting(figures={"runtime.prepare_seconds": time.monotonic() - start})
    return verified(converted, workload, settings)
