"""The rows of CSV, TSV, JSON, Parquet, Excel and text files as people save them, one at a time."""

import json
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pipeline.core.errors import UserError, one_line, some
from pipeline.core.text_files import COMPRESSIONS, encoding_of, read_json, text_lines
from pipeline.data.delimited import MAX_LINES_ABOVE, Lines, find_header, header_among, records_below

Row = dict[str, Any]
DELIMITED = (".csv", ".tsv", ".tab")
JSON = (".jsonl", ".ndjson", ".json")
PARQUET = (".parquet", ".pq")
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
TEXT = (".txt", ".text")
SUFFIXES = (*DELIMITED, *JSON, *PARQUET, *SPREADSHEETS, *TEXT)
# Parquet is read this many rows at a time, since a row may hold a whole image or clip.
PARQUET_ROWS = 64
# The columns are gathered from this many rows, since a row of JSON need not have every column.
FIRST_ROWS = 100
# A file that is one JSON document must be read whole, and takes several times its size in memory.
MAX_JSON_MB = 600
# In fewer rows than this, each could have one separator too many by chance.
_ROWS_THAT_SHOW_ROW_NAMES = 5


@dataclass(frozen=True)
class TableFile:
    """An opened table. `rows` can be gone through once, and begins with `first_rows`."""

    first_rows: list[Row]
    rows: Iterator[Row]
    # This is None for a format that is not text.
    encoding: str | None = None
    # Each line is one text, under no header. Its column is then called `text`.
    is_plain_text: bool = False
    # For a column of class numbers, these are the names that the file gives them.
    class_names: Mapping[str, list[str]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        """The names of its columns, in order."""
        return list(dict.fromkeys(chain.from_iterable(self.first_rows)))


def format_of(path: Path) -> str:
    """Return the suffix that tells the file's format, in lower case: `.csv` for data.CSV and for data.csv.gz."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in COMPRESSIONS else suffix


def open_table(path: Path, names: Container[str], if_not_unicode: str | None = None) -> TableFile:
    """Open a table of any format. Its header is found by `names`, the usual columns as `plain_name` has them."""
    kind = format_of(path)
    if kind in PARQUET:
        return _open_parquet(path)
    if kind in SPREADSHEETS:
        return with_rows(_spreadsheet_rows(path, names))
    encoding = encoding_of(path, if_not_unicode)
    lines = partial(text_lines, path, encoding)
    if kind in JSON:
        return with_rows(_json_rows(path, lines, encoding), encoding=encoding)
    header = find_header(lines, names)
    # The first line of a plain text can hold a usual name and a comma by chance, but hardly two names or a tab.
    is_headed = header and (header.known > 1 or (header.known and header.separator == "\t" and header.line == 0))
    if header is None or (kind in TEXT and not is_headed):
        texts = ({"text": line.strip()} for line in lines() if line.strip())
        return with_rows(texts, encoding=encoding, is_plain_text=True)
    return with_rows(_by_column(header.cells, records_below(header, lines, path.name), path), encoding=encoding)


def with_rows(rows: Iterator[Row], **about: Any) -> TableFile:
    """Return a table of these rows, having read the first of them. `about` are its other fields."""
    first_rows = list(islice(rows, FIRST_ROWS))
    return TableFile(first_rows, chain(first_rows, rows), **about)


def _by_column(header: list[str], records: Iterable[Sequence[str]], path: Path) -> Iterator[Row]:
    """Yield each record that is not blank as a dict by column. Missing last fields become blanks."""
    if repeated_name := next((name for name in header if name and header.count(name) > 1), None):
        raise UserError(f"{path.name} has two columns called {repeated_name}. Rename one.")
    filled = (record for record in records if any(map(str.strip, record)))
    first = list(islice(filled, FIRST_ROWS))
    if _has_row_names(first, len(header)):
        header = ["", *header]
    for number, record in enumerate(chain(first, filled), start=1):
        if any(map(str.strip, record[len(header) :])):
            raise UserError(
                f"Row {number} of {path.name} has {len(record)} fields, and its header {len(header)}. "
                "Put a text that holds the separator within quotes."
            )
        padded = chain(record, [""] * len(header))
        yield {name: value.strip() for name, value in zip(header, padded, strict=False) if name}


def _has_row_names(records: Sequence[Sequence[str]], columns: int) -> bool:
    """Return whether each record begins with a name that has no column in the header, as R writes them."""
    if not all(len(record) == columns + 1 and record[-1].strip() for record in records):
        return False
    names = [record[0] for record in records]
    are_identifiers = len(set(names)) == len(names) >= _ROWS_THAT_SHOW_ROW_NAMES and " " not in "".join(names)
    return are_identifiers or all(map(str.isdecimal, names))


def _json_rows(path: Path, lines: Lines, encoding: str) -> Iterator[Row]:
    """Yield the records of JSON Lines, or of one JSON document. A lone string becomes a row with the column `text`."""
    first_lines = list(islice((line for line in lines() if line.strip()), 2))
    if not first_lines:
        return
    is_lone_line = len(first_lines) == 1 and format_of(path) == ".json"
    opens_a_document = first_lines[0].lstrip().startswith("[") or first_lines[0].strip() == "{"
    if is_lone_line or opens_a_document or (format_of(path) == ".json" and _parsed(first_lines[0]) is None):
        place = "Item"
        records: Iterable[tuple[int, Any]] = enumerate(_records_in(read_json(path, encoding, MAX_JSON_MB)), start=1)
    else:
        place = "Line"
        records = ((number, _parsed(line)) for number, line in enumerate(lines(), start=1) if line.strip())
    for number, record in records:
        if not isinstance(record, dict | str):
            raise UserError(f'{place} {number} of {path.name} is no JSON object. Write each as {{"text": "..."}}.')
        yield record if isinstance(record, dict) else {"text": record}


def _parsed(line: str) -> Any:
    """Return the JSON value on a line, or None if there is none."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _records_in(document: Any) -> Iterable[Any]:
    """Return the records of a JSON document: a list of them, that list under a key, or a list for each column."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = [value for value in document.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1:
        return lists[0]
    columns = {name: list(value.values()) if isinstance(value, dict) else value for name, value in document.items()}
    if all(isinstance(column, list) for column in columns.values()) and len(set(map(len, columns.values()))) == 1:
        return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    return [document]


def _spreadsheet_rows(path: Path, names: Container[str]) -> Iterator[Row]:
    """Return the rows of the one sheet whose header has usual names, or else those of the first sheet with any."""
    import python_calamine

    try:
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            sheets = {name: book.get_sheet_by_name(name).to_python() for name in book.sheet_names}
    except python_calamine.CalamineError as error:
        raise UserError(f"{path.name} cannot be read as a spreadsheet ({one_line(error)}). Save it again.") from None
    headers = {}
    for name, rows in sheets.items():
        if header := header_among(map(_as_texts, rows[:MAX_LINES_ABOVE]), names):
            headers[name] = header
    with_names = [name for name, header in headers.items() if header.known]
    if len(with_names) > 1:
        raise UserError(
            f"{path.name} has a table on each of the sheets {some(with_names)}. Save one of them by itself."
        )
    for name in with_names or headers:
        return _by_column(headers[name].cells, map(_as_texts, sheets[name][headers[name].line + 1 :]), path)
    return iter(())


def _as_texts(cells: Sequence[Any]) -> list[str]:
    """Return a spreadsheet's cells as it shows them. It stores whole numbers as floats."""
    return [str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell) for cell in cells]


def _open_parquet(path: Path) -> TableFile:
    import pyarrow.parquet

    class_names: dict[str, list[str]] = {}

    def rows() -> Iterator[Row]:
        try:
            with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
                class_names.update(_class_names_in(file.schema_arrow.metadata or {}))
                for batch in file.iter_batches(PARQUET_ROWS, use_threads=False):
                    yield from batch.to_pylist()
        except (pyarrow.ArrowException, OSError) as error:
            raise UserError(f"{path.name} cannot be read as Parquet ({one_line(error)}). Write it again.") from None

    return with_rows(rows(), class_names=class_names)


def _class_names_in(metadata: Mapping[bytes, bytes]) -> dict[str, list[str]]:
    """Return the names of each ClassLabel column, or column of lists of those, as the datasets library stores them."""
    features = (_parsed(metadata.get(b"huggingface", b"").decode()) or {}).get("info", {}).get("features", {})
    names = {}
    for column, feature in features.items():
        # A list's feature stands under `feature`, or in older files alone in a list.
        item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(item, dict) and "category" in item:  # This is a column of objects, each with a box and a class.
            item = item["category"].get("feature", item["category"])
        if isinstance(item, dict) and item.get("_type") == "ClassLabel" and item.get("names"):
            names[column] = list(map(str, item["names"]))
    return names
