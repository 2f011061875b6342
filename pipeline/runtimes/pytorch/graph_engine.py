"""Capture a call's kernels once and replay them, so that the GPU no longer waits for Python."""

from typing import Any

import torch

from pipeline.measure.memory import held_bytes
from pipeline.runtimes.buffers import through_buffers
from pipeline.runtimes.conversion import converting, with_first_call
from pipeline.runtimes.pytorch.torch_engine import TorchEngine, module_of
from pipeline.runtimes.runtime import Target, need_one_length
from pipeline.workload import Workload
from pipeline.workload.runner import Session
from pipeline.workload.tensors import map_tensors, tensors_in

# Libraries choose their kernels and make their workspaces in these calls, which a capture would forbid.
CALLS_BEFORE_CAPTURE = 3


def captured(workload: Workload, target: Target) -> Workload:
    """Return a PyTorch workload captured as a CUDA graph. Its kernels and shapes must not depend on its data."""
    need_one_length(workload, target)
    with converting("capturing a CUDA graph"):
        replayed = with_first_call(workload.replace(engine=GraphEngine(workload, target.streams)))
    return replayed.noting(facts={"runtime.cuda_graph": "true"})


class GraphEngine(TorchEngine):
    """An engine that replays CUDA graphs. A graph is tied to its buffers, so each session captures its own."""

    launches_from_python = False
    free_axes = frozenset()

    def __init__(self, source: Workload, streams: int) -> None:
        identity = f"cuda_graph of {source.engine.identity}" if source.engine else "cuda_graph"
        super().__init__(module_of(source), identity, loader="cuda_graph")
        self._source = source
        self._peak_bytes = held_bytes(source.model, source.inputs) + streams * self._capture()[1]

    def session(self) -> Session:
        return self._capture()[0]

    def peak_bytes(self) -> int:
        return self._peak_bytes

    def _capture(self) -> tuple[Session, int]:
        """Capture a new graph, and return a session that replays it and the bytes that the capture allocated."""
        workload = self._source
        device = workload.device
        buffers = map_tensors(torch.clone, workload.inputs)
        with workload.active():
            call = workload.bind(buffers)
            graph = torch.cuda.CUDAGraph()
            # The capture gets its own stream, since the default one stays on the device that first used it.
            stream = torch.cuda.Stream(device)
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
        allocated = torch.cuda.max_memory_allocated(device) - before

        def replay() -> Any:
            graph.replay()
            return outputs

        return through_buffers(tensors_in(buffers), replay), allocated
