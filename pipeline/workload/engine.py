"""What a runtime builds: a converted model that can be called, measured and exported."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path

from pipeline.workload.runner import Runner
from pipeline.workload.workload import Workload


@dataclass(frozen=True)
class Loader:
    """How an export is loaded without this package."""

    kind: str  # the manifest's name for the format
    template: Path  # of load.py: Jinja that extends base.py.jinja, and sees `engine`, `workload` and `target`
    packages: tuple[str, ...]  # that load.py needs, beside NumPy
    free_axes: frozenset[str] = frozenset()  # BATCH and LENGTH, if what the template loads takes other sizes of them


class Engine(Runner):
    """A Runner that can write its model in a form that runs without this package."""

    @abstractmethod
    def export(self, workload: Workload, folder: Path) -> Loader:
        """Write into `folder` the files that the loader reads."""
