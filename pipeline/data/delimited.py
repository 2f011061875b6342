"""Finding the header and the separator of a CSV or TSV file, and reading its records."""

import csv
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pipeline.core.errors import UserError

# Such a function goes through a file's lines from the start, each time that it is called.
Lines = Callable[[], Iterator[str]]
# A title and blank lines above the header may take this many lines.
MAX_LINES_ABOVE = 30
# The csv module's own limit on a field is too low for a long document.
MAX_FIELD_CHARACTERS = 10_000_000
# A table of one column is read with this separator, which no text holds, so that its texts stay whole.
NO_SEPARATOR = "\x1f"
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


@dataclass(frozen=True)
class Header:
    """A row that may name the columns: its place in the file, its cells, and how many of those are usual names."""

    line: int
    cells: list[str]
    known: int
    separator: str = ""


def plain_name(name: str) -> str:
    """Return a column's name in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name).casefold()


def header_among(rows: Iterable[Sequence[str]], names: Container[str], separator: str = "") -> Header | None:
    """Return the row with the most of these column names, or else the first that is not blank.

    A row below others needs two of the names, or more cells than those above it, since a sample can hold one by chance.
    """
    best = None
    widest_above = 0
    for line, cells in enumerate(rows):
        filled = [cell for cell in cells if cell.strip()]
        known = len({plain_name(cell) for cell in filled if plain_name(cell) in names})
        stands_out = known > 1 or len(filled) > widest_above or known == len(filled) == widest_above
        if filled and (best is None or (known > best.known and stands_out)):
            best = Header(line, [cell.strip() for cell in cells], known, separator)
        widest_above = max(widest_above, len(filled))
    return best


def find_header(lines: Lines, names: Container[str]) -> Header | None:
    """Return the file's header, with the separator that reveals the most usual names. None means an empty file."""
    # Excel declares the separator in a first line such as "sep=;". The header itself shows it too.
    top = ["" if line.lstrip('"').startswith("sep=") else line[:10_000] for line in islice(lines(), MAX_LINES_ABOVE)]
    separators = ["\t", ",", ";", "|"]
    if top and re.fullmatch(r'("[^"]*" )+"[^"]*"\s*', top[0]):  # R's write.table separates by spaces.
        separators.append(" ")
    headers = []
    for separator in separators:
        rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "), []) for line in top)
        if header := header_among(rows, names, separator):
            headers.append(header)
    best = max(headers, key=lambda header: (header.known, -header.line, len(header.cells)), default=None)
    if best and len(best.cells) == 1:
        return Header(best.line, best.cells, best.known, NO_SEPARATOR)
    return best


def records_below(header: Header, lines: Lines, file_name: str) -> Iterator[list[str]]:
    """Yield the fields of each record below the header."""

    def body() -> Iterator[str]:
        return islice(lines(), header.line + 1, None)

    def reader() -> Any:
        skips_spaces = header.separator != " "
        return csv.reader(body(), delimiter=header.separator, strict=True, skipinitialspace=skips_spaces)

    csv.field_size_limit(MAX_FIELD_CHARACTERS)
    may_be_unquoted = header.separator in ("\t", NO_SEPARATOR)
    if may_be_unquoted and (_has_bare_quotes(body(), header) or not _can_be_read(reader())):
        yield from (line.rstrip("\r\n").split(header.separator) for line in body())
        return
    records = reader()
    try:
        yield from records
    except csv.Error as error:
        if "field limit" in str(error):
            fix = f"A field may have {MAX_FIELD_CHARACTERS:,} characters; check that every quote is closed."
        else:
            fix = 'Put a text that has quotes within quotes, and double its own: "a ""good"" film".'
        raise UserError(
            f"{file_name} cannot be read at line {header.line + 1 + records.line_num} ({error}). {fix}"
        ) from None


def _has_bare_quotes(lines: Iterable[str], header: Header) -> bool:
    """Return whether each line is a whole row of several fields, and some quotes are part of a text.

    Corpora put quotes into tab-separated texts as they are. Two of them must not swallow the rows between.
    """
    found = False
    for line in lines:
        fields = line.rstrip("\r\n").split(header.separator)
        if line.strip() and (len(fields) != len(header.cells) or len(fields) == 1):
            return False
        found = found or any('"' in field and not _QUOTED.fullmatch(field) for field in fields)
    return found


def _can_be_read(records: Iterable[list[str]]) -> bool:
    try:
        for _ in records:
            pass
    except csv.Error:
        return False
    return True
