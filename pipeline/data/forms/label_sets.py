"""Tables in which a sample has any number of labels: as a list, or as a column of 0 and 1 for each class."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pipeline.data.columns import Columns, Wanted, choose_columns
from pipeline.data.delimited import plain_name
from pipeline.data.forms.form import Entry, Misfit, TableForm, column_among, unquoted
from pipeline.data.labels import label_text
from pipeline.data.table_files import Row, TableFile

_TRUTHS = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0}


class LabelSets(TableForm):
    """A form whose targets are lists of labels, or dicts of 0 and 1 by the names of columns."""

    def columns(self, file: TableFile, wanted: Wanted, table: str) -> Columns:
        flags = flag_columns(file.first_rows)
        listing = column_among(file, wanted.task.label_columns, wanted.label_column)
        if len(flags) < 2 or wanted.label_column or (listing and listing not in flags):
            return super().columns(file, wanted, table)
        others = [column for column in file.columns if column not in flags]
        # The stand-in for the labels lets a lone other column be taken for the samples.
        chosen = choose_columns([*others, "label"], wanted, table)
        return replace(chosen, label=None, more=tuple(flags) if wanted.with_labels else ())

    def entries(self, rows: Iterable[Row], columns: Columns) -> Iterator[Entry]:
        if not columns.more:
            yield from super().entries(rows, columns)
            return
        for row in rows:
            cells = {column: label_text(row.get(column)) for column in columns.more}
            if odd := next((cell for cell in cells.values() if not _is_a_flag(cell)), None):
                raise Misfit(f"has {odd[:40]} in a column of 0 and 1")
            # A spreadsheet leaves blank what does not apply, and a test split hides its labels behind -1.
            flags = {column: _TRUTHS.get((cell or "0").lower()) for column, cell in cells.items()}
            yield [row.get(column) for column in columns.samples], None if None in flags.values() else flags

    def target_of(self, label: Any) -> Any:
        label = unquoted(label)
        if isinstance(label, str):
            label = re.split(r"[\s,;|]+", label) if re.fullmatch(r"[\d\s,;|]*", label) else [label]
        if label is None or isinstance(label, dict):
            return label
        return [text for text in map(label_text, label if isinstance(label, list) else [label]) if text]


def flag_columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the columns that hold nothing but 0 and 1, or true and false, in these rows."""
    flags = []
    for column in dict.fromkeys(column for row in rows for column in row):
        cells = [label_text(row.get(column)) for row in rows]
        if all(map(_is_a_flag, cells)) and any(cells) and plain_name(column) not in ("id", "idx", "index"):
            flags.append(column)
    return flags


def _is_a_flag(cell: str | None) -> bool:
    return cell is None or cell == "-1" or cell.lower() in _TRUTHS
