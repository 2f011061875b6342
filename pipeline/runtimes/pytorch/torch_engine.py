"""An engine that PyTorch itself runs, and the export of such a model."""

from functools import partial
from pathlib import Path

import torch

from pipeline.core.errors import UserError, one_line
from pipeline.runtimes.flat_model import FlatModel
from pipeline.runtimes.free_axes import choices_of, example_for
from pipeline.runtimes.runtime import LOADERS
from pipeline.workload import Workload
from pipeline.workload.engine import Engine, Loader
from pipeline.workload.flags import readable_switches
from pipeline.workload.runner import BATCH, LENGTH, Session
from pipeline.workload.tensors import bind_module, tensors_in


class TorchEngine(Engine):
    """An engine that calls a module. It reads inputs where they lie, so its sessions need no buffers."""

    module: torch.nn.Module
    launches_from_python = True
    free_axes = frozenset({BATCH, LENGTH})

    def __init__(self, module: torch.nn.Module, identity: str, loader: str = "torch") -> None:
        self.module = module
        self.identity = identity
        self._loader = loader

    def session(self) -> Session:
        return partial(bind_module, self.module)

    def export(self, workload: Workload, folder: Path) -> Loader:
        weights = workload.model.state_dict()
        weights.update({name: value.cpu() for name, value in weights.items() if isinstance(value, torch.Tensor)})
        torch.save(weights, folder / "weights.pt")
        template = LOADERS / f"{self._loader}.py.jinja"
        if workload.source.task.finds_boxes and _is_of_torchvision(self.module):
            # No tracer can follow how many boxes such a detector keeps, and torchvision has all of its code.
            torch.save(self.module, folder / "model.pt")
            return Loader("torch", template, ("torch", "torchvision"), workload.free_axes)
        for free in choices_of(workload):
            try:
                with readable_switches(), workload.active():
                    torch.export.save(self._trace_program(workload, free), folder / "model.pt2")
                break
            except OSError:
                raise
            except Exception as error:
                if not free:
                    raise UserError(
                        f"torch.export cannot follow this model ({one_line(error)}). Export another runtime's run."
                    ) from error
        return Loader("torch", template, ("torch",), free)

    def _trace_program(self, workload: Workload, free: frozenset[str]) -> torch.export.ExportedProgram:
        """Return the module as torch.export traces it with these axes free. Raises if it cannot be traced so."""
        model = FlatModel(self.module, workload.inputs)
        named = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) or None for axes in workload.named_axes(free))
        program = torch.export.export(model, example_for(workload, free), dynamic_shapes=(named,) if free else None)
        if free:  # It was traced at another shape, and may have taken a branch that the timed one does not.
            timed = tensors_in(workload.inputs)
            program_shapes = [output.shape for output in program.module()(*timed)]
            model_shapes = [output.shape for output in model(*timed)]
            if program_shapes != model_shapes:
                raise ValueError("The program's outputs have other shapes than the model's.")
        # A stack trace quotes the model's source, and names its files.
        for graph in (part.graph for part in program.graph_module.modules() if hasattr(part, "graph")):
            for node in graph.nodes:
                node.meta.pop("stack_trace", None)
        return program


def _is_of_torchvision(module: torch.nn.Module) -> bool:
    """Return whether the module is one of torchvision's, with no layer from anywhere but there and torch."""
    packages = [type(part).__module__.partition(".")[0] for part in module.modules()]
    return packages[0] == "torchvision" and set(packages) <= {"torch", "torchvision"}


def module_of(workload: Workload) -> torch.nn.Module:
    """Return the module that PyTorch calls for a workload: its model, or that model under autocast."""
    return workload.model if workload.module is None else workload.module
