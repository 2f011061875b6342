"""Mixed precision: convolutions and products in half precision, and the weights and all else in fp32."""

from typing import Any

import torch

from pipeline.core.errors import Unsupported
from pipeline.runtimes.conversion import converting, with_first_call
from pipeline.runtimes.precision import DTYPES, in_precision
from pipeline.runtimes.pytorch.torch_engine import TorchEngine
from pipeline.workload import Workload
from pipeline.workload.tensors import tensors_in


class Autocast(torch.nn.Module):
    """A model under autocast. Being a module, the autocast is compiled, captured and exported with the model."""

    def __init__(self, model: torch.nn.Module, device_type: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = model
        self._device_type = device_type
        self._dtype = dtype
        self.training = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        # A CUDA graph cannot hold cached casts, and the cache would be emptied after each call anyway.
        with torch.autocast(self._device_type, self._dtype, cache_enabled=False):
            return self.model(*args, **kwargs)


def with_autocast(workload: Workload, precision: str) -> Workload:
    """Return the workload under autocast. Raises Unsupported if no layer then computes in that precision."""
    workload = in_precision(workload, "fp32").replace(flags=workload.flags)
    module = Autocast(workload.model, workload.device.type, DTYPES[precision])
    mixed = workload.replace(engine=TorchEngine(module, f"autocast {precision}"))
    output_dtypes: set[torch.dtype] = set()
    with converting(f"running under autocast to {precision}"), mixed.active():
        mixed = with_first_call(mixed)
        with torch.nn.modules.module.register_module_forward_hook(
            lambda layer, inputs, outputs: output_dtypes.update(tensor.dtype for tensor in tensors_in(outputs))
        ):
            mixed.bind()()
    if DTYPES[precision] not in output_dtypes:
        raise Unsupported(f"autocast runs no layer of this model in {precision}. Drop it, to cast the whole model.")
    return mixed.noting(facts={"runtime.precision": precision, "runtime.autocast": "true"})
