"""torch.compile, with static shapes and frozen weights."""

import os
import shutil
from functools import partial

import torch

from pipeline.errors import Unsupported
from pipeline.runtimes import eager
from pipeline.runtimes.conversion import converting
from pipeline.settings import Settings
from pipeline.workload import Engine, Workload, bind_module


def describe() -> str:
    if not (path := shutil.which(os.environ.get("CXX", "g++")) or shutil.which("clang++") or shutil.which("cl")):
        raise Unsupported("runtime=compile needs a C++ compiler. Install g++, or set CXX.")
    return f"with {path}"


def check(settings: Settings, device: torch.device) -> None:
    eager.check(settings, device)
    if device.type == "cpu":
        describe()


def prepare(workload: Workload, settings: Settings) -> Workload:
    from torch._dynamo.utils import counters
    from torch._inductor import async_compile, config

    workload = eager.prepare(workload, settings)
    graphs_before = counters["stats"]["unique_graphs"]
    with converting("compiling"), workload.active():
        # Dynamo reads this switch too, so giving it as an option of torch.compile is not enough.
        with config.patch(freezing=True):
            compiled = torch.compile(workload.model, dynamic=False)
            bind_module(compiled, workload.inputs)()
        with torch.compiler.set_stance("fail_on_recompile"):  # else it would end up eager, without a word
            bind_module(compiled, workload.inputs)()
    async_compile.shutdown_compile_workers()  # they would take the CPU from the rounds
    if not (graphs := counters["stats"]["unique_graphs"] - graphs_before):
        raise Unsupported("torch.compile compiled none of this model. Check that TORCH_COMPILE_DISABLE is not set.")
    notes = [f"torch.compile split the model into {graphs} graphs, with Python between them."] if graphs > 1 else []
    engine = Engine(bind=partial(bind_module, compiled), identity="compile")
    return workload.replace(engine=engine).noting(*notes, figures={"runtime.graphs": graphs})
