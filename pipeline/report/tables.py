"""The report's tables as plain text, for HTML and Markdown to escape in their own ways."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.cells import grouped
from pipeline.report.answer import legend, marks
from pipeline.report.text import (
    adjusted_ms,
    adjusted_rate,
    label,
    machine,
    quality_metric,
    quality_words,
    speedup_words,
)
from pipeline.results.formatting import number
from pipeline.results.result import Result


@dataclass(frozen=True)
class Table:
    """Cells of plain text, not yet escaped."""

    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the rest hold figures
    legend: Sequence[str] = ()

    @classmethod
    def of(cls, columns: dict[str, list[str]], text_columns: int = 1) -> "Table":
        """Without the columns that hold nothing."""
        kept = {header: cells for header, cells in columns.items() if set(cells) - {"–"}}
        return cls(list(kept), [list(row) for row in zip(*kept.values(), strict=True)], text_columns)


def results_table(rows: Sequence[tuple[Result, Candidate]]) -> Table:
    """One machine's jobs, with their adjusted times, speed-up, quality and memory."""
    done = [result for result, _ in rows]
    columns = {
        "Job": [f"{label(result)} {marks(candidate)}".strip() for result, candidate in rows],
        "Latency, ms": [number(adjusted_ms(r)) for r in done],
        "Samples/s": [number(adjusted_rate(r)) for r in done],
        "Speed-up (95%)": [speedup_words(r.speedup) for r in done],
        "Verdict": [r.speedup.verdict if r.speedup and r.speedup.verdict != "unchanged" else "–" for r in done],
    }
    if quality := quality_metric(done):
        header = quality.name if quality.is_own else quality.heading[0].upper() + quality.heading[1:]
        columns[header] = [quality_words(r, quality) for r in done]
    columns["Pruned"] = [f"{r.figures.get('pruned_fraction', 0):.0%}" if r.settings["prune"] else "–" for r in done]
    columns["Memory, MB"] = [number(r.figures.get("peak_memory_mb")) for r in done]
    return replace(Table.of(columns), legend=legend([candidate for _, candidate in rows]))


def gate_table(done: Sequence[Result]) -> Table:
    """The jobs that had a baseline; no rows if none had."""
    gated = [result for result in done if result.gate]
    return Table.of(
        {
            "Job": [label(r) for r in gated],
            "Baseline, ms": [number(r.figures["baseline.latency_ms"]) for r in gated],
            "This version, ms": [number(r.final.latency_ms.estimate) for r in gated],
            "Speed-up (95%)": [speedup_words(r.baseline_speedup) for r in gated],
            "Gate": [str(r.gate) for r in gated],
        }
    )


def machines_table(done: Sequence[Result]) -> Table:
    """Each job's latency and throughput on each machine."""
    jobs = grouped(done, label)
    columns = {"Job": list(jobs)}
    for name in grouped(done, machine):
        here = [next((r for r in results if machine(r) == name), None) for results in jobs.values()]
        columns[name] = [f"{number(adjusted_ms(r))} ms, {number(adjusted_rate(r))}/s" if r else "–" for r in here]
    return Table.of(columns)


def clocks_table(done: Sequence[Result]) -> Table:
    """The timing audit of one machine's jobs; no rows if none was audited."""
    audited = [result for result in done if "timing_audit.naive_ms" in result.figures]
    if all(result.final.device == "cpu" for result in audited):  # every row would say the same
        audited = sorted(audited, key=adjusted_rate)[-1:]
    rows = [(label(result), result, "timing_audit") for result in audited]
    for last in audited[-1:]:
        size, dtype = last.figures["timing_audit.matmul.size"], last.facts["timing_audit.matmul.dtype"]
        rows.append((f"{size:.0f}² {dtype} matmuls", last, "timing_audit.matmul"))
    columns = {"Work": [name for name, _, _ in rows]}
    for header, key in (("Naive, ms", "naive_ms"), ("Synchronized, ms", "synchronized_ms"), ("Events, ms", "event_ms")):
        columns[header] = [number(result.figures.get(f"{prefix}.{key}")) for _, result, prefix in rows]
    columns["Naive is off by"] = [f"{r.figures[f'{prefix}.naive_error_percent']:+.0f}%" for _, r, prefix in rows]
    return Table.of(columns)


def hardware_table(done: Sequence[Result]) -> Table:
    """Hardware and versions, with a column for each machine."""
    machines = grouped(done, machine)
    keys = list(dict.fromkeys(key for result in done for key in result.hardware | result.versions))
    columns = {"": keys}
    for name, here in machines.items():
        columns[name] = [", ".join(dict.fromkeys((r.hardware | r.versions).get(k, "–") for r in here)) for k in keys]
    return Table.of(columns, len(columns))
