"""A table of texts, or of the names or contents of image and audio files, with or without labels."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from pipeline.core.cache import digest, file_digest
from pipeline.core.errors import UserError
from pipeline.core.project import Project
from pipeline.core.settings.sections import DataSettings
from pipeline.core.text_files import is_unicode
from pipeline.data.columns import Columns, Wanted
from pipeline.data.dataset import Labels
from pipeline.data.folders import content_digests
from pipeline.data.forms.form import TableForm, label_as_json
from pipeline.data.labels import MOST_DISTINCT_LABELS, count_classes, label_text, map_labels
from pipeline.data.raw_dataset import RawDataset, limited
from pipeline.data.row_store import Row, RowStore, write_rows
from pipeline.data.table_files import TableFile
from pipeline.workload import Workload


@dataclass(frozen=True)
class _Summary:
    """What reading the whole table showed. The cache keeps it beside the rows."""

    notes: list[str]
    # These are the labels that occur in any row, also in those that `data.limit` leaves out.
    distinct_labels: list[str]
    # The file gives these names to its class numbers.
    class_names: list[str]


class Table(RawDataset):
    """A table that is read once, into the cache. The files that it names are relative to its own folder."""

    def __init__(self, name: str, path: Path, workload: Workload, data: DataSettings, project: Project) -> None:
        info = workload.source
        if not (info.processor or info.preprocessing or data.transform or info.task.finds_boxes):
            raise UserError(
                f"{name} is a table, and nothing says how its rows become this model's inputs. Use model=hf/NAME, "
                "or give a torch dataset as file.py:callable; for a table of images, set data.transform."
            )
        super().__init__(name, workload, data, project)
        self.path = path
        self._data = data
        self._is_text = not self._encoder.modality.is_in_files
        is_scored = name.startswith("data.eval") and not data.evaluate
        self._wanted = Wanted(self._encoder.modality, info.task, is_scored, data.text_column, data.label_column)
        how_it_is_read = (info.task.name, self._is_text, is_scored, data.text_column, data.label_column)
        self._form = info.task.table_form or TableForm("")
        self._content = (self._digest(), how_it_is_read, repr(self._form), data.encoding, data.unlabelled)
        entry = self._cache.entry("tables", (self._content, name), self._read_into)
        self._rows = RowStore(entry / "rows")
        self._summary = msgspec.json.decode((entry / "summary.json").read_bytes(), type=_Summary)
        self.class_names = self._summary.class_names
        self._kept = self._within_limit(data.limit)
        self.notes = [*self.notes, *self._summary.notes]

    @property
    def key(self) -> tuple[object, ...]:
        return self._content, len(self), self._combined_file_digest, self._encoder.key

    def __len__(self) -> int:
        return len(self._kept)

    def item(self, index: int) -> Any:
        return self._located(self._rows[self._kept[index]][0])

    def sample(self, index: int) -> Any:
        return self._encoder.decode(self.item(index))

    def labels(self, outputs: int, known_classes: Sequence[str]) -> Labels | None:
        return map_labels(
            lambda: (label for _, label in self._kept_rows()),
            self.model_classes(outputs, known_classes),
            in_all_rows=self._summary.distinct_labels,
            file_names=self._summary.class_names,
        )

    def class_count(self) -> int | None:
        return None if self._wanted.task.table_form else count_classes(self._summary.distinct_labels)

    def label(self, index: int) -> str | None:
        return self._rows[self._kept[index]][1]

    def sample_name(self, index: int) -> str:
        sample = self._rows[self._kept[index]][0]
        row_name = f"row {self._kept[index] + 1}"
        return f"{row_name} ({sample})" if isinstance(sample, str) else row_name

    def sample_digests(self) -> Iterator[str]:
        samples = (self._located(sample) for sample, _ in self._kept_rows())
        if self._is_text:
            return map(digest, samples)
        by_file = iter(self._file_digests)
        return (next(by_file) if isinstance(sample, Path) else digest(sample) for sample in samples)

    def _digest(self) -> str:
        """Return a hash of all that the rows are read from."""
        return file_digest(self.path)

    def _open(self) -> TableFile:
        return self._form.open(self.path, self._wanted.header_names, self._data.encoding)

    def _within_limit(self, limit: int | None) -> Sequence[int]:
        """Return the rows that `data.limit` keeps. Where the form groups them, as by query, it counts groups."""
        if not (limit and self._wanted.task.table_form and self._form.group_of(json.loads(self._rows[0][1] or "null"))):
            return limited(len(self._rows), limit)
        groups = [self._form.group_of(json.loads(label or "null")) for _, label in self._rows]
        distinct = list(dict.fromkeys(groups))
        chosen = {distinct[index] for index in limited(len(distinct), limit)}
        return [index for index, group in enumerate(groups) if group in chosen]

    def _kept_rows(self) -> Iterator[Row]:
        """Return an iterator over the rows that `data.limit` keeps."""
        if len(self._kept) == len(self._rows):
            return iter(self._rows)
        return (self._rows[index] for index in self._kept)

    def _located(self, sample: Any) -> Any:
        """Return a file's name as a path from the table's folder, and any other sample as it is."""
        return self.path.parent / sample.replace("\\", "/") if isinstance(sample, str) else sample

    @cached_property
    def _file_digests(self) -> list[str]:
        """A hash of each file that the kept rows name."""
        files = [self._located(sample) for sample, _ in self._kept_rows() if isinstance(sample, str)]
        return content_digests(files, self._cache)

    @cached_property
    def _combined_file_digest(self) -> str | None:
        """One hash of all the files that the kept rows name, or None for a table of texts."""
        return None if self._is_text else digest(self._file_digests)

    def _read_into(self, entry: Path) -> None:
        """Read the whole file, and write its rows and their summary into the cache entry."""
        task = self._wanted.task
        with self._form.explaining(task, lambda: self.name):
            file = self._open()
            if not file.first_rows:
                raise UserError(
                    f"{self.name} has no samples. Give it a row for each, below a line that names its columns."
                )
            try:
                columns = self._form.columns(file, self._wanted, self.name)
            except UserError as error:
                raise UserError(f"{error} {self._form.advice(task)}" if task.table_form else str(error)) from None
        distinct_labels: set[str] = set()

        def noting_labels(rows: Iterator[Row]) -> Iterator[Row]:
            for sample, label in rows:
                if label is not None and not task.table_form and len(distinct_labels) < MOST_DISTINCT_LABELS:
                    distinct_labels.add(label)
                yield sample, label

        write_rows(entry / "rows", noting_labels(self._samples_and_labels(file, columns)))
        if not RowStore(entry / "rows"):
            raise UserError(f"{self.name} has rows, but no samples in them. {self._form.advice(task)}")
        notes = list(columns.notes)
        if file.encoding and not is_unicode(file.encoding) and not self._data.encoding:
            notes.append(f"{self.name} is not Unicode, and was read as {file.encoding}; data.encoding sets another.")
        class_names = file.class_names.get(columns.label or "", [])
        (entry / "summary.json").write_bytes(msgspec.json.encode(_Summary(notes, sorted(distinct_labels), class_names)))

    def _samples_and_labels(self, file: TableFile, columns: Columns) -> Iterator[Row]:
        """Yield the sample and the label of each row, taken from the chosen columns."""
        task = self._wanted.task
        number = 0

        def counted() -> Iterator[Any]:
            nonlocal number
            for row in file.rows:
                number += 1
                yield row

        with self._form.explaining(task, lambda: f"Row {number} of {self.name}"):
            for values, target in self._form.entries(counted(), columns):
                as_text = label_as_json if task.table_form else label_text
                yield self._sample_of(values, number), as_text(target, self._data.unlabelled)

    def _sample_of(self, values: list[Any], number: int) -> Any:
        """Return a row's texts, or the name or the content of its file."""
        if isinstance(values[0], dict) and self._form.takes_conversations:
            return values
        if isinstance(values[0], dict) and not self._is_text:  # The datasets library stores a file this way.
            values = [values[0].get("bytes") or values[0].get("path")]
        if any(isinstance(value, list | dict) for value in values):
            raise UserError(f"Row {number} of {self.name} has a list or an object for its sample. Give it one value.")
        texts = [_blank_if_missing(value) for value in values]
        if self._is_text:
            return [str(text).replace("\r\n", "\n") for text in texts]
        return texts[0] if isinstance(texts[0], bytes) else str(texts[0]).strip()


def _blank_if_missing(value: Any) -> Any:
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_missing else value
