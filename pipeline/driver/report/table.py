"""A table of plain text, also as Markdown and as CSV. The terminal and the page each have a renderer of their own."""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from pipeline.core.results.formatting import number
from pipeline.core.results.interval import Interval

T = TypeVar("T")
# A terminal may shorten a name, and fold prose. It never cuts a word or a figure.
Kind = Literal["figure", "word", "name", "prose"]


@dataclass(frozen=True)
class Cell:
    """A cell's plain text, which each output escapes in its own way. The default is a dash, for an absent figure."""

    text: str = "–"
    detail: str = ""  # The page shows this in small print.
    value: float | None = None  # A figure is sorted by this.
    colour: str = ""  # Only the terminal uses this.

    @classmethod
    def of(cls, figure: Interval | float | None, unit: str = "") -> "Cell":
        """Return the cell of a figure, with its interval as the detail if it has one."""
        if isinstance(figure, Interval):
            return cls(number(figure.estimate) + unit, f"{number(figure.low)}–{number(figure.high)}", figure.estimate)
        return cls() if figure is None else cls(number(figure) + unit, value=figure)


@dataclass(frozen=True)
class Column(Generic[T]):
    """A column's heading, and the function that returns its cell for an item of the table."""

    heading: str
    cell: Callable[[T], Cell | str]
    kind: Kind = "figure"
    # The terminal has less room, so its heading may have two lines, and it shows a cell's detail only if this says how.
    terminal_heading: str | None = None
    terminal_form: str = "{text}"
    # A narrow terminal drops the columns that have a number here, the lowest first.
    drop_order: int | None = None


@dataclass(frozen=True)
class Table:
    """Rows of cells under their columns."""

    columns: list[Column[Any]]
    rows: list[list[Cell]]

    @classmethod
    def of(cls, columns: Sequence[Column[T]], items: Sequence[T], keep_empty: bool = False) -> "Table":
        """Return a table with a row for each item. Columns that hold nothing are left out, unless `keep_empty`."""
        kept = []
        cells_by_column = []
        for column in columns:
            cells = [cell if isinstance(cell, Cell) else Cell(cell) for cell in map(column.cell, items)]
            if keep_empty or any(cell.text not in ("", Cell.text) for cell in cells):
                kept.append(column)
                cells_by_column.append(cells)
        return cls(kept, [list(row) for row in zip(*cells_by_column, strict=True)])

    @classmethod
    def of_records(cls, records: Sequence[Mapping[str, str | float]], kind: Kind = "prose") -> "Table":
        """Return a table with a row for each mapping, and a column for each of their keys."""

        def column(name: str) -> Column[Mapping[str, str | float]]:
            return Column(name, lambda record: _exact_cell(record.get(name, "")), kind)

        names = dict.fromkeys(name for record in records for name in record)
        return cls.of(list(map(column, names)), records, keep_empty=True)

    def as_markdown(self) -> str:
        """Return the table as Markdown, or nothing if it has no rows."""
        if not self.rows:
            return ""
        lines = [
            [escape_markdown(column.heading) for column in self.columns],
            ["--:" if column.kind == "figure" else "---" for column in self.columns],
        ]
        for row in self.rows:
            lines.append(
                [escape_markdown(f"{cell.text} ({cell.detail})" if cell.detail else cell.text) for cell in row]
            )
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def as_csv(self) -> str:
        """Return the table as CSV, without the cells' details."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(_escape_formula(column.heading) for column in self.columns)
        for row in self.rows:
            writer.writerow(_escape_formula(cell.text) if cell.value is None else cell.text for cell in row)
        return text.getvalue()


def escape_markdown(text: str) -> str:
    """Return the text on one line, with all that Markdown would act on escaped. An underscore inside a word is left."""
    return re.sub(r"[\\`*\[\]<>|~&$@#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _exact_cell(value: str | float) -> Cell:
    """Return the cell of a text, or of a number with all its digits."""
    return Cell(value) if isinstance(value, str) else Cell(str(value), value=value)


def _escape_formula(text: str) -> str:
    """Return the text with an apostrophe before it if a spreadsheet would otherwise run it as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
