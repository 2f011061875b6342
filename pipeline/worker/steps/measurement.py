"""Timing the workloads of a job's stages together, and gathering all that is found of the last."""

import math
from dataclasses import replace
from itertools import pairwise

import torch

from pipeline.core import progress
from pipeline.core.errors import ModelFault, UserError, is_out_of_memory
from pipeline.core.identity import as_baseline
from pipeline.core.results.cutoffs import Cutoffs
from pipeline.core.results.result import Layer, Measurement, StageResult, Timing
from pipeline.core.settings import Settings
from pipeline.core.settings.schema import PLACING_STAGES
from pipeline.core.stats.tokens import token_figures
from pipeline.measure.clocks import HostClock
from pipeline.measure.notes import notes_on_zeros
from pipeline.models.identity import workload_digest
from pipeline.models.layers import count_layers, sparsity
from pipeline.models.probe import call_model
from pipeline.scenarios.rounds.gate import decide_gate
from pipeline.scenarios.rounds.together import Rounds
from pipeline.worker.steps.chain import final_workload, reference_of
from pipeline.worker.steps.diagnosis import diagnose
from pipeline.worker.steps.quality import held_out_loss, output_error, quality
from pipeline.workload import Workload
from pipeline.workload.tensors import tensors_in

# A job that optimises nothing has no speed-up to resolve, and longer would not steady its absolute
# times, which move with the machine's load. It gets this share of the time budget.
UNOPTIMISED_SHARE = 0.3
# It gets this share if another job of the sweep times the same workloads, since their timings are pooled.
POOLED_SHARE = 0.1
# Dense kernels do the same arithmetic on zeros, so a job that only zeroes weights has little to resolve either.
ONLY_ZEROS_SHARE = 0.5
# A GPU job times the CPU only for comparison, and the fewest rounds take nine calls.
SLOWEST_ON_THE_CPU_MS = 300.0


def measure_together(
    chain: dict[str, Workload],
    original_weights: int,
    settings: Settings,
    sweep: str,
    pooled: bool = False,
    cutoffs: Cutoffs = Cutoffs(),
) -> Measurement:
    """Time every stage's workload and any baseline in the same rounds, then diagnose and score the last."""
    final = chain[settings.active_stages[-1]]
    reference = reference_of(chain, settings)
    others = {"reference": reference}
    if other_version := settings.of_baseline():
        try:
            others["baseline"] = final_workload(other_version)
        except UserError as error:
            # Unsupported becomes a plain UserError here, since a skip would pass for a gate that holds.
            raise UserError(f"The gate has nothing to compare with. The baseline: {error}") from error
    baseline = others.get("baseline")

    progress.report("timing")
    share = 1 if baseline else _budget_share(chain, reference, settings, pooled)
    measure = replace(settings.measure, max_seconds=share * settings.measure.max_seconds)
    if not settings.scenario_type.counts_calls_in_rounds:
        measure = replace(measure, min_calls=0)
    timed, notes_on_untimed = _worth_timing(chain)
    rounds = Rounds([*others.values(), *timed.values()], measure)
    try:
        rounds.run((baseline, final) if baseline else _headline_pair([*timed.values()], reference))
    except Exception as error:
        if not is_out_of_memory(error):
            # If the model fails even as it was brought, this raises an error that says so.
            call_model(reference, reference.inputs)
        raise
    gate = decide_gate(rounds, baseline, final, settings.baseline.tolerance) if baseline else None
    speedup = rounds.speedup(reference, final)
    measurement = replace(_summarise(rounds, timed, others), speedup=speedup)
    if baseline:
        measurement = replace(measurement, gate=gate, baseline_speedup=rounds.speedup(baseline, final))
        measurement = measurement.plus(Measurement(identity=as_baseline(baseline.source.identity)))
        measurement.figures["baseline.latency_ms"] = measurement.timings["baseline"].latency_ms.estimate

    measurement = measurement.plus(_token_times(rounds, final, reference))
    measurement = diagnose(measurement, rounds, original_weights, settings, sweep)
    measurement = measurement.plus(output_error(final, reference, settings))
    measurement = measurement.plus(held_out_loss(chain["setup"], final, reference, settings, speedup, cutoffs))
    measurement = measurement.plus(quality(chain["setup"], final, reference, settings, sweep))
    notes = notes_on_zeros(measurement.stages, final.engine, _parameter_shapes(final) == _parameter_shapes(reference))
    return measurement.plus(Measurement(notes=[*notes_on_untimed, *notes]))


def _token_times(rounds: Rounds, final: Workload, reference: Workload | None) -> Measurement:
    """Return the times of the first and the later tokens. It is empty for a model that does not generate."""
    timing = rounds.timing(final)
    if reference is None or final.does_same_work_as(reference):
        return Measurement(figures=token_figures(timing, timing if reference else None))
    return Measurement(figures=token_figures(timing, rounds.timing(reference)))


def _worth_timing(chain: dict[str, Workload]) -> tuple[dict[str, Workload], list[str]]:
    """Return the stages to be timed, and a note if some are left out.

    The stages before `gpu_move` are left out if the model is very slow on the CPU, or fails there.
    """
    first = chain["setup"]
    final = next(reversed(chain.values()))
    if first.device == final.device:
        return chain, []
    try:
        call_ms = HostClock().time_ms(lambda: call_model(first, first.inputs))
        what = "its first token" if first.new_tokens else "a call"
        # An answer's later tokens each take about a tenth of the time of its first.
        is_slow = call_ms * (1 + first.new_tokens / 10) > SLOWEST_ON_THE_CPU_MS
        why = f"{what} takes {call_ms:,.0f} ms there" if is_slow else None
    except ModelFault:
        why = "it fails there"
    if why is None:
        return chain, []
    on_the_device = {name: workload for name, workload in chain.items() if workload.device == final.device}
    return on_the_device, [f"The model was not timed on the CPU, since {why}."]


def _budget_share(chain: dict[str, Workload], reference: Workload, settings: Settings, pooled: bool) -> float:
    """Return the share of `measure.max_seconds` that this job's rounds get."""
    final = chain[settings.active_stages[-1]]
    if settings.scenario_type.rounds_share:
        return settings.scenario_type.rounds_share
    if final.does_same_work_as(reference):
        return POOLED_SHARE if pooled else UNOPTIMISED_SHARE
    changed = []
    for (_, before), (name, after) in pairwise(chain.items()):
        if not after.does_same_work_as(before):
            changed.append(name)
    only_pruned = settings.prune and set(changed) - set(PLACING_STAGES) == {"pruning"}
    return ONLY_ZEROS_SHARE if only_pruned and _parameter_shapes(final) == _parameter_shapes(reference) else 1


def _parameter_shapes(workload: Workload) -> list[torch.Size]:
    return [parameter.shape for parameter in workload.model.parameters()]


def measure_alone(chain: dict[str, Workload], original_weights: int, settings: Settings, sweep: str) -> Measurement:
    """Time, diagnose and score the chain's only workload. It gets no speed-up and no drop."""
    (final,) = chain.values()
    progress.report("timing")
    rounds = Rounds([final], settings.measure)
    rounds.run()
    measurement = _summarise(rounds, chain, {}).plus(_token_times(rounds, final, None))
    measurement = diagnose(measurement, rounds, original_weights, settings, sweep)
    note = "The stages did not fit in memory together, so the last was measured alone, with no speed-up."
    return measurement.plus(quality(final, final, None, settings, sweep)).plus(Measurement(notes=[note]))


def _headline_pair(workloads: list[Workload], reference: Workload) -> tuple[Workload, Workload] | None:
    """Return the pair whose speed-up the job is about, or None if there is none on the final device.

    That is the reference and the final workload, or else the two sides of the last step that changed anything.
    """
    steps = list(pairwise(workloads))
    for before, after in [(reference, workloads[-1]), *reversed(steps)]:
        if before.device == after.device == workloads[-1].device and not after.does_same_work_as(before):
            return before, after
    return None


def _summarise(rounds: Rounds, chain: dict[str, Workload], others: dict[str, Workload]) -> Measurement:
    """Return the timings, each stage's result, and what the final workload says of itself.

    Workloads that share a record share a timing, which is stored under the first one's name.
    """
    timings: dict[str, Timing] = {}
    timing_names = {}
    for name, workload in [*chain.items(), *others.items()]:
        record = rounds.record_of(workload)
        if record not in timing_names:
            timing_names[record] = name
            timings[name] = rounds.timing(workload)

    layers: dict[object, list[Layer]] = {}
    stages = []
    before = None
    for name, workload in chain.items():
        if workload.model not in layers:
            layers[workload.model] = count_layers(workload.model)
        stage = StageResult(
            name=name,
            timing=timing_names[rounds.record_of(workload)],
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
        layers=layers[final.model],
        figures={name: float(value) for name, value in final.figures.items() if math.isfinite(value)},
        facts={name: str(value) for name, value in final.facts.items()} | read_back,
        notes=list(final.notes),
        curve=list(final.curve),
        identity=final.source.identity,
    )
