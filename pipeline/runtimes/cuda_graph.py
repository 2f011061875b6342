"""Capture a call's kernels once and replay them, so that the GPU no longer waits for Python."""

from typing import Any

import torch

from pipeline.diagnostics.memory import held_bytes
from pipeline.runtimes import eager
from pipeline.runtimes.conversion import converting, describe_cuda, need_cuda, through_buffers
from pipeline.settings import Settings
from pipeline.workload import Engine, Workload, map_tensors, tensors_in

# Libraries choose their kernels and make their workspaces in these, which a capture would forbid.
CALLS_BEFORE_CAPTURE = 3


def describe() -> str:
    return describe_cuda()


def check(settings: Settings, device: torch.device) -> None:
    need_cuda(settings, device)
    eager.check(settings, device)


def prepare(workload: Workload, settings: Settings) -> Workload:
    workload = eager.prepare(workload, settings)
    device, buffers = workload.device, map_tensors(torch.clone, workload.inputs)
    with converting("capturing a CUDA graph"), workload.active():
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

    engine = Engine(bind=through_buffers(tensors_in(buffers), replay), identity="cuda_graph", peak_bytes=lambda: peak)
    return workload.replace(engine=engine)
