"""What every table form offers. Its defaults read a sample and a label from the usual columns."""

import ast
import json
import math
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pipeline.core.errors import UserError
from pipeline.data.columns import Columns, Wanted, choose_columns
from pipeline.data.delimited import plain_name
from pipeline.data.labels import is_missing, label_text
from pipeline.data.table_files import Row, TableFile, open_table
from pipeline.workload.model_info import TaskTraits

# An entry is a sample, as a list of one or two texts or of one file, and its label.
Entry = tuple[list[Any], Any]
# This is a quoted string or a number, as NumPy prints one.
_PRINTED_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[-+.\de]++"""


class Misfit(Exception):
    """The data do not have the task's form. The message is the rest of a sentence that begins with their name."""


@dataclass(frozen=True)
class TableForm:
    """A way to read a task's samples and labels. `example` is one row, which messages show."""

    example: str
    # The header is found by these names too, as `plain_name` writes them.
    names: ClassVar[tuple[str, ...]] = ()
    # If the user's own dataset gives texts, its items are read as rows, and a tuple's values get these columns.
    own_columns: ClassVar[tuple[str, ...]] = ()

    # A sample may be a list of messages, in place of one or two texts.
    takes_conversations: ClassVar[bool] = False

    def file_in(self, path: Path) -> Path | None:
        """Return the file of a format of the task's own that the path is or holds, or None."""
        return None

    def open(self, path: Path, names: Container[str], encoding: str | None) -> TableFile:
        """Open the file as a table, as `open_table` does."""
        return open_table(path, names, encoding)

    def columns(self, file: TableFile, wanted: Wanted, table: str) -> Columns:
        """Return the columns to read. `table` is the table's name in messages."""
        return Columns(("text",), None) if file.is_plain_text else choose_columns(file.columns, wanted, table)

    def entries(self, rows: Iterable[Row], columns: Columns) -> Iterator[Entry]:
        """Yield the samples of these rows with their labels. Raise Misfit for a row that cannot be read."""
        for row in rows:
            yield [row.get(column) for column in columns.samples], self.target_of(row.get(columns.label or ""))

    def target_of(self, label: Any) -> Any:
        """Return a label, from a table's cell or the user's own dataset, in the form that the task reads."""
        return label

    def group_of(self, target: Any) -> str | None:
        """Return what a sample shares with others that `data.limit` must keep with it, or None."""
        return None

    @contextmanager
    def explaining(self, task: TaskTraits, subject: Callable[[], str]) -> Iterator[None]:
        """Turn a Misfit into a message that begins with `subject()`, and ends with a row of the right form."""
        try:
            yield
        except Misfit as misfit:
            raise UserError(f"{subject()} {misfit}. {self.advice(task)}") from None

    def advice(self, task: TaskTraits) -> str:
        """Return the sentence that shows one row of this form."""
        return f"task={task.name} takes rows such as {self.example}"


def column_among(file: TableFile, names: Sequence[str], given: str | None = None) -> str | None:
    """Return the column that the user has named, or else the first that has one of these plain names, or None."""
    by_plain = {plain_name(column): column for column in reversed(file.columns)}
    if given and plain_name(given) not in by_plain:
        raise Misfit(f"has no column {given}; its columns are {', '.join(file.columns[:20])}")
    wanted = [given] if given else names
    return next((by_plain[plain_name(name)] for name in wanted if plain_name(name) in by_plain), None)


def unquoted(cell: Any) -> Any:
    """Return the list or dict that a CSV holds as JSON or as Python prints it. Any other cell stays as it is."""
    if not isinstance(cell, str) or cell.strip()[:1] + cell.strip()[-1:] not in ("[]", "{}"):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    # NumPy prints an array without commas, and Python would join its neighbouring strings into one.
    if items := re.fullmatch(rf"\[\s*((?:(?:{_PRINTED_ITEM})\s*)+)\]", cell.strip()):
        cell = f"[{','.join(re.findall(_PRINTED_ITEM, items[1]))}]"
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(re.sub(r"array\((\[.*?\])(?:,\s*dtype=\w+)?\)", r"\1", cell.strip(), flags=re.DOTALL))
    return cell


def number_in(value: Any) -> float | None:
    """Return a number, also from text with a decimal comma, or None for a missing one. Raise Misfit for any other."""
    text = label_text(value)
    if text is None or is_missing(text):
        return None
    # In 1,250 the comma could as well part the thousands.
    with suppress(ValueError):
        if not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) and math.isfinite(number := float(text.replace(",", "."))):
            return number
    raise Misfit(f"has {text[:40]} where a plain number should be")


def label_as_json(target: Any, unlabelled: object) -> str | None:
    """Return a label as JSON, or None if it is absent or is the value of `data.unlabelled`."""
    is_marked = unlabelled is not None and not isinstance(target, list | dict) and not label_text(target, unlabelled)
    return None if target is None or is_marked else json.dumps(target, default=str)
