"""The columns of the tables of jobs. Each is declared once, for the terminal, the page and Markdown."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pipeline.core.results.formatting import number
from pipeline.core.results.metrics import Metric
from pipeline.core.results.result import UNCHANGED, Speedup
from pipeline.core.settings.scenarios import SCENARIOS
from pipeline.driver.report.decided import Decided, Row
from pipeline.driver.report.figures import capitalised, quality_metric, ratio_words
from pipeline.driver.report.load import holds_word, rate_words
from pipeline.driver.report.sentences import amount_words, why_words
from pipeline.driver.report.table import Cell, Column

_VERDICT_COLOURS = {"faster": "green", "slower": "red", "unclear": "yellow"}


def name(heading: str, words: Callable[[Row], str], marks: Callable[[Row], str]) -> Column[Row]:
    """Return the column that names each job, with the marks that the table's legend explains."""
    return Column(heading, lambda row: f"{words(row)} {marks(row)}".strip(), "name")


def speed(decided: Decided) -> Column[Row]:
    """Return the column of samples per second, or under load that of the highest rate."""
    if decided.is_under_load:
        return Column(capitalised(decided.speed_heading), _speed, terminal_heading=decided.speed_heading)
    return THROUGHPUT


def quality(rows: Sequence[Row]) -> list[Column[Row]]:
    """Return the column of the one metric of quality that a table has room for, or none if nothing was scored."""
    metric = quality_metric([row.result for row in rows])
    if metric is None:
        return []
    heading = metric.name if metric.is_own else capitalised(metric.heading)
    last_word = metric.label[:9] if metric.is_own else metric.label.split()[-1]
    return [Column(heading, lambda row: _quality(row, metric), terminal_heading=f"{last_word}\n{metric.unit}".strip())]


def of_scenarios(rows: Sequence[Row]) -> list[Column[Row]]:
    """Return the columns that the jobs' scenarios declare. A narrow terminal keeps the last of them."""
    declared = [pair for row in rows for pair in SCENARIOS[row.result.settings["scenario"]].columns]
    columns = [_figure(metric, heading) for metric, heading in dict.fromkeys(declared)]
    return [replace(column, drop_order=4) for column in columns[:-1]] + columns[-1:]


def speedup_cell(speedup: Speedup | None) -> Cell:
    """Return a speed-up with its interval as the detail, or a dash if nothing changed."""
    if speedup is None or speedup.verdict == "unchanged":
        return Cell()
    ratio, _, span = ratio_words(speedup).partition(" ")
    return Cell(ratio, span.strip("()"), speedup.estimate)


def verdict_cell(speedup: Speedup | None) -> Cell:
    """Return a speed-up's verdict in its colour."""
    return Cell(speedup.verdict, colour=_VERDICT_COLOURS.get(speedup.verdict, "")) if speedup else Cell("")


def sparsity_cell(share: float | None) -> Cell:
    """Return the share of the weights that are zero."""
    return Cell() if share is None else Cell(f"{share:.3f}", value=share)


def _figure(metric: str, heading: str) -> Column[Row]:
    return Column(heading, lambda row: Cell.of(row.result.figures.get(metric)))


def _latency(row: Row) -> Cell:
    if row.is_measured:
        return Cell.of(row.job.latency_ms)
    return Cell(number(row.result.final.latency_ms.estimate), "raw and disturbed")


def _time_per_sample(row: Row) -> Cell:
    latency = row.job.latency_ms if row.is_measured and row.job.latency_ms else row.result.final.latency_ms
    return Cell.of(latency.estimate / row.result.final.samples_at_once)


def _speed(row: Row) -> Cell:
    cell = Cell.of(row.speed if row.is_measured else None)
    return (
        replace(cell, text=f"≥ {cell.text}")
        if row.is_under_load and row.job.load and row.job.load.never_missed
        else cell
    )


def _speedup_of(row: Row) -> Speedup | None:
    if not row.is_measured:
        return None
    return UNCHANGED if row.job.is_original else row.job.speedup


def _quality(row: Row, metric: Metric) -> Cell:
    value, loss = row.result.figures.get(metric.name), row.job.loss
    if value is None:
        return Cell()
    change = ""
    if metric.name in loss.scores and loss.changes and not metric.is_relative:
        score = loss.scores[metric.name]
        change = amount_words(score, score.after - score.before)
        change = change if change.startswith("-") else f"+{change}"
    return Cell(metric.format(value), change, value)


def _pruned(row: Row) -> Cell:
    share = row.result.figures.get("pruned_fraction")
    return Cell.of(100 * share) if share is not None and row.result.settings["prune"] else Cell()


def _memory(row: Row) -> Cell:
    peak = row.job.peak_memory_mb
    return Cell.of(peak.estimate if peak else None)


def _request_latency(row: Row, figure: str) -> Cell:
    run = row.job.load.run if row.job.load else None
    if run is None:
        return Cell()
    at_rate = f"at {number(run.rate)}/s"
    return replace(Cell.of(getattr(run, figure)), detail=f"at least, {at_rate}" if run.overloaded else at_rate)


def _highest_rate(row: Row) -> str:
    return rate_words(row.job.load if row.result.settings["latency_limit_ms"] else None)


BATCH = Column[Row]("Batch", lambda row: str(row.job.batch_size), terminal_heading="batch")
LATENCY = Column("Latency, ms", _latency, terminal_heading="latency\nms")
THROUGHPUT = Column("Samples/s", _speed, terminal_heading="samples\n/s", drop_order=6)
TIME_PER_SAMPLE = Column("Per sample, ms", _time_per_sample, terminal_heading="ms per\nsample", drop_order=1)
SPARSITY = Column[Row](
    "Sparsity", lambda row: sparsity_cell(row.result.stages[-1].sparsity), terminal_heading="spar-\nsity", drop_order=2
)
SPEEDUP = Column[Row](
    "Speed-up",
    lambda row: speedup_cell(_speedup_of(row)),
    terminal_heading="speed-up\n(95% interval)",
    terminal_form="{text} ({detail})",
)
VERDICT = Column[Row]("verdict", lambda row: verdict_cell(_speedup_of(row)), "word", drop_order=3)
PRUNED = Column("Pruned, %", _pruned)
MEMORY = Column("Memory, MB", _memory)
STATUS = Column[Row](
    "Verdict", lambda row: Cell(row.job.status, why_words(row.job)), "prose", terminal_form="{text}: {detail}"
)
REQUEST_P50 = Column[Row]("p50, ms", lambda row: _request_latency(row, "latency_p50_ms"))
REQUEST_P99 = Column[Row]("p99, ms", lambda row: _request_latency(row, "latency_p99_ms"))
HOLDS = Column[Row]("holds", lambda row: holds_word(row.result))
HIGHEST_RATE = Column("highest rate, /s\n(likely range)", _highest_rate)
