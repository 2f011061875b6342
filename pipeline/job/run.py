"""One job: put the model through its stages, time their workloads together, examine the last."""

import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import torch

from pipeline import progress
from pipeline.job.chain import reference_of, run_stages
from pipeline.job.examination import examine
from pipeline.job.process import prepare_process
from pipeline.measure.accuracy import prepare_exam, take_exam
from pipeline.measure.own_evaluation import evaluate_own
from pipeline.measure.profiling import save_profile
from pipeline.measure.together import Rounds
from pipeline.measure.weights import count_layers, sparsity
from pipeline.models.fingerprint import workload_digest
from pipeline.result import Layer, Measurement, StageResult, Timing
from pipeline.runtimes import engine_named
from pipeline.settings import Settings
from pipeline.workload import Workload, tensors_in

# A job that optimises nothing has no speed-up to resolve, and longer would not steady its absolute
# times, which move with the machine's load. It gets this share of the time budget.
UNOPTIMISED_SHARE = 0.3


def run_job(settings: Settings, folder: Path, sweep: str = "") -> Measurement:
    settings, surroundings = prepare_process(settings)
    progress.send(surroundings)  # now, so that a job that dies still says where it ran
    engine_named(settings.runtime).check(settings, torch.device(settings.device))  # before pruning takes its time
    chain = dict(run_stages(settings))
    if not settings.inputs and isinstance(sample := chain["setup"].inputs, torch.Tensor):
        progress.send(replace(surroundings, settings=surroundings.settings | {"input_shape": list(sample.shape[1:])}))
    measurement = measure_chain(chain, settings, sweep)
    if settings.profile:
        save_profile(chain[settings.active_stages[-1]], folder)
    return measurement


def measure_chain(chain: dict[str, Workload], settings: Settings, sweep: str = "") -> Measurement:
    reference = reference_of(chain, settings)

    progress.report("timing")
    measure = settings.measure
    if chain[settings.active_stages[-1]].does_same_work_as(reference):
        measure = replace(measure, max_seconds=UNOPTIMISED_SHARE * measure.max_seconds)
    rounds = Rounds([reference, *chain.values()], measure)
    rounds.run(_headline([*chain.values()], reference))
    measurement = _summarise(rounds, chain, reference)

    progress.report("examining")
    measurement = examine(measurement, rounds, chain, settings)
    final = chain[settings.active_stages[-1]]
    if settings.data.evaluate:
        measurement = measurement.plus(evaluate_own(final, reference, settings, sweep))
    elif settings.data.eval:
        measurement = measurement.plus(take_exam(prepare_exam(chain["setup"], settings), final, reference, settings))
    return measurement.plus(
        Measurement(notes=[*_notes_on_zeros(measurement, settings), *_notes_on_sparse_kernels(measurement, settings)])
    )


def _headline(workloads: list[Workload], reference: Workload) -> tuple[Workload, Workload] | None:
    """The pair that the job is about: optimised against not, else the last step that changed anything."""
    for before, after in [(reference, workloads[-1]), *reversed(list(pairwise(workloads)))]:
        if before.device == after.device == workloads[-1].device and not after.does_same_work_as(before):
            return before, after
    return None


def _summarise(rounds: Rounds, chain: dict[str, Workload], reference: Workload) -> Measurement:
    timings: dict[str, Timing] = {}
    timing_names = {}
    for name, workload in [*chain.items(), ("reference", reference)]:
        if (contender := rounds.contender(workload)) not in timing_names:
            timing_names[contender] = name
            timings[name] = rounds.timing(workload)

    layers: dict[object, list[Layer]] = {}
    stages, before = [], None
    for name, workload in chain.items():
        if workload.model not in layers:
            layers[workload.model] = count_layers(workload.model)
        stage = StageResult(
            name=name,
            timing=timing_names[rounds.contender(workload)],
            sparsity=sparsity(layers[workload.model]),
            step_speedup=rounds.speedup(before, workload) if before else None,
        )
        stages.append(stage)
        before = workload

    final = workload
    shapes = [list(tensor.shape[1:]) for tensor in tensors_in(final.inputs)]
    read_back = {"input_shapes": " ".join(map(str, shapes)), "model_sha256": workload_digest(final)}
    return Measurement(
        timings=timings,
        stages=stages,
        speedup=rounds.speedup(reference, final),
        layers=layers[final.model],
        figures={name: float(value) for name, value in final.figures.items() if math.isfinite(value)},
        facts={name: str(value) for name, value in final.facts.items()} | read_back,
        notes=list(final.notes),
        curve=list(final.curve),
    )


def _notes_on_zeros(measurement: Measurement, settings: Settings) -> list[str]:
    step = next((stage.step_speedup for stage in measurement.stages if stage.name == "pruning"), None)
    if step is None or step.verdict == "unchanged" or settings.prune_method == "channels":
        return []
    if step.verdict == "faster":
        return [
            "Pruning measured faster, but dense kernels do the same work on zeros. Suspect denormal "
            "weights, a power-limited GPU or chance, and confirm with repeat=range(5)."
        ]
    if settings.runtime == "sparse":
        return []
    return ["Pruning showed no speed-up: dense kernels do the same work on zeros."]


def _notes_on_sparse_kernels(measurement: Measurement, settings: Settings) -> list[str]:
    step = next((stage.step_speedup for stage in measurement.stages if stage.name == "runtime"), None)
    if settings.runtime != "sparse" or step is None or step.verdict == "faster":
        return []
    found = "were slower than" if step.verdict == "slower" else "showed no speed-up over"
    return [f"Sparse kernels {found} dense ones on the same weights; prune_method=channels removes the work itself."]
