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
        return Column(capitalised(decided.speed_heading), _speed_cell, terminal_heading=decided.speed_heading)
    return THROUGHPUT


def quality(rows: Sequence[Row]) -> list[Column[Row]]:
    """Return the column of the one metric of quality that a table has room for, or none if nothing was scored."""
    metric = quality_metric([row.result for row in rows])
    if metric is None:
        return []
    heading = metric.name if metric.is_own else capitalised(metric.heading)
    last_word = metric.label[:9] if metric.is_own else metric.label.split()[-1]
    terminal_heading = f"{last_word}\n{metric.unit}".strip()
    if metric.is_a_loss:
        terminal_heading = metric.label.replace(" ", "\n") + f" {metric.unit}"
    return [Column(heading, lambda row: _quality_cell(row, metric), terminal_heading=terminal_heading)]


def of_scenarios(rows: Sequence[Row]) -> list[Column[Row]]:
    """Return the columns that the jobs' scenarios declare. A narrow terminal keeps the last of them."""
    declared = [pair for row in rows for pair in SCENARIOS[row.result.settings["scenario"]].columns]
    columns = [_figure_column(metric, heading) for metric, heading in dict.fromkeys(declared)]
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
    """Return the cell that shows the share of the weights that are zero."""
    return Cell() if share is None else Cell(f"{share:.3f}", value=share)


def _figure_column(metric: str, heading: str) -> Column[Row]:
    """Return the column of one of the results' figures."""
    return Column(heading, lambda row: Cell.of(row.result.figures.get(metric)))


def _latency_cell(row: Row) -> Cell:
    """Return the cell of the adjusted latency, or of the raw one if the machine was too busy."""
    if row.is_measured:
        return Cell.of(row.job.latency_ms)
    return Cell(number(row.result.final.latency_ms.estimate), "raw and disturbed")


def _time_per_sample_cell(row: Row) -> Cell:
    latency = row.job.latency_ms if row.is_measured and row.job.latency_ms else row.result.final.latency_ms
    return Cell.of(latency.estimate / row.result.final.samples_at_once)


def _speed_cell(row: Row) -> Cell:
    """Return the cell of the row's speed. A highest rate is only a lower bound if no higher one was seen to miss."""
    cell = Cell.of(row.speed if row.is_measured else None)
    if row.is_under_load and row.job.load and row.job.load.never_missed:
        return replace(cell, text=f"≥ {cell.text}")
    return cell


def _speedup_of(row: Row) -> Speedup | None:
    """Return the row's speed-up over the unoptimised model, or None if it has none or its times do not count."""
    if not row.is_measured:
        return None
    return UNCHANGED if row.job.is_original else row.job.speedup


def _quality_cell(row: Row, metric: Metric) -> Cell:
    """Return the cell of the row's score, with its signed change from the unoptimised model as the detail."""
    value = row.result.figures.get(metric.name)
    loss = row.job.loss
    if value is None:
        screened = row.result.figures.get("holdout.loss") if metric.is_a_loss else None
        if screened is None:
            return Cell()
        return Cell(f"~{number(screened)}", f"on {row.result.figures['holdout.samples']:.0f} samples", screened)
    change = ""
    if metric.name in loss.scores and loss.changes and not metric.is_relative:
        score = loss.scores[metric.name]
        change = amount_words(score, score.after - score.before)
        if not change.startswith("-"):
            change = f"+{change}"
    if left_out := row.result.figures.get("eval_skipped"):
        change = f"{change}, {left_out:,.0f} left out".removeprefix(", ")
    return Cell(metric.format(value), change, value)


def _pruned_cell(row: Row) -> Cell:
    share = row.result.figures.get("pruned_fraction")
    return Cell.of(100 * share) if share is not None and row.result.settings["prune"] else Cell()


def _memory_cell(row: Row) -> Cell:
    peak = row.job.peak_memory_mb
    return Cell.of(peak.estimate if peak else None)


def _request_latency_cell(row: Row, figure: str) -> Cell:
    """Return the cell of a latency under load, with the rate of that run as the detail."""
    run = row.job.load.run if row.job.load else None
    if run is None:
        return Cell()
    at_rate = f"at {number(run.rate)}/s"
    return replace(Cell.of(getattr(run, figure)), detail=f"at least, {at_rate}" if run.overloaded else at_rate)


def _token_cell(row: Row, time: str, speedup: str) -> Cell:
    """Return the cell of one part of an answer's time, with its speed-up as the detail."""
    tokens = row.job.tokens if row.is_measured else None
    time_ms = tokens and getattr(tokens, time)
    if not time_ms:
        return Cell()
    gain = None if row.job.is_original else getattr(tokens, speedup)
    return replace(Cell.of(time_ms), detail=ratio_words(gain) if gain else "")


def _highest_rate_words(row: Row) -> str:
    """Return the highest rate that holds the job's latency limit, or a dash if there is no such rate or limit."""
    return rate_words(row.job.load if row.result.settings["latency_limit_ms"] else None)


BATCH = Column[Row]("Batch", lambda row: str(row.job.batch_size), terminal_heading="batch")
LATENCY = Column("Latency, ms", _latency_cell, terminal_heading="latency\nms")
THROUGHPUT = Column("Samples/s", _speed_cell, terminal_heading="samples\n/s", drop_order=6)
TIME_PER_SAMPLE = Column("Per sample, ms", _time_per_sample_cell, terminal_heading="ms per\nsample", drop_order=1)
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
TOKENS = [
    Column[Row](
        "First token, ms",
        lambda row: _token_cell(row, "first_token_ms", "first_token_speedup"),
        terminal_heading="first\ntoken\nms",
    ),
    Column[Row](
        "Later tokens, ms",
        lambda row: _token_cell(row, "token_ms", "token_speedup"),
        terminal_heading="later\ntokens\nms",
    ),
]
COST = Column[Row]("Cost per million", lambda row: Cell.of(row.cost), terminal_heading="cost per\nmillion")
PRUNED = Column("Pruned, %", _pruned_cell)
MEMORY = Column("Memory, MB", _memory_cell)
STATUS = Column[Row](
    "Verdict", lambda row: Cell(row.job.status, why_words(row.job)), "prose", terminal_form="{text}: {detail}"
)
REQUEST_P50 = Column[Row]("p50, ms", lambda row: _request_latency_cell(row, "latency_p50_ms"))
REQUEST_P99 = Column[Row]("p99, ms", lambda row: _request_latency_cell(row, "latency_p99_ms"))
HOLDS = Column[Row]("holds", lambda row: holds_word(row.result))
HIGHEST_RATE = Column("highest rate, /s\n(likely range)", _highest_rate_words)
