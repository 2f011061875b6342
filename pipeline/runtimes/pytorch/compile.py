"""torch.compile, with frozen weights, for the timed shape."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from pipeline.core.cache import Cache
from pipeline.core.errors import Unsupported
from pipeline.data.calibration import Calibration
from pipeline.measure.clocks import clock_for
from pipeline.runtimes.conversion import FIRST_CALL, converting
from pipeline.runtimes.pytorch.eager import Eager
from pipeline.runtimes.pytorch.graph_engine import captured
from pipeline.runtimes.pytorch.torch_engine import TorchEngine, module_of
from pipeline.runtimes.runtime import Target, need_one_length
from pipeline.workload import Workload
from pipeline.workload.runner import LENGTH, Session
from pipeline.workload.tensors import Inputs, bind_module, tensors_in

# The lengths of this many rounds reach from the shortest sixteenth of the data to the longest.
ROUNDS_CHECKED = 9


class Compile(Eager):
    """The runtime that uses torch.compile, and checks that the model did compile and will not compile again."""

    def describe(self) -> str:
        path = shutil.which(os.environ.get("CXX", "g++")) or shutil.which("clang++") or shutil.which("cl")
        if not path:
            raise Unsupported("runtime=compile needs a C++ compiler. Install g++, or set CXX.")
        return f"with {path}"

    def check(self, target: Target) -> None:
        super().check(target)
        if target.device.type == "cpu":
            self.describe()
        if target.compile_mode == "reduce-overhead" and target.device.type != "cuda":
            raise Unsupported(
                f"compile_mode=reduce-overhead needs a CUDA device, and this job runs on {target.device}."
            )

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        from torch._dynamo.utils import counters
        from torch._inductor import async_compile

        # torch's own CUDA graphs belong to one thread, and it silently gives them up. Ours raise an error instead.
        if target.compile_mode in ("reduce-overhead", "max-autotune") and target.device.type == "cuda":
            target = replace(target, cuda_graph=True)
        if target.cuda_graph:
            need_one_length(workload, target)
        workload = self.prepare(workload, target)
        graphs_before = counters["stats"]["unique_graphs"]
        with converting("compiling"), workload.active():
            engine = CompiledEngine(workload, autotunes=target.compile_mode.startswith("max-autotune"))
            graphs = counters["stats"]["unique_graphs"] - graphs_before
            engine.check_it_stays_compiled()
        async_compile.shutdown_compile_workers()  # They would take the CPU from the timed rounds.
        if not graphs:
            raise Unsupported(
                "torch.compile compiled none of this model. It skips recurrent layers, and heeds TORCH_COMPILE_DISABLE."
            )
        notes = []
        if graphs > 1:
            notes.append(f"torch.compile split the model into {graphs} graphs, with Python between them.")
        compiled = workload.replace(engine=engine).noting(*notes, figures={"runtime.graphs": graphs})
        if target.cuda_graph:
            compiled = captured(compiled, target)
        return compiled.noting(figures={FIRST_CALL: engine.first_call_ms})


class CompiledEngine(TorchEngine):
    """A model that is compiled for the timed shape, and once more for any other if one comes.

    If the data's lengths vary, the timed shape leaves the length free.
    """

    def __init__(self, eager: Workload, autotunes: bool) -> None:
        mode = "max-autotune-no-cudagraphs" if autotunes else None
        identity = "compile"
        if mode:
            identity += f" {mode}"
        if eager.engine and eager.engine.identity:
            identity += f" {eager.engine.identity}"
        super().__init__(module_of(eager), identity, loader="compile")
        self._eager = eager
        inputs = eager.conformed(eager.inputs)
        varying = [LENGTH] if eager.lengths_vary else []
        for tensor, axes in zip(tensors_in(inputs), eager.named_axes(varying), strict=True):
            for axis in axes:
                torch._dynamo.maybe_mark_dynamic(tensor, axis)
        self._timed = torch.compile(self.module, dynamic=False, mode=mode)
        self._for_any_shape = torch.compile(self.module, dynamic=True, mode=mode)
        self.first_call_ms = clock_for(eager.device, own_streams=True).time_ms(
            _with_frozen_weights(bind_module(self._timed, inputs))
        )

    def check_it_stays_compiled(self) -> None:
        """Raise if the timed inputs make the model compile again, since it would silently end up eager."""
        rounds = range(ROUNDS_CHECKED if self._eager.lengths_vary else 1)
        calls = [bind_module(self._timed, self._eager.inputs_of_round(round_)) for round_ in rounds]
        for call in calls[1:]:  # Much longer or shorter inputs may need a graph of their own.
            _with_frozen_weights(call)()
        with torch.compiler.set_stance("fail_on_recompile"):
            for call in calls:
                call()

    def session(self) -> Session:
        def bind(inputs: Inputs) -> Callable[[], Any]:
            if self._eager.is_timed_shape(inputs):
                return bind_module(self._timed, inputs)
            return _with_frozen_weights(bind_module(self._for_any_shape, inputs))

        return bind


def _with_frozen_weights(call: Callable[[], Any]) -> Callable[[], Any]:
    """Return the call wrapped so that anything it compiles treats the weights as constants.

    Dynamo reads this switch too, so giving it as an option of torch.compile is not enough.
    """
    from torch._inductor import config

    return config.patch(freezing=True)(call)
