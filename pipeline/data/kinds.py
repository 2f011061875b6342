"""Which kind of dataset `data.eval` or `data.calibration` names."""

from pathlib import Path

from pipeline.core.errors import UserError
from pipeline.core.project import Project
from pipeline.core.settings.sections import DataSettings, names_code
from pipeline.data.class_folders import ClassFolders
from pipeline.data.dataset import Dataset
from pipeline.data.own_dataset import OwnDataset
from pipeline.data.own_items import Items
from pipeline.data.own_table import OwnTable, holds_texts
from pipeline.data.table_files import SUFFIXES, TEXT, format_of
from pipeline.data.tables import Table
from pipeline.workload import Workload


def is_own_dataset(text: str, project: Project) -> bool:
    """Return whether a data setting names the user's code, and not a file."""
    return names_code(text) and not project.path(text).exists()


def open_dataset(key: str, text: str, workload: Workload, data: DataSettings, project: Project) -> Dataset:
    """Return the dataset that `key=text` names, with samples in the form that the workload takes."""
    name = f"{key}={text}"
    path = project.path(text)
    form = workload.source.task.table_form
    try:
        # For a model without a processor, a folder is read by its class folders, whatever else lies in it.
        table = table_in(path) if path.is_file() or workload.source.processor or form else None
        if form and not table:
            table = form.file_in(path)
        if table:
            return Table(name, table, workload, data, project)
        if form and form.own_columns and workload.source.processor and is_own_dataset(text, project):
            items = Items(name, text, None, project)
            if holds_texts(items[0]):
                return OwnTable(items, workload, data, project)
        if key == "data.eval" and (data.text_column or data.label_column):
            raise UserError(f"{name} is no table, so it has no columns. Drop data.text_column and data.label_column.")
        if path.is_dir():
            return ClassFolders(name, path, workload, data, project)
    except OSError as error:
        raise UserError(f"{name} cannot be read: {error.strerror}. Check {error.filename or path}.") from None
    if is_own_dataset(text, project):
        return OwnDataset(name, text, workload, data, project)
    raise UserError(
        f"{name} is not a folder of images or audio, a table (.csv, .tsv, .jsonl, .json, .parquet, .xlsx), "
        f"a .txt file, or file.py:callable. Check {path}."
    )


def table_in(path: Path) -> Path | None:
    """Return the path if it is a table, or the table that lists a folder's files as in Hugging Face's, or None."""
    if not path.is_dir():
        return path if path.is_file() and format_of(path) in SUFFIXES else None
    tables = (file for file in sorted(path.iterdir()) if file.name.lower().startswith("metadata."))
    return next((file for file in tables if format_of(file) in set(SUFFIXES) - {*TEXT, ".json"}), None)
