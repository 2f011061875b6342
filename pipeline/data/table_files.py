"""The rows of CSV, TSV, JSON Lines, Parquet and text files as people save them, one at a time."""

import csv
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pipeline.core.errors import UserError, one_line
from pipeline.core.files import text_lines

Row = dict[str, Any]
DELIMITED = (".csv", ".tsv", ".tab")
JSON_LINES = (".jsonl", ".ndjson", ".json")
PARQUET = (".parquet", ".pq")
TEXT = (".txt", ".text")
SUFFIXES = (*DELIMITED, *JSON_LINES, *PARQUET, *TEXT)
# The csv module's own limit on a field is too low for a long document.
MAX_FIELD_CHARACTERS = 10_000_000
# Parquet is read this many rows at a time, since a row may hold a whole image or clip.
PARQUET_ROWS = 64
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def read_rows(path: Path, column_names: set[str]) -> Iterator[Row]:
    """Return an iterator over the file's rows, each a dict by column.

    A text file has one column called `text`, unless its first line has tabs and some of `column_names`.
    """
    suffix = path.suffix.lower()
    if suffix in PARQUET:
        return _parquet_rows(path)
    if suffix in JSON_LINES:
        return _json_rows(path)
    header = next(_non_blank_lines(path), "")
    has_header = "\t" in header and {name.strip(' "').casefold() for name in header.strip().split("\t")} & column_names
    if suffix in TEXT and not has_header:
        return ({"text": line.strip()} for line in _non_blank_lines(path))
    return _by_column(_records(path, header), path)


def _non_blank_lines(path: Path) -> Iterator[str]:
    return (line for line in text_lines(path) if line.strip())


def _records(path: Path, header: str) -> Iterator[list[str]]:
    """Yield the fields of each record of a delimited file, whose first non-blank line is `header`."""
    # Excel declares the delimiter in a first line such as "sep=;".
    declared = re.fullmatch(r'"?sep=(.)"?\s*', header)
    lines_to_skip = 1 if declared else 0
    marks = ",;\t|" if path.suffix.lower() == ".csv" else "\t,;"
    delimiter = declared[1] if declared else max(marks, key=header.count)
    if delimiter == "\t" and _is_unquoted(path):
        for line in islice(_non_blank_lines(path), lines_to_skip, None):
            yield line.rstrip("\r\n").split("\t")
        return
    csv.field_size_limit(MAX_FIELD_CHARACTERS)
    reader = csv.reader(text_lines(path), delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        non_empty = (record for record in reader if record)
        for record in islice(non_empty, lines_to_skip, None):
            # A header without the delimiter names a single column, whose texts must not be split.
            yield record if declared or delimiter in header else [delimiter.join(record)]
    except csv.Error as error:
        raise UserError(
            f"{path.name} cannot be read at line {reader.line_num} ({error}). "
            'Put a text that has quotes within quotes, and double its own: "a ""good"" film".'
        ) from None


def _is_unquoted(path: Path) -> bool:
    """Return whether the quotes in a tab-separated file are part of its texts.

    Corpora put quotes in their text as they are. Spreadsheets wrap a field in them, but only where they must.
    """
    widths = set()
    all_wrapped = True
    needs_wrapping = True
    has_escapes = False
    lines = (line for line in _non_blank_lines(path) if not line.startswith("sep="))
    for number, line in enumerate(lines):
        fields = line.rstrip("\r\n").split("\t")
        widths.add(len(fields))
        for field in fields:
            if '"' not in field:
                continue
            is_wrapped = bool(_QUOTED.fullmatch(field))
            all_wrapped &= is_wrapped
            needs_wrapping &= "," in field or ";" in field
            has_escapes |= is_wrapped and (number == 0 or '""' in field[1:-1])
    # Widths differ if a field holds a line break or a tab, or if some rows leave their last fields out.
    if len(widths) > 1:
        return not _parses_as_quoted(path)
    return not (all_wrapped and (has_escapes or needs_wrapping))


def _parses_as_quoted(path: Path) -> bool:
    """Return whether all rows have the same width when quotes are taken to wrap fields."""
    try:
        return len({len(row) for row in csv.reader(text_lines(path), delimiter="\t", strict=True) if any(row)}) == 1
    except csv.Error:
        return False


def _by_column(records: Iterator[list[str]], path: Path) -> Iterator[Row]:
    """Yield each record after the header as a dict by column. Missing last fields become blanks."""
    filled = (record for record in records if any(map(str.strip, record)))
    header = [name.strip() for name in next(filled, [])]
    if repeated_name := next((name for name in header if name and header.count(name) > 1), None):
        raise UserError(f"{path.name} has two columns called {repeated_name}. Rename one.")
    for number, record in enumerate(filled, start=1):
        if any(map(str.strip, record[len(header) :])):
            raise UserError(
                f"Row {number} of {path.name} has {len(record)} fields, and its header {len(header)}. "
                "Put a text that holds the separator within quotes."
            )
        padded = chain(record, [""] * len(header))
        yield {name: value for name, value in zip(header, padded, strict=False) if name}


def _json_rows(path: Path) -> Iterator[Row]:
    """Yield the object on each line. A line that holds only a string becomes a row with the column `text`."""
    for number, line in enumerate(text_lines(path), start=1):
        try:
            row = json.loads(line) if line.strip() else None
        except (ValueError, RecursionError):
            row = []  # A list is refused below, with the message that suits a broken line too.
        if not isinstance(row, dict | str | None):
            raise UserError(f'Line {number} of {path.name} is no JSON object. Write one a line: {{"text": "..."}}.')
        if row is not None:
            yield row if isinstance(row, dict) else {"text": row}


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(PARQUET_ROWS, use_threads=False):
                yield from batch.to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path.name} cannot be read as Parquet ({one_line(error)}). Write it again.") from None
