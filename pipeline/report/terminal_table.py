"""A table that fits the terminal, with each job's name on one row. Users' text goes in as Text, never as markup."""

from collections.abc import Mapping, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

Columns = Mapping[str, Sequence[str | Text]]
NAMES = ("job", "trial")
# A column of prose folds down to this width before a name is shortened.
NARROWEST_PROSE = 20
SHORTEST_NAME = 12


def print_table(console: Console, columns: Columns, prose: Sequence[str] = (), dispensable: Sequence[str] = ()) -> None:
    """To make room for the names, `prose` folds and `dispensable` columns go, in their order.

    A name that is still too long is cut, and given in full below. No figure is ever cut.
    """
    kept, name = dict(columns), next((header for header in columns if header in NAMES), None)

    def excess() -> int:
        widths = (min(_width(h, c), NARROWEST_PROSE) if h in prose else _width(h, c) for h, c in kept.items())
        return sum(widths) + len(kept) - 1 - console.width

    for header in dispensable:
        if excess() > 0:
            kept.pop(header, None)
    in_full: dict[str, int] = {}
    if name and excess() > 0:
        room = max(_width(name, kept[name]) - excess(), SHORTEST_NAME)
        kept[name] = [_cut(str(cell), room, in_full) for cell in kept[name]]

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for header, cells in kept.items():
        is_text, folds = header in (*NAMES, *prose, "stage", "verdict"), header in prose
        width = None if folds else _width(header, cells)
        table.add_column(
            Text(header), justify="left" if is_text else "right", overflow="fold", no_wrap=not folds, min_width=width
        )
    for row in zip(*kept.values(), strict=True):
        table.add_row(*(cell if isinstance(cell, Text) else Text(cell) for cell in row))
    console.print(table)
    for whole, number in in_full.items():
        console.print(Text(f"[{number}] {whole}"), soft_wrap=True)


def _width(header: str, cells: Sequence[str | Text]) -> int:
    return max(cell_len(line) for cell in (header, *cells) for line in str(cell).split("\n"))


def _cut(name: str, room: int, in_full: dict[str, int]) -> str | Text:
    """Its end stays, since that has the marks, and more often what tells it from its neighbours."""
    if cell_len(name) <= room:
        return name
    tag = f"[{in_full.setdefault(name, len(in_full) + 1)}] …"
    while cell_len(tag + name) > room:
        name = name[1:]
    return tag + name
