"""The report's tables as plain text, for HTML and Markdown to escape in their own ways."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.analysis.cells import grouped
from pipeline.report.answer import RACED
from pipeline.report.cards import span_words
from pipeline.report.decided import Decided, Row
from pipeline.report.figures import adjusted_rate, quality_metric, ratio_words, speedup_words
from pipeline.report.names import label, machine
from pipeline.report.sentences import amount_words, why_words
from pipeline.results.formatting import number
from pipeline.results.interval import Interval
from pipeline.results.load import LoadRun
from pipeline.results.metrics import Metric
from pipeline.results.result import Result

MOST_AUDITS = 8


@dataclass(frozen=True)
class Cell:
    """Plain text, not yet escaped."""

    text: str = "–"
    detail: str = ""  # in small print
    value: float | None = None  # what a figure sorts by

    @classmethod
    def of(cls, figure: Interval | None, unit: str = "") -> "Cell":
        """The estimate, over its interval."""
        return cls(number(figure.estimate) + unit, span_words(figure), figure.estimate) if figure else cls()


@dataclass(frozen=True)
class Table:
    """Rows of cells under a header."""

    header: list[str]
    rows: list[list[Cell]]
    text_columns: Sequence[str]  # the rest hold figures

    @classmethod
    def of(cls, columns: Mapping[str, Sequence[str | Cell]], text_columns: Sequence[str] = ()) -> "Table":
        """Without the columns that hold nothing. The first is always text."""
        cells = {name: [Cell(c) if isinstance(c, str) else c for c in column] for name, column in columns.items()}
        kept = {name: column for name, column in cells.items() if any(cell != Cell() for cell in column)}
        return cls(
            list(kept), [list(row) for row in zip(*kept.values(), strict=True)], [*list(kept)[:1], *text_columns]
        )


def results_table(decided: Decided, rows: Sequence[Row]) -> Table:
    """Return the table of these rows. Names and quality come first, so that a narrow screen can hold them in view."""
    done, has_several_machines = [row.result for row in rows], len({row.machine for row in rows}) > 1
    columns: dict[str, Sequence[str | Cell]] = {
        "Configuration": [
            Cell(
                f"{row.label} {RACED}" if row.job.was_raced else row.label, row.machine if has_several_machines else ""
            )
            for row in rows
        ]
    }
    if quality := quality_metric(done):
        columns[quality.name if quality.is_own else capitalised(quality.heading)] = [_quality(r, quality) for r in rows]
    columns[capitalised(decided.speed_heading)] = [_speed(row) for row in rows]
    if decided.is_under_load:
        runs = [row.job.load.run if row.job.load else None for row in rows]
        columns |= {f"{name}, ms": [_under_load(run, name) for run in runs] for name in ("p50", "p99")}
    else:
        columns["Latency, ms"] = [_latency(row) for row in rows]
    columns["Speed-up"] = [_speedup(row) for row in rows]
    columns["Pruned, %"] = [_figure(r, "pruned_fraction", 100) if r.settings["prune"] else Cell() for r in done]
    columns["Memory, MB"] = [_memory(row) for row in rows]
    columns["Verdict"] = [Cell(row.job.status, why_words(row.job)) for row in rows]
    return Table.of(columns, ["Verdict"])


def _speed(row: Row) -> Cell:
    cell = Cell.of(row.speed)
    return replace(cell, text=f"≥ {cell.text}") if row.job.load and row.job.load.never_missed else cell


def _latency(row: Row) -> Cell:
    if row.job.latency_ms:
        return Cell.of(row.job.latency_ms)
    return Cell(number(row.result.final.latency_ms.estimate), "raw and disturbed")


def _speedup(row: Row) -> Cell:
    if row.job.speedup is None:
        return Cell()
    ratio, _, span = ratio_words(row.job.speedup).partition(" ")
    return Cell(ratio, span.strip("()"), row.job.speedup.estimate)


def _memory(row: Row) -> Cell:
    peak = row.job.peak_memory_mb
    return Cell(number(peak.estimate), value=peak.estimate) if peak else Cell()


def capitalised(text: str) -> str:
    """With a capital first letter, and the others as they are."""
    return text[:1].upper() + text[1:]


def _figure(result: Result, name: str, scale: float = 1) -> Cell:
    value = result.figures.get(name)
    return Cell() if value is None else Cell(number(scale * value), value=value)


def _quality(row: Row, metric: Metric) -> Cell:
    value, loss, change = row.result.figures.get(metric.name), row.job.loss, ""
    if metric.name in loss.scores and loss.changes and not metric.is_relative:
        score = loss.scores[metric.name]
        change = amount_words(score, score.after - score.before)
        change = change if change.startswith("-") else f"+{change}"
    return Cell() if value is None else Cell(metric.format(value), change, value)


def _under_load(run: LoadRun | None, percentile: str) -> Cell:
    if run is None:
        return Cell()
    value = getattr(run, f"latency_{percentile}_ms")
    return Cell(number(value), f"{'at least, ' * run.overloaded}at {number(run.rate)}/s", value)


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


def clocks_table(done: Sequence[Result]) -> Table:
    """The timing audit of one machine's fastest jobs; no rows if none was audited."""
    audited = [result for result in done if "timing_audit.naive_ms" in result.figures]
    audited = sorted(audited, key=adjusted_rate)[-MOST_AUDITS:]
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
    return Table.of(columns, list(columns))
