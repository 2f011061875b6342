"""Which kind of dataset `data.eval` or `data.calibration` names."""

from pipeline.data.dataset import Dataset
from pipeline.data.images import ImageFolder
from pipeline.errors import UserError
from pipeline.project import Project
from pipeline.settings.sections import DataSettings
from pipeline.workload import Workload

# Each has `described_as`, `holds(path)`, and the constructor that is called below. The first that fits is taken.
KINDS = (ImageFolder,)


def open_dataset(key: str, text: str, workload: Workload, data: DataSettings, project: Project) -> Dataset:
    """The dataset that `key=text` names, with samples in the form that the workload takes."""
    path = project.path(text)
    for kind in KINDS:
        if kind.holds(path):
            return kind(f"{key}={text}", path, workload, data, project)
    raise UserError(f"{key}={text} is not {' or '.join(kind.described_as for kind in KINDS)}. Check {path}.")
