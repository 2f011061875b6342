"""PyTorch as it is, in the precision and layout that were asked for. The other PyTorch runtimes start here."""

import copy
from functools import cache

import torch
from torch.nn import functional

from pipeline.core.cache import Cache
from pipeline.core.errors import Unsupported
from pipeline.data.calibration import Calibration
from pipeline.measure.clocks import HostClock
from pipeline.models.recurrent import with_flat_weights
from pipeline.runtimes.conversion import converting, with_first_call
from pipeline.runtimes.precision import DTYPES, check_hardware, in_precision, precision_of
from pipeline.runtimes.pytorch.autocast import with_autocast
from pipeline.runtimes.pytorch.graph_engine import captured
from pipeline.runtimes.runtime import Runtime, Target
from pipeline.workload import Workload
from pipeline.workload.tensors import CHANNELS_LAST, map_tensors

# Half precision that is this many times slower than fp32 is emulated, and a job in it could take hours.
EMULATED_SLOWDOWN = 5


class Eager(Runtime):
    """The runtime that calls the PyTorch model directly."""

    options: tuple[str, ...] = ("autocast", "cuda_graph")

    def describe(self) -> str:
        return f"torch {torch.__version__}"

    def check(self, target: Target) -> None:
        precision = target.precision
        device = target.device
        if precision == "int8":
            engines = "tensorrt" if device.type == "cuda" else "openvino or runtime=onnxruntime"
            raise Unsupported(f"runtime={target.runtime} has no int8. Use runtime={engines}.")
        check_hardware(precision, device)
        if precision in ("fp16", "bf16") and device.type == "cpu":
            slowdown = _slowdown(DTYPES[precision])
            if slowdown > EMULATED_SLOWDOWN:
                raise Unsupported(
                    f"This CPU emulates {precision}: a probe took {slowdown:.0f} times as long as in fp32."
                )

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        prepared = self.prepare(workload, target)
        return captured(prepared, target) if target.cuda_graph else prepared

    def prepare(self, workload: Workload, target: Target) -> Workload:
        """Return the workload in the target's precision and layout. If it changed, one call checks that it runs."""
        converted = workload if target.autocast else in_precision(workload, target.precision)
        if target.channels_last:
            converted = _channels_last(converted)
        facts = {
            "runtime.precision": precision_of(converted),
            "runtime.provider": converted.device.type,
            "runtime.threads": str(torch.get_num_threads()),
        }
        converted = converted.noting(facts=facts)
        if target.autocast:
            return with_autocast(converted, target.precision)
        if converted.does_same_work_as(workload):
            return converted
        with converting(f"running in {precision_of(converted)}"):
            return with_first_call(converted)


def _channels_last(workload: Workload) -> Workload:
    """Return a copy of the workload with channels-last weights and inputs. Raises Unsupported if none apply."""

    def laid_out(tensor: torch.Tensor) -> torch.Tensor:
        layout = CHANNELS_LAST.get(tensor.ndim)
        return tensor.clone(memory_format=layout) if layout else tensor

    if not any(parameter.ndim in (4, 5) for parameter in workload.model.parameters()):
        raise Unsupported("channels_last is a layout for 2-D and 3-D convolutions, and this model has none.")
    model = copy.deepcopy(workload.model)
    for parameter in model.parameters():
        parameter.data = laid_out(parameter.data)
    return workload.replace(model=with_flat_weights(model), inputs=map_tensors(laid_out, workload.inputs))


@cache
def _slowdown(dtype: torch.dtype) -> float:
    """Return how many times slower than in fp32 this CPU runs a small product and convolution in this type.

    They are small enough to be quick even when the type is emulated.
    """

    def time_ms(dtype: torch.dtype) -> float:
        matrix = torch.rand(256, 256).to(dtype)
        image = torch.rand(1, 64, 28, 28).to(dtype)
        filters = torch.rand(64, 64, 3, 3).to(dtype)
        return min(HostClock().time_ms(lambda: (matrix @ matrix, functional.conv2d(image, filters))) for _ in range(5))

    return time_ms(dtype) / time_ms(torch.float32)
