"""A first look at the user's table, before there is a model to read it for."""

from contextlib import suppress

from pipeline.core.errors import UserError
from pipeline.core.project import Project
from pipeline.core.settings.sections import DataSettings
from pipeline.data.columns import Wanted
from pipeline.data.delimited import plain_name
from pipeline.data.kinds import table_in
from pipeline.data.modalities import TEXTS
from pipeline.data.table_files import open_table
from pipeline.workload.model_info import USUAL_LABEL_COLUMNS, DataGlimpse, TaskTraits


def glimpse_of(data: DataSettings, project: Project) -> DataGlimpse:
    """Return the columns and first labels of `data.eval`, or else of `data.calibration`, if that is a table."""
    text = data.eval or data.calibration
    if not text:
        return DataGlimpse()
    path = project.path(text)
    # Whatever is wrong with the file will be said when it is read in full.
    with suppress(UserError, OSError):
        if table := table_in(path):
            wanted = Wanted(TEXTS, TaskTraits(), True, data.text_column, data.label_column)
            file = open_table(table, wanted.header_names, data.encoding)
            columns = {plain_name(name): name for name in file.columns}
            usual = map(plain_name, [data.label_column] if data.label_column else USUAL_LABEL_COLUMNS)
            label = next((columns[name] for name in usual if name in columns), None)
            labels = [row.get(label) for row in file.first_rows] if label else []
            return DataGlimpse(frozenset(columns), tuple(labels))
        if path.is_dir():
            return DataGlimpse(labels=tuple(folder.name for folder in path.iterdir() if folder.is_dir()))
    return DataGlimpse()
