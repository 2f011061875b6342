"""A report's three files."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from pipeline.analysis.standings import Standings
from pipeline.files import write_atomically
from pipeline.report import flat
from pipeline.report.cards import ExportCommand
from pipeline.report.conclusion import conclusion
from pipeline.report.decision import decisions_of
from pipeline.report.markdown import markdown
from pipeline.report.names import machine
from pipeline.report.page import page
from pipeline.results.result import Result
from pipeline.search.outcome import Outcome


def write_report(
    standings: Standings, title: str, folder: Path, export_command: ExportCommand, search: Outcome | None = None
) -> list[Path]:
    """Write the page, the CSV and the Markdown, each whole or not at all. Returns their paths, the page first."""
    decisions = decisions_of(standings, search)
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "report.html": page(standings, title, decisions, export_command),
        "results.csv": _csv(standings.results),
        "report.md": markdown(standings, title, decisions, conclusion(standings, search)),
    }
    for name, content in files.items():
        write_atomically(folder / name, content)
    return [folder / name for name in files]


def row_of(result: Result) -> dict[str, str | float]:
    """A result as one flat row, under MLflow's names."""
    row: dict[str, str | float] = {"name": result.name, "machine": machine(result), "outcome": result.outcome}
    for part in (flat.metrics(result), flat.tags(result), flat.params(result)):
        row |= {key: value for key, value in part.items() if key not in row}
    return row


def _csv(results: Sequence[Result]) -> str:
    rows = [row_of(result) for result in results]
    columns = list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(_as_text, columns))
    writer.writerows([_as_text(row.get(key, "")) for key in columns] for row in rows)
    return text.getvalue()


def _as_text(value: str | float) -> str | float:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
