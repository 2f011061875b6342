"""One file an engine, named as `runtime=` names it."""

from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

if TYPE_CHECKING:
    import torch

    from pipeline.settings import Settings
    from pipeline.workload import Workload


class EngineModule(Protocol):
    def describe(self) -> str:
        """What this machine has of the engine, for `doctor`. Raises if it is not usable."""

    def check(self, settings: "Settings", device: "torch.device") -> None:
        """Raise Unsupported for a combination that cannot work, whatever the model."""

    def prepare(self, workload: "Workload", settings: "Settings") -> "Workload":
        """The converted workload, noting the facts that were read back from the engine."""


def engine_named(name: str) -> EngineModule:
    return cast(EngineModule, import_module(f"{__name__}.{name}"))
