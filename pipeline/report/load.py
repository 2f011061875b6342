"""Runs under load, in words and as JSON."""

from dataclasses import asdict
from typing import Any

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.limits import Limits
from pipeline.analysis.load import deciding_run
from pipeline.results.formatting import number
from pipeline.results.interval import Interval
from pipeline.results.load import Serving
from pipeline.results.result import Result


def load_words(candidate: Candidate, limits: Limits) -> str:
    """What a candidate that holds the limits' rate does there, and its headroom, as part of a sentence."""
    serving, rate, limit_ms, final = candidate.serving, limits.rate, limits.max_latency_ms, candidate.result.final
    run = deciding_run(serving, rate, limit_ms) if rate else None
    assert serving and rate and run
    batches = f"batches of up to {final.batch_size}" if final.batch_size > 1 else "no batching"
    words = (
        f"with {batches} in {final.streams} stream{'s' * (final.streams > 1)}, 99% of requests finish within "
        f"{number(run.latency_p99_ms)} ms at {number(run.rate)}/s"
    )
    if not (limit_ms and (most := serving.max_rate(limit_ms))):
        return f"{words}, and its capacity is {number(serving.capacity.estimate)}/s"
    headroom = "" if rate == "max" else f", a headroom of {most.estimate / rate:.1f}× over {rate:g}/s"
    return f"{words}, and it holds {limit_ms:g} ms up to {rate_words(most)}{headroom}"


def rate_words(rate: Interval) -> str:
    """Such as `310/s (288–341)`."""
    return f"{number(rate.estimate)}/s ({number(rate.low)}–{number(rate.high)})"


def load_json(candidate: Candidate, limits: Limits) -> dict[str, Any] | None:
    """The `server` entry of a candidate in `recommend --json`; None without a rate, or without runs."""
    serving, rate, limit_ms = candidate.serving, limits.rate, limits.max_latency_ms
    if not (serving and rate):
        return None
    run, most = deciding_run(serving, rate, limit_ms), serving.max_rate(limit_ms) if limit_ms else None
    return {
        "largest_batch": candidate.result.final.batch_size,
        "streams": candidate.result.final.streams,
        "holds": run is not None,
        "rate": run and run.rate,
        "latency_p99_ms": run and run.latency_p99_ms,
        "max_rate": most and asdict(most),
        "headroom": most.estimate / rate if most and rate != "max" else None,
    }


def manifest_entry(result: Result) -> dict[str, Any] | None:
    """How to serve an export, and what it then takes; None if it never ran under load."""
    if result.server is None:
        return None
    figures = ("rate", "latency_p99_ms", "max_rate", "max_rate_low", "max_rate_high", "headroom")
    return {
        "largest_batch": result.final.batch_size,
        "streams": result.final.streams,
        "latency_limit_ms": result.settings["latency_limit_ms"],
        "valid": result.facts["server.valid"] == "true",
        **{name: result.figures.get(f"server.{name}") for name in figures},
    }


def holds_word(result: Result) -> str:
    """A table's cell: whether the job's run was valid."""
    rate = result.figures.get("server.rate")
    if result.server is None:
        return "–"
    if any(result.server.is_past_capacity(run) and run.rate == rate for run in result.server.runs):
        return "overloaded"
    return "yes" if result.facts["server.valid"] == "true" else "no"


def max_rate_cell(result: Result, serving: Serving | None) -> str:
    """A table's cell: the highest rate at which these runs hold the job's limit, with its interval."""
    limit_ms = result.settings.get("latency_limit_ms")
    most = serving.max_rate(limit_ms) if serving and limit_ms else None
    return rate_words(most).replace("/s", "") if most else "–"
