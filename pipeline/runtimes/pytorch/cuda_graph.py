"""The eager model as a CUDA graph: the same as `runtime=eager cuda_graph=true`."""

from pipeline.core.cache import Cache
from pipeline.data.calibration import Calibration
from pipeline.runtimes.pytorch.eager import Eager
from pipeline.runtimes.pytorch.graph_engine import captured
from pipeline.runtimes.runtime import Target, describe_cuda, need_cuda
from pipeline.workload import Workload


class CudaGraph(Eager):
    """The runtime that replays a CUDA graph. The model's kernels and shapes must not depend on its data."""

    def describe(self) -> str:
        return describe_cuda()

    def check(self, target: Target) -> None:
        need_cuda(target)
        super().check(target)

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        return captured(self.prepare(workload, target), target)
