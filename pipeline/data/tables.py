"""A table of texts, or of the names or contents of image and audio files, with or without labels."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pipeline.core.cache import digest, file_digest
from pipeline.core.errors import UserError
from pipeline.core.project import Project
from pipeline.core.settings.sections import DataSettings
from pipeline.data.columns import USUAL_NAMES, Columns, Wanted, choose_columns
from pipeline.data.dataset import Labels
from pipeline.data.folders import content_digests
from pipeline.data.labels import label_text, map_labels
from pipeline.data.raw_dataset import RawDataset, limited
from pipeline.data.row_store import Row, RowStore, write_rows
from pipeline.data.table_files import read_rows
from pipeline.workload import Workload

# The columns are gathered from this many rows, since a row of JSON Lines need not have every column.
HEADER_ROWS = 100


class Table(RawDataset):
    """A table that is read once, into the cache. The files that it names are relative to its own folder."""

    def __init__(self, name: str, path: Path, workload: Workload, data: DataSettings, project: Project) -> None:
        info = workload.source
        if not (info.processor or info.preprocessing or data.transform):
            raise UserError(
                f"{name} is a table, and nothing says how its rows become this model's inputs. Use model=hf/NAME, "
                "or give a torch dataset as file.py:callable; for a table of images, set data.transform."
            )
        super().__init__(name, workload, data, project)
        self._folder = path.parent
        self._is_text = not self._encoder.modality.is_in_files
        rows = read_rows(path, USUAL_NAMES)
        first_rows = list(islice(rows, HEADER_ROWS))
        if not first_rows:
            raise UserError(f"{name} has no samples. Give it a row for each, below a line that names its columns.")
        with_labels = name.startswith("data.eval") and bool(info.task.label_columns)
        is_plain_text = path.suffix.lower() == ".txt" and list(first_rows[0]) == ["text"]
        wanted = Wanted(
            self._encoder.modality,
            info.task,
            with_labels,
            None if is_plain_text else data.text_column,
            data.label_column,
        )
        header = list(dict.fromkeys(chain.from_iterable(first_rows)))
        if is_plain_text and not self._is_text:
            self._columns = Columns(("text",), None)
        else:
            self._columns = choose_columns(header, wanted, name)
        self.notes = [*self.notes, *self._columns.notes]
        self._content = (file_digest(path), self._columns.samples, self._columns.label, self._is_text, data.limit)
        entry = self._cache.entry(
            "tables",
            self._content,
            lambda folder: write_rows(folder / "rows", self._samples_and_labels(chain(first_rows, rows))),
        )
        self._rows = RowStore(entry / "rows")
        self._kept = limited(len(self._rows), data.limit)

    @property
    def key(self) -> tuple[object, ...]:
        return self._content, self._combined_file_digest, self._encoder.key

    def __len__(self) -> int:
        return len(self._kept)

    def sample(self, index: int) -> Any:
        return self._encoder.decode(self._located(self._rows[self._kept[index]][0]))

    def labels(self, outputs: int, known_classes: Sequence[str]) -> Labels | None:
        return map_labels(lambda: (label for _, label in self._kept_rows()), outputs, known_classes, self._class_list)

    def class_count(self) -> int | None:
        return len({label for _, label in self._kept_rows()} - {None}) or None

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

    def _kept_rows(self) -> Iterator[Row]:
        """Return an iterator over the rows that `data.limit` keeps."""
        if len(self._kept) == len(self._rows):
            return iter(self._rows)
        return (self._rows[index] for index in self._kept)

    def _located(self, sample: Any) -> Any:
        """Return a file's name as a path from the table's folder, and any other sample as it is."""
        return self._folder / sample.replace("\\", "/") if isinstance(sample, str) else sample

    @cached_property
    def _file_digests(self) -> list[str]:
        """A hash of each file that the kept rows name."""
        files = [self._located(sample) for sample, _ in self._kept_rows() if isinstance(sample, str)]
        return content_digests(files, self._cache)

    @cached_property
    def _combined_file_digest(self) -> str | None:
        """One hash of all the files that the kept rows name, or None for a table of texts."""
        return None if self._is_text else digest(self._file_digests)

    def _samples_and_labels(self, rows: Iterator[dict[str, Any]]) -> Iterator[Row]:
        """Yield the sample and the label of each row, taken from the chosen columns."""
        for number, row in enumerate(rows, start=1):
            values = [row.get(column) for column in self._columns.samples]
            if isinstance(values[0], dict) and not self._is_text:  # The datasets library stores a file this way.
                values = [values[0].get("bytes") or values[0].get("path")]
            if any(isinstance(value, list | dict) for value in values):
                raise UserError(
                    f"Row {number} of {self.name} has a list or an object for its sample. Give it one value."
                )
            texts = [_blank_if_missing(value) for value in values]
            label = label_text(row.get(self._columns.label or ""))
            if self._is_text:
                yield [str(text).replace("\r\n", "\n").strip() for text in texts], label
            else:
                file = texts[0] if isinstance(texts[0], bytes) else str(texts[0]).strip()
                yield file, label


def _blank_if_missing(value: Any) -> Any:
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_missing else value
