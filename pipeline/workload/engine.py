"""What a runtime builds: a converted model that can be called, measured and exported."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path

from pipeline.workload.runner import Runner
from pipeline.workload.workload import Workload


@dataclass(frozen=True)
class Loader:
    """A description of how an export is loaded without this package."""

    # The manifest names the format by this.
    kind: str
    # The Jinja template of load.py. It extends base.py.jinja, and sees `engine`, `workload` and `target`.
    template: Path
    # The packages that load.py needs, besides NumPy.
    packages: tuple[str, ...]
    # Those of BATCH and LENGTH along which the model that load.py loads takes other sizes.
    free_axes: frozenset[str] = frozenset()


class Engine(Runner):
    """A Runner that can write its model in a form that runs without this package."""

    @abstractmethod
    def export(self, workload: Workload, folder: Path) -> Loader:
        """Write into `folder` the files that the loader reads, and return that loader."""
