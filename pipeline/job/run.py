"""One job: put the model through its stages, time their workloads together, examine the last."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from pipeline import progress
from pipeline.job.chain import reference_of, run_stages
from pipeline.job.examination import examine
from pipeline.job.process import prepare_process
from pipeline.measure.profiling import save_profile
from pipeline.measure.together import Rounds
from pipeline.measure.weights import count_layers, sparsity
from pipeline.result import Layer, Measurement, StageResult, Timing
from pipeline.settings import Settings
from pipeline.workload import Workload

# A job that optimises nothing has no speed-up to resolve, and longer would not steady its absolute
# times, which move with the machine's load. It gets this share of the time budget.
UNOPTIMISED_SHARE = 0.3


def run_job(settings: Settings, folder: Path) -> Measurement:
    settings, surroundings = prepare_process(settings)
    progress.send(surroundings)  # now, so that a job that dies still says where it ran
    chain = dict(run_stages(settings))
    measurement = measure_chain(chain, settings)
    if settings.profile:
        save_profile(chain[settings.stages[-1]], folder)
    return measurement


def measure_chain(chain: dict[str, Workload], settings: Settings) -> Measurement:
    reference = reference_of(chain, settings)

    progress.report("timing")
    measure = settings.measure
    if chain[settings.stages[-1]].does_same_work_as(reference):
        measure = replace(measure, max_seconds=UNOPTIMISED_SHARE * measure.max_seconds)
    rounds = Rounds([reference, *chain.values()], measure)
    rounds.run(_headline([*chain.values()], reference))
    measurement = _summarise(rounds, chain, reference)

    progress.report("examining")
    measurement = examine(measurement, rounds, chain, settings)
    return replace(measurement, notes=[*measurement.notes, *_notes_on_zeros(measurement, settings)])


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
    return Measurement(
        timings=timings,
        stages=stages,
        speedup=rounds.speedup(reference, final),
        layers=layers[final.model],
        figures={name: float(value) for name, value in final.figures.items()},
        facts={name: str(value) for name, value in final.facts.items()},
        notes=list(final.notes),
    )


def _notes_on_zeros(measurement: Measurement, settings: Settings) -> list[str]:
    step = next((stage.step_speedup for stage in measurement.stages if stage.name == "pruning"), None)
    if step is None or step.verdict == "unchanged":
        return []
    if step.verdict == "faster":
        return [
            "Pruning measured faster, but dense kernels do the same work on zeros. Suspect denormal "
            "weights, a power-limited GPU or chance, and confirm with repeat=range(5)."
        ]
    return ["Pruning showed no speed-up: dense kernels do the same work on zeros."]
