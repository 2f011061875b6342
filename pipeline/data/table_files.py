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
DELIMITED, JSON_LINES = (".csv", ".tsv", ".tab"), (".jsonl", ".ndjson", ".json")
PARQUET, TEXT = (".parquet", ".pq"), (".txt", ".text")
SUFFIXES = (*DELIMITED, *JSON_LINES, *PARQUET, *TEXT)
MAX_FIELD_CHARACTERS = 10_000_000
PARQUET_ROWS = 64
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def read_rows(path: Path, column_names: set[str]) -> Iterator[Row]:
    """Each row by column. A text file has one called `text`, unless it begins with some of `column_names` and tabs."""
    suffix = path.suffix.lower()
    if suffix in PARQUET:
        return _parquet_rows(path)
    if suffix in JSON_LINES:
        return _json_rows(path)
    header = next(_filled(path), "")
    has_header = "\t" in header and {name.strip(' "').casefold() for name in header.strip().split("\t")} & column_names
    if suffix in TEXT and not has_header:
        return ({"text": line.strip()} for line in _filled(path))
    return _by_column(_records(path, header), path)


def _filled(path: Path) -> Iterator[str]:
    return (line for line in text_lines(path) if line.strip())


def _records(path: Path, header: str) -> Iterator[list[str]]:
    declared = re.fullmatch(r'"?sep=(.)"?\s*', header)  # Excel's way to say it
    marks = ",;\t|" if path.suffix.lower() == ".csv" else "\t,;"
    delimiter = declared[1] if declared else max(marks, key=header.count)
    if delimiter == "\t" and _is_unquoted(path):
        yield from (line.rstrip("\r\n").split("\t") for line in islice(_filled(path), bool(declared), None))
        return
    csv.field_size_limit(MAX_FIELD_CHARACTERS)
    reader = csv.reader(text_lines(path), delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        for record in islice(filter(None, reader), bool(declared), None):
            yield record if declared or delimiter in header else [delimiter.join(record)]
    except csv.Error as error:
        raise UserError(
            f"{path.name} cannot be read at line {reader.line_num} ({error}). "
            'Put a text that has quotes within quotes, and double its own: "a ""good"" film".'
        ) from None


def _is_unquoted(path: Path) -> bool:
    """Corpora put quotes in their text as they are. Spreadsheets wrap a field in them, but only where they must."""
    widths, all_wrapped, needs_wrapping, has_escapes = set(), True, True, False
    for number, line in enumerate(line for line in _filled(path) if not line.startswith("sep=")):
        fields = line.rstrip("\r\n").split("\t")
        widths.add(len(fields))
        for field in (field for field in fields if '"' in field):
            is_wrapped = bool(_QUOTED.fullmatch(field))
            all_wrapped &= is_wrapped
            needs_wrapping &= "," in field or ";" in field
            has_escapes |= is_wrapped and (number == 0 or '""' in field[1:-1])
    if len(widths) > 1:  # a field with a line break or a tab in it, or else rows that leave their last fields out
        return not _parses_as_quoted(path)
    return not (all_wrapped and (has_escapes or needs_wrapping))


def _parses_as_quoted(path: Path) -> bool:
    try:
        return len({len(row) for row in csv.reader(text_lines(path), delimiter="\t", strict=True) if any(row)}) == 1
    except csv.Error:
        return False


def _by_column(records: Iterator[list[str]], path: Path) -> Iterator[Row]:
    filled = (record for record in records if any(map(str.strip, record)))
    header = [name.strip() for name in next(filled, [])]
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise UserError(f"{path.name} has two columns called {twice}. Rename one.")
    for number, record in enumerate(filled, start=1):
        if any(map(str.strip, record[len(header) :])):
            raise UserError(
                f"Row {number} of {path.name} has {len(record)} fields, and its header {len(header)}. "
                "Put a text that holds the separator within quotes."
            )
        yield {name: value for name, value in zip(header, chain(record, [""] * len(header)), strict=False) if name}


def _json_rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(text_lines(path), start=1):
        try:
            row = json.loads(line) if line.strip() else None
        except (ValueError, RecursionError):
            row = []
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
