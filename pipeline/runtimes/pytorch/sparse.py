"""Weights in a sparse format, where torch has kernels for it: 2:4 on CUDA in half precision, else CSR."""

import copy
import shutil
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pipeline.core.cache import Cache
from pipeline.core.errors import Unsupported
from pipeline.data.calibration import Calibration
from pipeline.models.layers import prunable_weights
from pipeline.models.recurrent import with_flat_weights
from pipeline.pruning.methods.two_of_four import fits_kernels, has_pattern
from pipeline.runtimes.conversion import FIRST_CALL, converting, with_first_call
from pipeline.runtimes.precision import precision_of
from pipeline.runtimes.pytorch import csr_layers
from pipeline.runtimes.pytorch.csr_layers import CsrConv2d, CsrLinear
from pipeline.runtimes.pytorch.eager import Eager
from pipeline.runtimes.pytorch.torch_engine import TorchEngine
from pipeline.runtimes.runtime import Target
from pipeline.workload import Workload
from pipeline.workload.engine import Loader
from pipeline.workload.tensors import bind_module

# A layer with fewer zeros than this was not pruned, and stays dense.
LEAST_SPARSITY = 0.05


class Sparse(Eager):
    """The runtime that converts the layers that have zeros and a sparse kernel, and leaves the others dense."""

    options = ()

    def describe(self) -> str:
        return "CSR, and 2:4" if torch.cuda.is_available() else "CSR; 2:4 needs a CUDA device"

    def check(self, target: Target) -> None:
        device = target.device
        if device.type not in ("cpu", "cuda"):
            raise Unsupported(f"torch has no sparse kernels on {device}.")
        if device.type == "cpu" and target.precision in ("fp16", "bf16"):
            raise Unsupported(f"torch has no sparse kernels for {target.precision} on a CPU.")
        super().check(target)

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        workload = self.prepare(workload, target)
        model = nn.Sequential(with_flat_weights(copy.deepcopy(workload.model)))  # Even a lone layer needs a parent.
        as_2of4 = (
            target.prune_method == "2of4"
            and workload.device.type == "cuda"
            and precision_of(workload) in ("fp16", "bf16")
        )
        convert = _to_2of4 if as_2of4 else _to_csr
        with converting("converting to a sparse format"), workload.active(), warnings.catch_warnings(action="ignore"):
            converted_weights = 0
            for name, layer in _called_layers(model, workload):
                converted_weights += convert(model, name, layer)
            first_call = with_first_call(workload.replace(model=model[0])).figures[FIRST_CALL]
        if not converted_weights:
            needs = "linear layer with sizes in multiples of 16" if as_2of4 else "layer with zeros. Add prune=0.9"
            raise Unsupported(f"runtime=sparse found no {needs}.")
        share = converted_weights / sum(weight.numel() for weight in prunable_weights(workload.model).values())
        form = "2:4" if as_2of4 else "CSR"
        engine = SparseEngine(model[0], f"sparse {form}", loader="two_of_four" if as_2of4 else "csr")
        return workload.replace(engine=engine).noting(
            f"{share:.0%} of the weights are in layers converted to {form}.",
            figures={"runtime.sparse_share": share, FIRST_CALL: first_call},
            facts={"runtime.format": form},
        )


class SparseEngine(TorchEngine):
    """An engine for a model with sparse layers. An export in CSR takes the code of those layers along."""

    skips_zeros = True

    def export(self, workload: Workload, folder: Path) -> Loader:
        if self._loader == "csr":
            shutil.copy(csr_layers.__file__, folder)
        return super().export(workload, folder)


def _called_layers(model: nn.Sequential, workload: Workload) -> list[tuple[str, Any]]:
    """Return the layers that have a sparse kernel and that the model really calls, with their names.

    Attention blocks read some layers' weights without calling the layers, so those must stay dense.
    """
    layers = {layer: name for name, layer in model.named_modules() if _has_sparse_kernel(layer)}
    called = set()
    hooks = [layer.register_forward_pre_hook(lambda layer, _: called.add(layer)) for layer in layers]
    bind_module(model[0], workload.inputs)()
    for hook in hooks:
        hook.remove()
    return [(name, layer) for layer, name in layers.items() if layer in called]


def _has_sparse_kernel(layer: Any) -> bool:
    if type(layer).forward is nn.Conv2d.forward:
        return layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    return type(layer).forward is nn.Linear.forward


def _to_csr(model: nn.Module, name: str, layer: Any) -> int:
    """Replace the layer by one in CSR, and return its number of weights. Return 0 if it has too few zeros."""
    if torch.count_nonzero(layer.weight) > (1 - LEAST_SPARSITY) * layer.weight.numel():
        return 0
    model.set_submodule(name, CsrLinear(layer) if isinstance(layer, nn.Linear) else CsrConv2d(layer))
    return layer.weight.numel()


def _to_2of4(model: nn.Module, name: str, layer: Any) -> int:
    """Compress the layer's weight to 2:4, and return its number of weights. Return 0 if it does not qualify."""
    # torch does not check the pattern, and would drop weights that break it.
    if not (fits_kernels(layer.weight) and has_pattern(layer.weight)):
        return 0
    compressed = torch.sparse.to_sparse_semi_structured(layer.weight.detach().contiguous())
    layer.weight = nn.Parameter(compressed, requires_grad=False)
    # The kernel takes a view of its input, which must therefore be contiguous.
    layer.register_forward_pre_hook(lambda _, inputs: (inputs[0].contiguous(),))
    return layer.weight.numel()
