"""A job's server scenario: the runs under load, and what they come to."""

import gc
import math
from collections.abc import Iterator
from functools import partial

from pipeline.core import progress
from pipeline.core.results.formatting import number
from pipeline.core.results.load import LoadRun
from pipeline.core.results.result import Finding, Measurement
from pipeline.core.settings import Settings
from pipeline.data.kinds import open_dataset
from pipeline.scenarios.server.loadgen import run_load
from pipeline.scenarios.server.model_server import ModelServer
from pipeline.scenarios.server.rates import THOROUGH, RateFinder
from pipeline.scenarios.server.samples import real_samples, timed_samples
from pipeline.scenarios.server.service_times import service_times
from pipeline.workload import Workload
from pipeline.workload.tensors import Inputs

# Each of the two service times is measured for this share of `measure.max_seconds`.
SERVICE_SHARE = 0.05


def under_arrivals(setup: Workload, final: Workload, settings: Settings, deadline: float = math.inf) -> Measurement:
    """Return the `server.*` figures of the final workload."""
    progress.report("warming the server up")
    real = _real_samples(setup, final, settings)
    measure = settings.measure
    limit_ms = settings.latency_limit_ms
    gc.collect()
    # A service would freeze too, so that no collection has the whole model to look through.
    gc.freeze()
    with final.active():
        server = ModelServer(final, real or timed_samples(final))
        times = service_times(server, SERVICE_SHARE * measure.max_seconds)
        seed = 1000 * (settings.seed + settings.repeat)
        finder = RateFinder(
            partial(run_load, server), times, limit_ms, measure.max_seconds, measure.min_calls, seed, deadline
        )
        if isinstance(settings.rate, int | float):
            run: LoadRun | None = finder.at(settings.rate)
        else:
            finder.search(THOROUGH)
            held = finder.serving.held(limit_ms)
            run = held[-1] if held else finder.serving.first_miss(limit_ms)
    facts = {"server.valid": str(bool(run and run.valid)).lower(), "server.samples": "real" if real else "random"}
    if limit_ms and finder.serving.held(limit_ms):
        facts["server.never_missed"] = str(finder.serving.first_miss(limit_ms) is None).lower()
    notes = list(_notes(finder, run, final))
    return Measurement(
        server=finder.serving,
        figures=_figures(finder, run, settings.rate != "max"),
        facts=facts,
        findings=list(_findings(finder)),
        notes=notes,
    )


def _real_samples(setup: Workload, final: Workload, settings: Settings) -> list[Inputs]:
    """Return samples of `data.eval`, or else of `data.calibration`, or none if the job has neither."""
    data = settings.data
    if data.eval and not data.evaluate:
        dataset = open_dataset("data.eval", data.eval, setup, data, settings.project)
    elif data.calibration:
        dataset = open_dataset("data.calibration", data.calibration, setup, data, settings.project)
    else:
        return []
    return real_samples(final, dataset)


def _figures(finder: RateFinder, run: LoadRun | None, is_rate_given: bool) -> dict[str, float]:
    figures = {"capacity": finder.times.capacity.estimate, "service_ms": finder.times.single_ms}
    if run:
        names = ("rate", "requests", "latency_mean_ms", "latency_p50_ms", "latency_p99_ms", "mean_batch")
        figures |= {name: getattr(run, name) for name in names}
    max_rate = finder.serving.max_rate(finder.limit_ms) if run and finder.limit_ms else None
    if run and max_rate:
        figures |= max_rate.figures("max_rate")
        if is_rate_given:
            figures |= max_rate.times(1 / run.rate).figures("headroom")
    return {f"server.{name}": float(value) for name, value in figures.items()}


def _findings(finder: RateFinder) -> Iterator[Finding]:
    """Yield a finding if other processes disturbed any of the runs."""
    shares = [run.others_cpu_share or 0 for run in finder.runs if run.is_disturbed]
    if shares:
        yield Finding(
            "disturbed_load",
            f"Other work took up to {max(shares):.0%} of the CPU in {len(shares)} of {len(finder.runs)} runs under "
            "load, so its latencies read too high and its highest rate too low; rerun on an idle machine.",
        )


def _notes(finder: RateFinder, run: LoadRun | None, final: Workload) -> Iterator[str]:
    """Yield notes on a search or run that ended early, a limit that no rate holds, and the effect of padding."""
    times = finder.times
    if finder.was_cut_short:
        yield "The search for the highest rate ended early, to keep within timeout_seconds or --minutes."
    elif run is None:
        yield f"No rate can hold the limit: a lone request takes {number(times.single_ms)} ms."
    if run and run.overloaded:
        why = "The queue grew too long for the limit."
        if finder.serving.is_past_capacity(run):
            why = f"It is overloaded: it answers about {number(times.capacity.estimate)} requests/s at most."
        yield f"{why} The run was cut short, and its latencies are lower bounds."
    if final.batch_size > 1 and final.lengths_vary and final.source.probe.padding_matters:
        yield "This model's answers change when requests are padded to one length. batch_size=1 avoids that."
