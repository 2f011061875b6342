"""The user's own dataset of texts for a task with a table form, whose items are read as the rows of a table."""

from collections.abc import Iterator, Mapping
from typing import Any

from pipeline.core.cache import digest
from pipeline.core.project import Project
from pipeline.core.settings.sections import DataSettings
from pipeline.data.own_items import Items, is_raw, plain_value
from pipeline.data.table_files import Row, TableFile, with_rows
from pipeline.data.tables import Table
from pipeline.workload import Workload


class OwnTable(Table):
    """Items that are dicts with the columns of a table, or tuples of those columns' values."""

    def __init__(self, items: Items, workload: Workload, data: DataSettings, project: Project) -> None:
        self._items = items
        super().__init__(items.name, project.path("."), workload, data, project)

    def _digest(self) -> str:
        return digest(
            [digest(row) for row in self._own_rows()], self._items.class_names(self._wanted.task.label_columns)
        )

    def _open(self) -> TableFile:
        label_columns = self._wanted.task.label_columns
        return with_rows(
            self._own_rows(), class_names=dict.fromkeys(label_columns, self._items.class_names(label_columns))
        )

    def _own_rows(self) -> Iterator[Row]:
        columns = self._form.own_columns
        for index in range(len(self._items)):
            item = self._items[index]
            if isinstance(item, Mapping):
                yield plain_value(item)
                continue
            values = list(item) if isinstance(item, tuple) or (len(columns) > 2 and isinstance(item, list)) else [item]
            if len(columns) > 2 and isinstance(values[0], tuple | list):  # The sample is a pair, beside its label.
                values = [*values[0], *values[1:]]
            yield dict(zip(columns, plain_value(values), strict=False))


def holds_texts(item: Any) -> bool:
    """Return whether a dataset's item has texts, and not the tokens that a model takes."""
    if isinstance(item, Mapping):
        return "input_ids" not in item
    return is_raw(item) or (isinstance(item, tuple | list) and bool(item) and is_raw(item[0]))
