"""A table that fits the terminal, with each job's name on one row. Users' text goes in as Text, never as markup."""

from dataclasses import dataclass
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from pipeline.driver.report.table import Cell, Column, Table

# A column of prose folds down to this width before a name is shortened.
NARROWEST_PROSE = 20
# A name is never cut to fewer characters than this, so that it can still be recognised.
SHORTEST_NAME = 12


@dataclass
class _Shown:
    """A column with its cells as the terminal shows them."""

    column: Column[Any]
    cells: list[Text]

    @property
    def heading(self) -> str:
        return self.column.terminal_heading or self.column.heading

    @property
    def width(self) -> int:
        return max(cell_len(line) for text in (self.heading, *self.cells) for line in str(text).split("\n"))

    @property
    def least_width(self) -> int:
        """The width that the column needs once its prose is folded."""
        return min(self.width, NARROWEST_PROSE) if self.column.kind == "prose" else self.width


def print_table(console: Console, table: Table) -> None:
    """Print the table. To make room for the names, prose is folded and columns with a `drop_order` are left out.

    A name that is still too long is cut, and given in full below. No figure is ever cut.
    """
    shown = []
    for index, column in enumerate(table.columns):
        shown.append(_Shown(column, [_cell_text(column, row[index]) for row in table.rows]))

    def excess_width() -> int:
        gaps = len(shown) - 1
        return sum(one.least_width for one in shown) + gaps - console.width

    droppable = [one for one in shown if one.column.drop_order]
    for one in sorted(droppable, key=lambda one: one.column.drop_order or 0):
        if excess_width() > 0:
            shown.remove(one)
    footnotes: dict[str, int] = {}
    names = next((one for one in shown if one.column.kind == "name"), None)
    if names and excess_width() > 0:
        room = max(names.width - excess_width(), SHORTEST_NAME)
        names.cells = [Text(_cut_name(str(name), room, footnotes)) for name in names.cells]

    laid_out = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for one in shown:
        folds = one.column.kind == "prose"
        laid_out.add_column(
            Text(one.heading),
            justify="right" if one.column.kind == "figure" else "left",
            overflow="fold",
            no_wrap=not folds,
            min_width=None if folds else one.width,
        )
    for row in zip(*(one.cells for one in shown), strict=True):
        laid_out.add_row(*row)
    console.print(laid_out)
    for name, number in footnotes.items():
        console.print(Text(f"[{number}] {name}"), soft_wrap=True)


def _cell_text(column: Column[Any], cell: Cell) -> Text:
    """Return a cell as the terminal shows it, in its colour."""
    words = column.terminal_form.format(text=cell.text, detail=cell.detail) if cell.detail else cell.text
    return Text(words, style=cell.colour)


def _cut_name(name: str, room: int, footnotes: dict[str, int]) -> str:
    """Return the name cut to fit the room, and add a name that was cut to the footnotes.

    Its end is kept, since that has the marks, and more often what tells the name from its neighbours.
    """
    if cell_len(name) <= room:
        return name
    number = footnotes.setdefault(name, len(footnotes) + 1)
    tag = f"[{number}] …"
    while cell_len(tag + name) > room:
        name = name[1:]
    return tag + name
