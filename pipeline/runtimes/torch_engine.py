"""An engine that PyTorch itself runs, and the export of such a model."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pipeline.engine import Engine, Loader, Session
from pipeline.errors import UserError, one_line
from pipeline.runtimes.flat_model import FlatModel
from pipeline.runtimes.runtime import LOADERS
from pipeline.tensors import bind_module, tensors_in
from pipeline.workload import Workload


class TorchEngine(Engine):
    """Calls `run`, or else the module. It reads inputs where they lie, so its sessions have no buffers to share."""

    module: torch.nn.Module
    launches_from_python = True

    def __init__(
        self, module: torch.nn.Module, identity: str, loader: str = "torch", run: Callable[..., Any] | None = None
    ) -> None:
        self.module, self.identity, self._loader, self._run = module, identity, loader, module if run is None else run

    def session(self) -> Session:
        return partial(bind_module, self._run)

    def export(self, workload: Workload, folder: Path) -> Loader:
        torch.save(workload.model.state_dict(), folder / "weights.pt")
        model = FlatModel(self.module, workload.inputs)
        try:
            with workload.active():
                torch.export.save(torch.export.export(model, tuple(tensors_in(workload.inputs))), folder / "model.pt2")
        except OSError:
            raise
        except Exception as error:
            raise UserError(
                f"torch.export cannot follow this model ({one_line(error)}). Export another runtime's run."
            ) from error
        return Loader("torch", LOADERS / f"{self._loader}.py.jinja", ("torch",))
