"""A decision as `recommend` and `optimize` print it: for the terminal, and as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
from rich.console import Console

from pipeline.core.results.formatting import number
from pipeline.core.results.interval import Interval
from pipeline.driver.decision import reasons
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.record import Judgement, MachineDecision
from pipeline.driver.report import columns
from pipeline.driver.report.answer import DISTURBED, RACED, answer, doubts, legend, marks, race_words
from pipeline.driver.report.decided import Decided, Row
from pipeline.driver.report.flat import race_summary
from pipeline.driver.report.load import load_json
from pipeline.driver.report.sentences import why_words
from pipeline.driver.report.table import Table
from pipeline.driver.report.terminal_table import print_table

LEFT_OUT = (
    "The figures are for the model alone, with its input on the device. They leave out preprocessing, "
    "and waiting for a batch to fill."
)
LEFT_OUT_UNDER_LOAD = (
    "A request's latency includes its wait, batching and copies. It leaves out preprocessing and the network."
)
# The terminal shows at most this many of the jobs that lost. The JSON lists them all.
MAX_LOSERS_SHOWN = 20


def left_out(limits: Limits) -> str:
    """Return the sentences that say what the figures do not cover."""
    return LEFT_OUT_UNDER_LOAD if limits.rate else LEFT_OUT


def decision_json(decided: Decided, sweeps: Sequence[str], run_ids: Mapping[str, str]) -> dict[str, Any]:
    """Return what `recommend --json` prints. `run_ids` maps each result's id to that of its MLflow run."""
    limits = decided.decision.limits
    return {
        "sweeps": list(sweeps),
        "limits": limits_json(limits),
        "objective": limits.ranks_by,
        "machines": [_machine_json(decided, on, run_ids) for on in decided.decision.machines],
        "races": [race_summary(race) for race in decided.races],
        "left_out": left_out(limits),
    }


def limits_json(limits: Limits) -> dict[str, Any]:
    """Return the limits as plain values."""
    return msgspec.to_builtins(limits) | {"max_top1_drop": limits.max_drop.get("top1")}


def _machine_json(decided: Decided, on: MachineDecision, run_ids: Mapping[str, str]) -> dict[str, Any]:
    """Return one machine's answer, winner, ties and other jobs as plain values."""
    limits = decided.decision.limits
    best = None
    ties = []
    others = []
    for row in decided.rows(on):
        described = job_json(row.job) | {"run_id": run_ids[row.result.id]}
        if row.cost:
            described["cost_per_million"] = msgspec.to_builtins(row.cost)
        if row.job.status == "ship":
            best = described | {"settings": row.result.settings}
        elif row.job.status == "tie":
            ties.append(described)
        else:
            others.append(described)
    uncertain = [doubt for doubt in on.doubts if isinstance(doubt, reasons.DropUncertain)]
    miss = on.named(on.nearest_miss)
    return {
        "machine": on.machine,
        "answer": answer(on, limits),
        "warning": None if best else answer(on, limits),
        "best": best,
        "ties": ties,
        "others": others,
        "confirmed": on.race_rounds is not None,
        "caveats": doubts(on),
        "interval_within_limit": not uncertain if best else None,
        "samples_needed": uncertain[0].samples_needed if uncertain else None,
        "nearest_miss": {"name": miss.name, "reason": why_words(miss)} if miss else None,
    }


def job_json(job: Judgement) -> dict[str, Any]:
    """Return one job's status, reasons and figures as plain values."""
    scores = job.loss.scores
    figures = {
        "latency_ms": job.latency_ms,
        "latency_percentile_ms": job.percentile_ms,
        "throughput": job.throughput,
        "speedup": job.speedup,
        "peak_memory_mb": job.peak_memory_mb,
    }
    headline = next(iter(job.loss.headline), None)
    for name, score in (("top1", scores.get("top1")), ("quality", headline)):
        if score and not score.kind.is_own:
            figures |= {name: Interval(score.after, score.after, score.after), f"{name}_drop": score.drop}
    described: dict[str, Any] = {
        "name": job.name,
        "status": job.status,
        "reason": why_words(job) or None,
        "reasons": job.reasons,
        **{name: figure for name, figure in figures.items() if figure},
        "exact": job.loss.is_exact,
        "drops": {name: score.drop for name, score in scores.items()},
        "raced": job.was_raced,
        "timed_again": job.is_confirmed,
    }
    if headline:
        described |= {"samples": headline.samples, "samples_left_out": headline.left_out}
    if job.tokens:
        described |= {name: figure for name, figure in vars(job.tokens).items() if figure}
    if job.load:
        described["server"] = load_json(job)
    return msgspec.to_builtins(described)


def print_answer(console: Console, on: MachineDecision, limits: Limits) -> None:
    """Print the answer and its doubts."""
    console.print(answer(on, limits), style="bold green" if on.winner else "bold red")
    for doubt in doubts(on):
        console.print(doubt)


def print_advice(console: Console, decided: Decided, on: MachineDecision) -> None:
    """Print the answer with its doubts and intervals, and why each other job lost."""
    limits = decided.decision.limits
    winner = on.winner
    print_answer(console, on, limits)
    if winner and winner.throughput and winner.latency_ms and not limits.rate:
        figures = [
            f"{_interval_words(winner.throughput)} samples/s",
            f"{_interval_words(winner.latency_ms)} ms per batch",
        ]
        if winner.percentile_ms:
            figures.append(f"p{limits.percentile:g} {_interval_words(winner.percentile_ms)} ms")
        if winner.peak_memory_mb:
            figures.append(f"{number(winner.peak_memory_mb.estimate)} MB")
        console.print(f"\nWith 95% intervals: {', '.join(figures)}.")
    losers = [row for row in decided.rows(on) if row.job is not winner]
    if shown := losers[:MAX_LOSERS_SHOWN]:
        times = [columns.speed(decided)] if decided.is_under_load else [columns.LATENCY, columns.speed(decided)]
        if any(row.job.tokens for row in shown):
            times = [columns.LATENCY, *columns.TOKENS]
        names = columns.name("job", lambda row: row.label, _timing_marks)
        console.print()
        print_table(
            console, Table.of([names, *times, columns.COST, replace(columns.STATUS, terminal_heading="why not")], shown)
        )
        for line in legend("".join(map(_timing_marks, shown))):
            console.print(line)
    if len(losers) > len(shown):
        console.print(f"--json lists {len(losers) - len(shown)} more.")
    console.print()
    for line in race_words(decided.races, on.jobs):
        console.print(line)


def _timing_marks(row: Row) -> str:
    """Return those of the job's signs that say how it was timed."""
    return "".join(sign for sign in marks(row.job) if sign in (RACED, DISTURBED))


def _interval_words(figure: Interval) -> str:
    return f"{number(figure.estimate)} ({number(figure.low)}–{number(figure.high)})"
