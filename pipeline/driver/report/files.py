"""A report's files."""

from pathlib import Path

from pipeline.core.files import write_atomically
from pipeline.core.results.result import Result
from pipeline.driver.decision.record import write_decision
from pipeline.driver.report import flat
from pipeline.driver.report.cards import ExportCommand
from pipeline.driver.report.decided import Decided
from pipeline.driver.report.markdown import markdown
from pipeline.driver.report.names import machine
from pipeline.driver.report.page import page
from pipeline.driver.report.table import Table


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
    """Return a result as one flat row, under the names that it has in MLflow."""
    row: dict[str, str | float] = {"name": result.name, "machine": machine(result), "outcome": result.outcome}
    for part in (flat.metrics(result), flat.tags(result), flat.params(result)):
        row |= {key: value for key, value in part.items() if key not in row}
    return row
