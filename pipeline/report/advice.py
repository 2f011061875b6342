"""A recommendation, for the terminal and as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.limits import Limits
from pipeline.analysis.recommend import Advice
from pipeline.report.answer import RACED, answer, caveats, named, race_words
from pipeline.report.load import load_json
from pipeline.report.names import label
from pipeline.report.terminal_table import print_table
from pipeline.results.formatting import number
from pipeline.results.interval import Interval
from pipeline.results.race import Race

LEFT_OUT = (
    "The figures are for the model alone, with its input on the device. They leave out preprocessing, "
    "and waiting for a batch to fill."
)
LEFT_OUT_UNDER_LOAD = (
    "A request's latency includes its wait, batching and copies. It leaves out preprocessing and the network."
)
MAX_LOSERS_SHOWN = 20


def left_out(limits: Limits) -> str:
    """What the figures do not cover."""
    return LEFT_OUT_UNDER_LOAD if limits.rate else LEFT_OUT


def advice_json(advice: Advice, run_ids: Mapping[str, str]) -> dict[str, Any]:
    """One machine's entry in `recommend --json`. `run_ids` goes by result id."""
    limits = advice.limits

    def described(candidate: Candidate) -> dict[str, Any]:
        top1 = candidate.loss.drops.get("top1")
        figures = {
            "latency_ms": candidate.latency_ms,
            "latency_percentile_ms": candidate.percentile_ms(limits.percentile),
            "throughput": candidate.throughput,
            "speedup": candidate.speedup,
            "top1_drop": top1.amount if top1 else None,
            **{name: candidate.figure(name) for name in ("top1", "quality", "quality_drop", "peak_memory_mb")},
        }
        return {
            "name": candidate.name,
            "run_id": run_ids[candidate.result_at(limits.rate, limits.max_latency_ms).id],
            **{name: asdict(figure) for name, figure in figures.items() if figure},
            "exact": candidate.loss.is_exact,
            "drops": {name: asdict(drop.amount) for name, drop in candidate.loss.drops.items() if drop.is_finite},
            "raced": bool(candidate.races),
            "timed_again": candidate.confirmed,
            **({"server": server} if (server := load_json(candidate, limits)) else {}),
        }

    shipped = advice.shipped
    return {
        "answer": answer(advice),
        "warning": advice.warning,
        "best": described(advice.best) | {"settings": shipped.settings} if advice.best and shipped else None,
        "ties": [described(candidate) for candidate in advice.ties],
        "others": [described(candidate) | {"reason": reason} for candidate, reason in advice.losers],
        "confirmed": advice.confirmed,
        "caveats": ([answer(advice)] if advice.warning else []) + caveats(advice),
    }


def print_advice(console: Console, advice: Advice, races: Sequence[Race]) -> None:
    """Print the answer, its figures, why each other candidate lost, and the doubts."""
    best, limits = advice.best, advice.limits
    console.print(answer(advice), style="bold green" if best and not advice.warning else "bold red")
    if best and not limits.rate:
        figures = [f"{_words(best.throughput)} samples/s", f"{_words(best.latency_ms)} ms per batch"]
        if tail := best.percentile_ms(limits.percentile):
            figures.append(f"p{limits.percentile:g} {_words(tail)} ms")
        if memory := best.figure("peak_memory_mb"):
            figures.append(f"{number(memory.estimate)} MB")
        console.print(f"\nWith 95% intervals: {', '.join(figures)}{', timed again.' if best.confirmed else '.'}")
    if others := [*((tie, "a tie") for tie in advice.ties), *advice.losers[:MAX_LOSERS_SHOWN]]:
        marked = [candidate.confirmed if advice.confirmed else bool(candidate.races) for candidate, _ in others]
        columns = {
            "job": [label(named(c)) + f" {RACED}" * mark for (c, _), mark in zip(others, marked, strict=True)],
            **_speed_columns([candidate for candidate, _ in others], limits),
            "why not": [reason for _, reason in others],
        }
        console.print()
        print_table(console, columns, prose=["why not"])
        if any(marked):
            console.print(f"{RACED} was timed again{', and shows that time' if advice.confirmed else ' in a race'}.")
    if (more := len(advice.losers) - MAX_LOSERS_SHOWN) > 0:
        console.print(f"--json lists {more} more.")
    console.print()
    everyone = [*filter(None, [best]), *advice.ties, *(candidate for candidate, _ in advice.losers)]
    for line in (*race_words(races, everyone), *caveats(advice)):
        console.print(line)


def _speed_columns(candidates: Sequence[Candidate], limits: Limits) -> dict[str, list[str]]:
    if limits.rate:
        rates = [c.serving and c.serving.max_rate(limits.max_latency_ms) for c in candidates]
        return {"holds up to, /s": [number(rate.estimate if rate else None) for rate in rates]}
    return {
        "ms": [number(candidate.latency_ms.estimate) for candidate in candidates],
        "samples/s": [number(candidate.throughput.estimate) for candidate in candidates],
    }


def _words(figure: Interval) -> str:
    return f"{number(figure.estimate)} ({number(figure.low)}–{number(figure.high)})"
