"""torch.compile, with static shapes and frozen weights."""

import os
import shutil

import torch

from pipeline.cache import Cache
from pipeline.data.calibration import Calibration
from pipeline.errors import Unsupported
from pipeline.runtimes.conversion import converting
from pipeline.runtimes.eager import Eager
from pipeline.runtimes.runtime import Target
from pipeline.runtimes.torch_engine import TorchEngine
from pipeline.tensors import bind_module
from pipeline.workload import Workload


class Compile(Eager):
    """It is checked to have compiled, and not to compile again."""

    def describe(self) -> str:
        if not (path := shutil.which(os.environ.get("CXX", "g++")) or shutil.which("clang++") or shutil.which("cl")):
            raise Unsupported("runtime=compile needs a C++ compiler. Install g++, or set CXX.")
        return f"with {path}"

    def check(self, target: Target) -> None:
        super().check(target)
        if target.device.type == "cpu":
            self.describe()

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        from torch._dynamo.utils import counters
        from torch._inductor import async_compile, config

        workload = super().build(workload, target, calibration, cache)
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
            raise Unsupported(
                "torch.compile compiled none of this model. It skips recurrent layers, and heeds TORCH_COMPILE_DISABLE."
            )
        notes = [f"torch.compile split the model into {graphs} graphs, with Python between them."] if graphs > 1 else []
        engine = TorchEngine(workload.model, "compile", loader="compile", run=compiled)
        return workload.replace(engine=engine).noting(*notes, figures={"runtime.graphs": graphs})
