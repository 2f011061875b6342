"""Results made up from given times, for the code that only reads them."""

import uuid

import numpy as np

from pipeline.result import UNCHANGED, Interval, Layer, Result, StageResult, Timing
from pipeline.settings import Settings


def timing_of(ms, batch_size=1, spread=0.01, calls=30):
    times = ms * np.exp(np.random.default_rng(int(1000 * ms)).normal(0, spread, calls))
    rate = 1000 * batch_size / ms
    return Timing(
        device="cpu",
        clock="host",
        batch_size=batch_size,
        latency_ms=Interval(ms, ms * (1 - spread), ms * (1 + spread)),
        throughput=Interval(rate, rate * (1 - spread), rate * (1 + spread)),
        warmup_ms=[ms],
        turns_ms=[[time] for time in times.tolist()],
    )


def made_up(name, ms, *, spread=0.01, calls=30, cpu="Chip", settings=(), **fields):
    settings = Settings(**({"batch_size": 1, "device": "cpu"} | dict(settings))).plain()
    defaults = {"sweep": "s1", "index": 0, "started_at": 1e9, "ended_at": 1e9 + 1, "speedup": UNCHANGED}
    return Result(
        format_version=1,
        id=uuid.uuid4().hex,
        name=name,
        outcome="done",
        experiment="inference",
        settings=settings,
        hardware={"cpu": cpu, "threads": "2", "gpu": "none"},
        timings={"setup": timing_of(ms, settings["batch_size"], spread, calls)},
        stages=[StageResult(name="setup", timing="setup", sparsity=settings["prune"])],
        **(defaults | {"layers": [Layer("fc.weight", 100, round(100 * settings["prune"]))]} | fields),
    )
