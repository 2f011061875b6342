"""Capture a call's kernels once and replay them, so that the GPU no longer waits for Python."""

from typing import Any

import torch

from pipeline.cache import Cache
from pipeline.data.calibration import Calibration
from pipeline.diagnostics.memory import held_bytes
from pipeline.engine import Session
from pipeline.runtimes.buffers import through_buffers
from pipeline.runtimes.conversion import converting
from pipeline.runtimes.eager import Eager
from pipeline.runtimes.runtime import Target, describe_cuda, need_cuda, need_one_length
from pipeline.runtimes.torch_engine import TorchEngine
from pipeline.tensors import map_tensors, tensors_in
from pipeline.workload import Workload

# Libraries choose their kernels and make their workspaces in these, which a capture would forbid.
CALLS_BEFORE_CAPTURE = 3


class CudaGraph(Eager):
    """For a model whose kernels and shapes do not depend on its data."""

    def describe(self) -> str:
        return describe_cuda()

    def check(self, target: Target) -> None:
        need_cuda(target)
        super().check(target)

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        need_one_length(workload, target)
        workload = super().build(workload, target, calibration, cache)
        with converting("capturing a CUDA graph"):
            return workload.replace(engine=GraphEngine(workload))


class GraphEngine(TorchEngine):
    """A graph is tied to the buffers that it was captured with, so each session captures one of its own."""

    launches_from_python = False
    free_axes = frozenset()

    def __init__(self, eager: Workload) -> None:
        super().__init__(eager.model, "cuda_graph", loader="cuda_graph")
        self._eager = eager
        self._peak_bytes = self._capture()[1]

    def session(self) -> Session:
        return self._capture()[0]

    def peak_bytes(self) -> int:
        return self._peak_bytes

    def _capture(self) -> tuple[Session, int]:
        workload = self._eager
        device, buffers = workload.device, map_tensors(torch.clone, workload.inputs)
        with workload.active():
            # A stream of our own: the default one for captures stays on the device that first used it.
            call, graph, stream = workload.bind(buffers), torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
            torch.cuda.synchronize(device)
            with torch.cuda.stream(stream):
                for _ in range(CALLS_BEFORE_CAPTURE):
                    call()
            torch.cuda.synchronize(device)
            torch.cuda.reset_peak_memory_stats(device)
            before = torch.cuda.memory_allocated(device)
            with torch.cuda.graph(graph, stream=stream):
                outputs = call()
        # A replay allocates nothing: the graph keeps what the capture did.
        peak = held_bytes(workload.model, buffers) + torch.cuda.max_memory_allocated(device) - before

        def replay() -> Any:
            graph.replay()
            return outputs

        return through_buffers(tensors_in(buffers), replay), peak
