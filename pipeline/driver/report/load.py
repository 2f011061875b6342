"""Runs under load, in words and as JSON."""

from typing import Any

from pipeline.core.results.formatting import number
from pipeline.core.results.result import Result
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.load import LoadFigures
from pipeline.driver.decision.record import Judgement


def load_words(job: Judgement, limits: Limits) -> str:
    """Return what a job that holds the limits' rate does there, and its headroom, as part of a sentence."""
    load = job.load
    assert load and load.run and load.highest_rate
    batches = f"batches of up to {job.batch_size}" if job.batch_size > 1 else "no batching"
    words = (
        f"with {batches} in {streams_words(job.streams)}, 99% of requests finish within "
        f"{number(load.run.latency_p99_ms)} ms at {number(load.run.rate)}/s"
    )
    if not limits.max_latency_ms:
        return f"{words}, and its capacity is {number(load.highest_rate.estimate)}/s"
    words += f", and it holds {limits.max_latency_ms:g} ms up to {rate_words(load, '/s')}"
    return f"{words}, {headroom_words(load, limits)}" if load.headroom else words


def streams_words(streams: int) -> str:
    """Return the number of streams in words, such as `2 streams`."""
    return "1 stream" if streams == 1 else f"{streams} streams"


def rate_words(load: LoadFigures | None, unit: str = "") -> str:
    """Return the highest rate with its likely range, such as `310/s (288–341)`; or a dash if none held."""
    if load is None or load.highest_rate is None:
        return "–"
    rate = load.highest_rate
    return f"{_at_least(load)}{number(rate.estimate)}{unit} ({number(rate.low)}–{number(rate.high)})"


def headroom_words(load: LoadFigures, limits: Limits) -> str:
    """Return the headroom with its likely range, as part of a sentence."""
    headroom = load.headroom
    assert headroom
    span = f"{headroom.low:.1f}–{headroom.high:.1f}"
    return f"a headroom of {_at_least(load)}{headroom.estimate:.1f}× ({span}) over {limits.rate:g}/s"


def _at_least(load: LoadFigures) -> str:
    """Return "at least " if the highest rate is only a lower bound, and otherwise nothing."""
    return "at least " if load.never_missed else ""


def load_json(job: Judgement) -> dict[str, Any]:
    """Return the `server` entry of a job that ran under load, in `recommend --json`."""
    load = job.load
    assert load
    run = load.run if load.holds else None
    headroom = load.headroom.figures("headroom") if load.headroom else {"headroom": None}
    return {
        "largest_batch": job.batch_size,
        "streams": job.streams,
        "holds": load.holds,
        "rate": run.rate if run else None,
        "latency_p99_ms": run.latency_p99_ms if run else None,
        "max_rate": load.highest_rate,
        "never_missed": load.never_missed,
        **headroom,
    }


def manifest_entry(result: Result, job: Judgement, limits: Limits) -> dict[str, Any] | None:
    """Return how to serve an export and which rate it then holds, or None if the job never ran under load."""
    if result.server is None:
        return None
    names = ("rate", "latency_p99_ms", "max_rate", "max_rate_low", "max_rate_high", "headroom")
    entry = {
        "largest_batch": job.batch_size,
        "streams": job.streams,
        "latency_limit_ms": result.settings["latency_limit_ms"],
        "valid": result.facts["server.valid"] == "true",
        **{name: result.figures.get(f"server.{name}") for name in names},
    }
    if job.load is None:
        return entry
    entry |= load_json(job) | {"latency_limit_ms": limits.max_latency_ms, "valid": job.load.holds}
    del entry["holds"]
    if limits.max_latency_ms and job.load.highest_rate:
        return entry | job.load.highest_rate.figures("max_rate")
    return entry | {"max_rate": None, "max_rate_low": None, "max_rate_high": None}


def holds_word(result: Result) -> str:
    """Return whether the job held its rate: "yes", "no" or "overloaded", or a dash if it never ran under load."""
    rate = result.figures.get("server.rate")
    if result.server is None:
        return "–"
    if any(result.server.is_past_capacity(run) and run.rate == rate for run in result.server.runs):
        return "overloaded"
    return "yes" if result.facts["server.valid"] == "true" else "no"
