"""A first look at the user's data, before the model's task is known."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pipeline.core.errors import UserError
from pipeline.core.project import Project
from pipeline.core.settings.sections import DataSettings
from pipeline.data.columns import Wanted
from pipeline.data.delimited import plain_name
from pipeline.data.kinds import is_own_dataset, table_in
from pipeline.data.modalities import TEXTS
from pipeline.data.own_items import Items, plain_value
from pipeline.data.table_files import open_table
from pipeline.workload.model_info import NUMBER_COLUMNS, USUAL_LABEL_COLUMNS, DataGlimpse, TaskTraits

# This many items of the user's own dataset are looked at.
OWN_ITEMS = 32


def glimpse_of(data: DataSettings, project: Project) -> DataGlimpse:
    """Return the columns and first labels of `data.eval`, or else of `data.calibration`."""
    text = data.eval or data.calibration
    if not text:
        return DataGlimpse()
    path = project.path(text)
    # Whatever is wrong with the data will be said when they are read in full.
    with suppress(UserError, OSError):
        if table := table_in(path):
            wanted = Wanted(TEXTS, TaskTraits(), True, data.text_column, data.label_column)
            return _of_rows(open_table(table, wanted.header_names, data.encoding).first_rows, data)
        if path.is_dir():
            return DataGlimpse(labels=tuple(folder.name for folder in path.iterdir() if folder.is_dir()))
        if is_own_dataset(text, project):
            return _of_items(Items("data.eval" if data.eval else "data.calibration", text, OWN_ITEMS, project), data)
    return DataGlimpse()


def _of_items(items: Items, data: DataSettings) -> DataGlimpse:
    first = [items[index] for index in range(len(items))]
    if all(isinstance(item, Mapping) for item in first):
        return _of_rows(list(map(plain_value, first)), data)
    with_labels = [item for item in first if isinstance(item, tuple | list) and len(item) > 1]
    return DataGlimpse(labels=tuple(plain_value(item[-1]) for item in with_labels if not _ends_in_an_input(item)))


def _ends_in_an_input(item: Sequence[Any]) -> bool:
    """Return whether an item ends in the second of two texts, or in a value for each token, such as their mask."""
    first, last = plain_value(item[0]), plain_value(item[-1])
    are_tokens = isinstance(first, list) and all(isinstance(token, int) for token in first)
    is_alike = are_tokens and isinstance(last, list) and len(last) == len(first)
    return is_alike or (isinstance(first, str) and isinstance(last, str))


def _of_rows(rows: Sequence[Mapping[str, Any]], data: DataSettings) -> DataGlimpse:
    plain = [{plain_name(name): value for name, value in row.items()} for row in rows]
    columns = frozenset(name for row in plain for name in row)
    usual = map(plain_name, [data.label_column] if data.label_column else (*USUAL_LABEL_COLUMNS, *NUMBER_COLUMNS))
    label = next((name for name in usual if name in columns), None)
    return DataGlimpse(columns, tuple(row.get(label) for row in plain) if label else (), tuple(plain))
