"""A recommendation, for the terminal and as JSON."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from rich.console import Console

from pipeline.analysis.candidates import Candidate, Limits
from pipeline.analysis.recommend import Advice
from pipeline.digits import number
from pipeline.report.terminal import make_table
from pipeline.report.words import accuracy_words, full_name, label
from pipeline.result import Interval, Result

LEFT_OUT = (
    "The figures are for the model alone, with its input on the device. They leave out preprocessing, "
    "and waiting for a batch to fill."
)
MAX_LOSERS_SHOWN = 20


def caveats(advice: Advice) -> list[str]:
    if (best := advice.best) is None:
        return []
    said = [finding.message for finding in best.result.findings]
    is_optimised = best.result.speedup is None or best.result.speedup.verdict != "unchanged"
    if is_optimised and not accuracy_words(best.result):
        said.append("Its accuracy was not measured; data.eval adds that.")
    if not advice.confirmed and (advice.ties or advice.losers):
        said.append("Jobs ran in separate processes, and load moves their times; --confirm pairs the finalists.")
    return said


def advice_json(advice: Advice, limits: Limits, run_ids: Mapping[str, str]) -> dict[str, Any]:
    def described(candidate: Candidate) -> dict[str, Any]:
        figures = {
            "latency_ms": candidate.median_ms,
            "latency_percentile_ms": candidate.latency_ms(limits.percentile) if limits.percentile else None,
            "throughput": candidate.throughput,
            **{name: candidate.figure(name) for name in ("top1", "top1_drop", "peak_memory_mb")},
        }
        known = {name: asdict(figure) for name, figure in figures.items() if figure}
        return {"name": candidate.name, "run_id": run_ids[candidate.result.id], **known}

    return {
        "best": described(advice.best) | {"settings": advice.best.result.settings} if advice.best else None,
        "ties": [described(candidate) for candidate in advice.ties],
        "others": [described(candidate) | {"reason": reason} for candidate, reason in advice.losers],
        "confirmed": advice.confirmed,
        "caveats": caveats(advice),
    }


def print_advice(console: Console, advice: Advice, limits: Limits) -> None:
    if best := advice.best:
        console.print(
            f"Ship {full_name(_named(best))}" + (", or any that ties" if advice.ties else ""), style="bold green"
        )
        figures = [f"{_words(best.throughput)} samples/s", f"{_words(best.median_ms)} ms a batch"]
        if limits.percentile and (tail := best.latency_ms(limits.percentile)):
            figures.append(f"p{limits.percentile:g} {_words(tail)} ms")
        if memory := best.figure("peak_memory_mb"):
            figures.append(f"{number(memory.estimate)} MB")
        console.print(", ".join(figures) + (", timed again." if advice.confirmed else "."))
        if accuracy := accuracy_words(best.result):
            console.print(accuracy)
    else:
        console.print("Nothing meets the limits.", style="bold red")
    if others := [*((tie, "a tie") for tie in advice.ties), *advice.losers[:MAX_LOSERS_SHOWN]]:
        columns = {
            "job": [label(_named(candidate)) for candidate, _ in others],
            "ms": [number(candidate.median_ms.estimate) for candidate, _ in others],
            "samples/s": [number(candidate.throughput.estimate) for candidate, _ in others],
            "why not": [reason for _, reason in others],
        }
        console.print()
        console.print(make_table(columns, left=("job", "why not")))
    if (more := len(advice.losers) - MAX_LOSERS_SHOWN) > 0:
        console.print(f"--json lists {more} more.")
    console.print()
    for caveat in caveats(advice):
        console.print(caveat)


def _named(candidate: Candidate) -> Result:
    return replace(candidate.result, name=candidate.name)


def _words(figure: Interval) -> str:
    return f"{number(figure.estimate)} ({number(figure.low)}–{number(figure.high)})"
