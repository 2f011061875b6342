"""Everything that is measured after the rounds, so that none of it can disturb them."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import torch

from pipeline.core import progress
from pipeline.core.cache import UnwritableCache
from pipeline.core.results.result import Finding, Measurement
from pipeline.core.results.scores import BATCH_MATES
from pipeline.core.settings import Settings
from pipeline.core.settings.groups import HALF_PRECISIONS, INTEGER_PRECISIONS
from pipeline.core.settings.sections import AuditOptions
from pipeline.core.stats.location import percentile
from pipeline.core.stats.trend import at_one_length
from pipeline.measure import audit
from pipeline.measure.accelerator import transfer_figures, under_load
from pipeline.measure.findings import Evidence, find, find_in_outputs
from pipeline.measure.machine.hardware import describe_hardware
from pipeline.measure.machine.nvml import GpuState, gpu_for
from pipeline.measure.memory import peak_memory
from pipeline.measure.notes import notes_on_launching
from pipeline.models.flops import count_gmacs
from pipeline.models.layers import (
    BYTES_PER_MB,
    denormal_share,
    size_bytes,
    sparse_size_bytes,
    stored_tensors,
)
from pipeline.runtimes.conversion import FIRST_CALL
from pipeline.scenarios.rounds.together import Rounds
from pipeline.workload import Workload

NO_PEAK_MEMORY = "Peak memory was not measured: this engine, device or version of torch does not tell it."


def diagnose(
    measurement: Measurement, rounds: Rounds, original_weights: int, settings: Settings, sweep: str
) -> Measurement:
    """Add the final workload's percentiles, memory, size and arithmetic, and the audit if it is a stage."""
    progress.report("measuring memory and checking the times")
    final = rounds.workloads[-1]
    timing = measurement.timings[measurement.stages[-1].timing]
    figures: dict[str, float | None] = {FIRST_CALL: final.figures.get(FIRST_CALL, timing.warmup_ms[0])}
    if timing.disturbed_rounds is not None:
        figures["disturbed_share"] = len(timing.disturbed_rounds) / len(timing.turns_ms)
    for percent in (90, 99):
        if tail := percentile(timing.calls_ms, percent):
            figures[f"latency_p{percent}_ms"] = tail.estimate

    state = None
    facts = {}
    if final.device.type != "cpu":
        load = under_load(final, gpu_for(final.device), min(timing.bursts_ms or timing.calls_ms))
        state = load.state
        facts = load.facts
        figures |= load.figures
        if not final.new_tokens:  # An answer's time already has the copies of its tokens.
            figures |= transfer_figures(final)
    figures["peak_memory_mb"], outputs = peak_memory(final)
    figures |= _size_and_work(measurement, final, original_weights)
    if gmacs := figures["gmacs"]:
        figures["gflops"] = 2000 * gmacs / timing.latency_per_sample_ms

    measured = {name: float(value) for name, value in figures.items() if value is not None}
    notes = [] if "peak_memory_mb" in measured else [NO_PEAK_MEMORY]
    findings = find_in_outputs(outputs)
    if BATCH_MATES in final.facts and final.batch_size > 1:
        findings = [*findings, Finding("batch_mates", final.facts[BATCH_MATES])]
    measurement = measurement.plus(Measurement(figures=measured, facts=facts, notes=notes, findings=findings))
    if "timing_audit" not in settings.stages:
        return measurement
    return _with_audit(measurement, rounds, _matmul_audit(final.device, settings, sweep), settings, state)


def _size_and_work(measurement: Measurement, final: Workload, original_weights: int) -> dict[str, float | None]:
    """Return the figures of the final workload's size and arithmetic. Those that are unknown are None."""
    nonzero_weights = sum(layer.weights - layer.zeros for layer in measurement.layers)
    in_torch = final.replace(engine=None)
    size = sum(file.stat().st_size for file in final.engine.files) if final.engine else 0
    sparse_size = None
    if final.module is not None:
        size = size_bytes(stored_tensors(final.module))
        sparse_size = sparse_size_bytes(final.model) / BYTES_PER_MB
    return {
        "parameters": sum(parameter.numel() for parameter in final.model.parameters()),
        "pruned_fraction": 1 - nonzero_weights / original_weights if original_weights and measurement.layers else None,
        "size_mb": size / BYTES_PER_MB if size or final.module is not None else None,
        "sparse_size_mb": sparse_size,
        "gmacs": None if final.new_tokens else count_gmacs(in_torch.one_sample()) or count_gmacs(in_torch),
    }


def _matmul_audit(device: torch.device, settings: Settings, sweep: str) -> audit.MatmulAudit:
    """Return the timing of matrix products on the device.

    It does not depend on the model, so a sweep's jobs share one for each host, device and thread count.
    """
    options = AuditOptions(**settings.options("timing_audit"))

    def fill(entry: Path) -> None:
        (entry / "audit.json").write_bytes(msgspec.json.encode(audit.audit_matmul(device, options)))

    if sweep:
        # A plain job must not need a cache that it can write.
        with suppress(OSError, UnwritableCache):
            key = (sweep, str(device), describe_hardware(device), options)
            entry = settings.project.cache.entry("audits", key, fill)
            return msgspec.json.decode((entry / "audit.json").read_bytes(), type=audit.MatmulAudit)
    return audit.audit_matmul(device, options)


def _largest_denormal_share(rounds: Rounds) -> float:
    """Return the largest share of denormal weights in any model that was timed on the CPU.

    The reference counts too: were its weights denormal, zeroing them would pass for a gain.
    """
    models = {workload.model for workload in rounds.workloads if workload.device.type == "cpu"}
    return max((denormal_share(model) for model in models), default=0)


def _with_audit(
    measurement: Measurement,
    rounds: Rounds,
    matmul: audit.MatmulAudit,
    settings: Settings,
    gpu: GpuState | None,
) -> Measurement:
    """Return the measurement with the timing audit's figures, findings and notes added."""
    final = rounds.workloads[-1]
    timing = measurement.timings[measurement.stages[-1].timing]
    record = rounds.record_of(final)
    if final.device.type == "cpu":
        clocks = audit.on_cpu(timing.latency_ms.estimate)
    else:
        with final.active():
            clocks = audit.on_accelerator(record.call, final.device, with_events=final.streams == 1)

    figures = measurement.figures | clocks.figures("timing_audit") | matmul.clocks.figures("timing_audit.matmul")
    figures |= {"timing_audit.matmul.size": matmul.size, "timing_audit.matmul.gflops": matmul.gflops}
    if "gflops" in figures:
        figures["matmul_share"] = figures["gflops"] / matmul.gflops
    evidence = Evidence(
        clocks=clocks,
        rounds_ms=at_one_length(record.rounds_ms, record.lengths),
        unfinished_fall=record.unfinished_fall,
        others_cpu_share=rounds.others_cpu_share,
        gpu=gpu,
        page_faults_per_call=record.page_faults / len(timing.calls_ms),
        pinned=settings.allocator == "pinned",
        denormal_share=_largest_denormal_share(rounds) if final.device.type == "cpu" else 0,
        matmul_share=figures.get("matmul_share"),
        narrow_numbers=settings.precision in (*HALF_PRECISIONS, *INTEGER_PRECISIONS) and final.device.type == "cpu",
    )
    facts = measurement.facts | {"timing_audit.matmul.dtype": matmul.dtype}
    notes = [*measurement.notes, *notes_on_launching(clocks, final.engine)]
    return replace(
        measurement, figures=figures, facts=facts, findings=[*find(evidence), *measurement.findings], notes=notes
    )
