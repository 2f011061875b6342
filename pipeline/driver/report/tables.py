"""The tables of the page and of the Markdown report."""

from collections.abc import Sequence

from pipeline.core.results.result import Result
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.report import columns
from pipeline.driver.report.answer import RACED
from pipeline.driver.report.decided import Decided, Row
from pipeline.driver.report.figures import adjusted_rate
from pipeline.driver.report.names import label, machine
from pipeline.driver.report.table import Cell, Column, Table

# The table of clocks shows at most this many jobs, the fastest ones.
MOST_AUDITS = 8


def results_table(decided: Decided, rows: Sequence[Row]) -> Table:
    """Return the table of these rows. Names and quality come first, so that a narrow screen can hold them in view."""
    has_several_machines = len({row.machine for row in rows}) > 1

    def name(row: Row) -> Cell:
        words = f"{row.label} {RACED}" if row.job.was_raced else row.label
        return Cell(words, row.machine if has_several_machines else "")

    latencies = [columns.REQUEST_P50, columns.REQUEST_P99] if decided.is_under_load else [columns.LATENCY]
    first = [Column("Configuration", name, "name"), *columns.quality(rows), *columns.TOKENS, columns.speed(decided)]
    last = [columns.SPEEDUP, columns.COST, columns.PRUNED, columns.MEMORY, columns.STATUS]
    return Table.of([*first, *latencies, *last], rows)


def gate_table(done: Sequence[Result]) -> Table:
    """Return the table of the jobs that had a baseline. It has no rows if no job had one."""
    gate_columns: list[Column[Result]] = [
        Column("Job", label, "name"),
        Column("Baseline, ms", lambda result: Cell.of(result.figures["baseline.latency_ms"])),
        Column("This version, ms", lambda result: Cell.of(result.final.latency_ms.estimate)),
        Column("Speed-up (95%)", lambda result: columns.speedup_cell(result.baseline_speedup)),
        Column("Gate", lambda result: str(result.gate)),
    ]
    return Table.of(gate_columns, [result for result in done if result.gate])


def clocks_caption(done: Sequence[Result]) -> str:
    """Return the sentences that explain one machine's timing audit."""
    if all(result.final.device == "cpu" for result in done):
        return (
            "The audit times the same work with different clocks. On a CPU a call has finished when it returns, so a "
            "plain timer is right. On a GPU it would stop before the work is done."
        )
    return (
        "The audit times the same work with three clocks: a plain timer that does not wait for the GPU (naive), a "
        "timer that does (synchronized), and the GPU's own (CUDA events)."
    )


def clocks_table(done: Sequence[Result]) -> Table:
    """Return the timing audit of one machine's fastest jobs, and of the matrix products. It may have no rows."""
    by_label = {label(result): result for result in done if "timing_audit.naive_ms" in result.figures}
    audited = sorted(by_label.values(), key=adjusted_rate)[-MOST_AUDITS:]
    audits = [(label(result), _figures_under("timing_audit.", result)) for result in audited]
    if audited:
        fastest = audited[-1]
        matmul = _figures_under("timing_audit.matmul.", fastest)
        dtype = fastest.facts["timing_audit.matmul.dtype"]
        audits.append((f"{matmul['size']:.0f}² {dtype} matmuls", matmul))
    # Each audit is a pair of the work's name and its figures.
    audit_columns: list[Column[tuple[str, dict[str, float]]]] = [
        Column("Work", lambda audit: audit[0], "name"),
        Column("Naive, ms", lambda audit: Cell.of(audit[1].get("naive_ms"))),
        Column("Synchronized, ms", lambda audit: Cell.of(audit[1].get("synchronized_ms"))),
        Column("Events, ms", lambda audit: Cell.of(audit[1].get("event_ms"))),
        Column("Naive is off by", lambda audit: f"{audit[1]['naive_error_percent']:+.0f}%"),
    ]
    return Table.of(audit_columns, audits)


def hardware_table(done: Sequence[Result]) -> Table:
    """Return the hardware and the versions, with a column for each machine."""
    records = []
    for key in dict.fromkeys(key for result in done for key in result.hardware | result.versions):
        record = {"": key}
        for name, results in grouped(done, machine).items():
            values = [(result.hardware | result.versions).get(key, "–") for result in results]
            record[name] = ", ".join(dict.fromkeys(values))
        records.append(record)
    return Table.of_records(records)


def _figures_under(prefix: str, result: Result) -> dict[str, float]:
    """Return the figures whose names begin with the prefix, with the prefix removed."""
    return {name.removeprefix(prefix): value for name, value in result.figures.items() if name.startswith(prefix)}
