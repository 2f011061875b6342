"""A search's progress and its table, for the terminal."""

from dataclasses import replace

from rich.console import Console
from rich.text import Text

from pipeline.core.results.result import Result
from pipeline.driver.decision.record import Judgement
from pipeline.driver.report import columns
from pipeline.driver.report.advice import print_answer
from pipeline.driver.report.answer import DISTURBED, HOW_TO_READ, legend, loss_words, name_of, pace_words, race_words
from pipeline.driver.report.decided import Decided, Row
from pipeline.driver.report.figures import ratio_words
from pipeline.driver.report.names import brief
from pipeline.driver.report.remarks import reference_words
from pipeline.driver.report.sentences import step_words, why_words
from pipeline.driver.report.table import Cell, Column, Table
from pipeline.driver.report.terminal_table import print_table

_SCREENING = " screening=true"


def trial_words(name: str) -> str:
    """Return a job's name for the line of progress. A job that is more than a screening is marked as scored."""
    words = brief(name.replace(_SCREENING, ""))
    return words if _SCREENING in name else f"{words}, scored"


def best_so_far(best: Judgement, seconds_left: float) -> str:
    """Return the line that announces a new best job during a search, with the time that is left."""
    gain = f"{ratio_words(best.speedup)} as fast" if best.speedup else pace_words(best)
    minutes, seconds = divmod(max(int(seconds_left), 0), 60)
    return f"Best so far, with {minutes}:{seconds:02} left: {name_of(best)}, {gain}, {loss_words(best)}"


def print_search(console: Console, decided: Decided) -> None:
    """Print a row for each configuration that was measured, in the order of the search, and then the answer."""
    first_tried = {result.id: place for place, result in enumerate(decided.results)}
    rows = sorted(decided.rows(), key=lambda row: min(first_tried[id_] for id_ in row.job.result_ids))
    if rows:
        speedup = replace(columns.SPEEDUP, terminal_heading="speed-\nup", terminal_form="{text}")
        names = columns.name("trial", lambda row: row.label, _disturbed_mark)
        times = columns.TOKENS if any(row.job.tokens for row in rows) else [columns.LATENCY]
        status = replace(columns.STATUS, terminal_heading="decision")
        print_table(console, Table.of([names, *times, speedup, *columns.quality(rows), columns.COST, status], rows))
        for line in (*legend("".join(map(_disturbed_mark, rows))), *reference_words(decided.done), HOW_TO_READ):
            console.print(Text(line))
    for result in decided.results:
        if result.outcome != "done":
            console.print(Text(f"{result.outcome.capitalize()}: {trial_words(result.name)}. {result.reason}"))
    for on in decided.decision.machines:
        console.print()
        print_answer(console, on, decided.decision.limits)
        notes = decided.result(on.winner.result_id).notes if on.winner else []
        for line in (*race_words(decided.races[-1:], on.jobs), *(f"Note: {note}" for note in notes)):
            console.print(Text(line))


def steps_table(decided: Decided) -> Table:
    """Return the table of a search's jobs in the order in which they ran. For a sweep it has no rows."""

    def outcome(result: Result) -> Cell:
        if result.outcome != "done":
            return Cell(result.outcome, result.reason or "")
        job, _ = decided.judgement_of(result.id)
        if result.id != job.result_id:
            return Cell("passed the screening" if result.settings["screening"] else "measured again")
        return Cell(job.status, why_words(job))

    step_columns: list[Column[Result]] = [
        Column("Job", lambda result: f"{result.index + 1}. {trial_words(result.name)}", "name"),
        Column("Step", lambda result: step_words(result.facts.get("search.stage", "")), "word"),
        Column("Took, s", lambda result: f"{result.ended_at - result.started_at:,.0f}"),
        Column("Outcome", outcome, "prose"),
    ]
    return Table.of(step_columns, decided.results if decided.decision.search else [])


def _disturbed_mark(row: Row) -> str:
    return "" if row.is_measured else DISTURBED
