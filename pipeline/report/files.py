"""A report's files."""

from pathlib import Path

from pipeline.decision.record import write_decision
from pipeline.files import write_atomically
from pipeline.report import flat
from pipeline.report.cards import ExportCommand
from pipeline.report.decided import Decided
from pipeline.report.markdown import markdown
from pipeline.report.names import machine
from pipeline.report.page import page
from pipeline.report.table import Table
from pipeline.results.result import Result


def write_report(decided: Decided, title: str, folder: Path, export_command: ExportCommand) -> list[Path]:
    """Write the page, the CSV, the Markdown and the decision, each whole or not at all, and return their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    decision_file = write_decision(decided.decision, folder)
    files = {
        "report.html": page(decided, title, export_command),
        "results.csv": Table.of_records(list(map(row_of, decided.results))).as_csv(),
        "report.md": markdown(decided, title),
    }
    for name, content in files.items():
        write_atomically(folder / name, content)
    return [*(folder / name for name in files), decision_file]


def row_of(result: Result) -> dict[str, str | float]:
    """A result as one flat row, under MLflow's names."""
    row: dict[str, str | float] = {"name": result.name, "machine": machine(result), "outcome": result.outcome}
    for part in (flat.metrics(result), flat.tags(result), flat.params(result)):
        row |= {key: value for key, value in part.items() if key not in row}
    return row
