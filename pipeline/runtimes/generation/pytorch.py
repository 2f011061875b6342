"""transformers' `generate`, as it is or with its steps compiled."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from pipeline.core.cache import Cache
from pipeline.core.errors import Unsupported
from pipeline.core.settings.groups import INTEGER_PRECISIONS
from pipeline.data.calibration import Calibration
from pipeline.runtimes.conversion import converting, with_first_call
from pipeline.runtimes.generation.engine import (
    GeneratingRuntime,
    SavedDecoder,
    library_model,
    model_to_save,
    with_cache_scaled,
)
from pipeline.runtimes.pytorch.compile import ROUNDS_CHECKED, Compile
from pipeline.runtimes.pytorch.eager import Eager
from pipeline.runtimes.runtime import Target
from pipeline.workload import Workload
from pipeline.workload.generation import bind_answer
from pipeline.workload.runner import BATCH, LENGTH, Runner, Session

_AUTO_CLASSES = {
    "causal": "AutoModelForCausalLM",
    "text_to_text": "AutoModelForSeq2SeqLM",
    "speech": "AutoModelForSpeechSeq2Seq",
}
# The second step compiles, and the third shows whether each later one would too.
STEPS_TO_COMPILE = 4


class Transformers(GeneratingRuntime):
    """The reference: `generate` with its cache."""

    def check(self, target: Target) -> None:
        super().check(target)
        if target.precision in INTEGER_PRECISIONS:
            raise Unsupported(f"runtime={target.runtime} has no {target.precision}. Use runtime=onnxruntime.")
        Eager().check(target)

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        converted = Eager().prepare(workload, target)
        return with_cache_scaled(
            converted, library_model(converted).dtype.itemsize / library_model(workload).dtype.itemsize
        )


class CompiledTransformers(Transformers):
    """`generate` with a static cache and compiled steps."""

    def check(self, target: Target) -> None:
        super().check(target)
        Compile().check(target)

    def build(self, workload: Workload, target: Target, calibration: Calibration, cache: Cache) -> Workload:
        from torch._dynamo.utils import counters
        from torch._inductor import async_compile

        workload = super().build(workload, target, calibration, cache)
        compiled = workload.replace(engine=_CompiledSteps(workload, target.compile_mode))
        graphs_before = counters["stats"]["unique_graphs"]
        with converting("compiling"):
            compiled = with_first_call(compiled)
            brief = compiled.replace(new_tokens=min(STEPS_TO_COMPILE, workload.new_tokens))
            with brief.active():
                rounds = range(ROUNDS_CHECKED if brief.real_batches else 1)
                calls = [brief.bind(brief.inputs_of_round(round_)) for round_ in rounds]
                for call in calls:
                    call()
                with torch.compiler.set_stance("fail_on_recompile"):
                    for call in calls[:2]:
                        call()
        async_compile.shutdown_compile_workers()  # They would take the CPU from the timed rounds.
        graphs = counters["stats"]["unique_graphs"] - graphs_before
        if not graphs:
            raise Unsupported("torch.compile compiled none of this model. Only the steps after the first token are.")
        return compiled.noting(figures={"runtime.graphs": graphs})


class _CompiledSteps(Runner):
    """The workload's own model, behind a decoder that compiles."""

    launches_from_python = True
    free_axes = frozenset({BATCH, LENGTH})

    def __init__(self, eager: Workload, mode: str) -> None:
        from pipeline.core.raw.generation.pytorch import CompiledDecoder

        rules = eager.decoder.rules
        given = eager.figures["longest_prompt"] if rules.kind == "causal" else len(rules.start_tokens)
        self.options = {"mode": None if mode == "default" else mode, "cache_tokens": int(given) + eager.new_tokens}
        self.decoder = CompiledDecoder(library_model(eager), rules, **self.options)  # type: ignore[arg-type]
        self.module = eager.model
        self.identity = f"compile {mode}"
        self._new_tokens = eager.new_tokens

    def session(self) -> Session:
        return partial(bind_answer, self.decoder, self._new_tokens)


def save_for_pytorch(workload: Workload, target: Target, folder: Path) -> SavedDecoder:
    """Write the model of a workload that PyTorch runs into a new folder."""
    from pipeline.core.raw.generation.pytorch import PyTorchDecoder

    model = library_model(workload)
    model_to_save(workload).save_pretrained(folder)
    assert workload.source.processor
    options = {
        "device": str(target.device),
        "threads": target.threads,
        "auto_class": _AUTO_CLASSES[workload.decoder.rules.kind],
        "dtype": str(model.dtype).removeprefix("torch."),
        "tf32": workload.flags.tf32,
        "remote_code": workload.source.processor.remote_code,
    }
    saved = SavedDecoder("transformers", PyTorchDecoder, ("torch", "transformers"), options)
    if isinstance(workload.engine, _CompiledSteps):
        return replace(saved, options=options | {"compiled": workload.engine.options})
    return saved
