"""Samples with their labels on disk, so that any one can be read without holding the others in memory."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

# A row is a sample (one or two texts, a file's name or a file's content) and its label as text, if it has one.
Row = tuple[Any, str | None]


def write_rows(file: Path, rows: Iterable[Row]) -> None:
    """Write the rows to a new SQLite file, one at a time."""
    with closing(sqlite3.connect(file)) as store, store:
        store.execute("CREATE TABLE rows (sample BLOB, label TEXT)")
        encoded = ((msgspec.msgpack.encode(sample), label) for sample, label in rows)
        store.executemany("INSERT INTO rows VALUES (?, ?)", encoded)


class RowStore:
    """The rows that `write_rows` wrote. Any thread or process may read them, since each read has its own connection."""

    def __init__(self, file: Path) -> None:
        self._uri = f"{file.as_uri()}?immutable=1"
        self._count = next(self._query("SELECT max(rowid) FROM rows"))[0] or 0

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Row:
        ((sample, label),) = self._query("SELECT sample, label FROM rows WHERE rowid = ?", index + 1)
        return msgspec.msgpack.decode(sample), label

    def __iter__(self) -> Iterator[Row]:
        for sample, label in self._query("SELECT sample, label FROM rows ORDER BY rowid"):
            yield msgspec.msgpack.decode(sample), label

    def _query(self, statement: str, *values: object) -> Iterator[Any]:
        with closing(sqlite3.connect(self._uri, uri=True)) as store:
            yield from store.execute(statement, values)
