"""A search's progress and its table, for the terminal."""

from rich.console import Console
from rich.text import Text

from pipeline.decision.record import Judgement
from pipeline.report.advice import latency_cell, print_answer, status_words
from pipeline.report.answer import DISTURBED, legend, loss_words, name_of, pace_words, race_words
from pipeline.report.decided import Decided
from pipeline.report.figures import quality_metric, quality_words, ratio_words
from pipeline.report.names import brief
from pipeline.report.remarks import reference_words
from pipeline.report.terminal_table import print_table

_SCREENING = " screening=true"
_HOW_TO_READ = (
    "These times are adjusted to one scale; those shown during the search were raw. "
    "Speed-up is against the unoptimised model at the same batch size."
)


def trial_words(name: str) -> str:
    """Return a job's name for the line of progress."""
    return brief(name.removesuffix(_SCREENING)) + ("" if name.endswith(_SCREENING) else ", scored")


def best_so_far(best: Judgement, seconds_left: float) -> str:
    """Return one line, for when the leader changes."""
    gain = f"{ratio_words(best.speedup)} as fast" if best.speedup else pace_words(best)
    minutes, seconds = divmod(max(int(seconds_left), 0), 60)
    return f"Best so far, with {minutes}:{seconds:02} left: {name_of(best)}, {gain}, {loss_words(best)}"


def print_search(console: Console, decided: Decided) -> None:
    """Print a row for each configuration that was measured, in the order of the search, and then the answer."""
    first_tried = {result.id: place for place, result in enumerate(decided.results)}
    rows = sorted(decided.rows(), key=lambda row: min(first_tried[id_] for id_ in row.job.result_ids))
    signs = ["" if row.job.latency_ms else DISTURBED for row in rows]
    columns = {
        "trial": [f"{row.label} {sign}".strip() for row, sign in zip(rows, signs, strict=True)],
        "ms": [latency_cell(row) for row in rows],
        "speed-\nup": [f"{row.job.speedup.estimate:.2f}×" if row.job.speedup else "–" for row in rows],
    }
    if metric := quality_metric(decided.done):
        heading = f"{metric.label.split()[-1][:9]}\n{metric.unit}".strip()
        columns[heading] = [quality_words(row.result, metric) for row in rows]
    if rows:
        print_table(console, columns | {"decision": [status_words(row.job) for row in rows]}, prose=["decision"])
        for line in (*legend("".join(signs)), *reference_words(decided.done), _HOW_TO_READ):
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
