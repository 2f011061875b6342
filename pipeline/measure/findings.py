"""Reasons to doubt a number, each in one sentence that says what to do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.core.results.load import OTHERS_CPU_SHARE
from pipeline.core.results.result import Finding
from pipeline.core.stats.trend import drift
from pipeline.measure.audit import ThreeClocks
from pipeline.measure.machine.nvml import POWER_CAP, GpuState
from pipeline.workload.tensors import tensors_in

# CUDA events and the synchronized clock may differ by this share of a call without a warning.
CLOCK_GAP_SHARE = 0.1
# They may always differ by this much, since a synchronize itself costs some tens of microseconds.
CLOCK_GAP_MS = 0.1
# Times that move by more than this share, at the end of warm-up or over the rounds, are not steady.
DRIFT_SHARE = 0.15
# Mapping and clearing one page takes about a microsecond.
FAULT_COST_MS = 0.001
# Page faults are reported once they cost more than this share of a call.
FAULT_SHARE = 0.05
# Denormal weights slow a CPU, so they are reported once they exceed this share of all weights.
DENORMAL_SHARE = 0.001
# Winograd convolutions beat the audit's matmul, but not by this much.
PLAUSIBLE_RATE_MULTIPLE = 8
# A CPU's int8 or bf16 units multiply that limit by at most this much.
NARROW_NUMBERS_GAIN = 4


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What a job saw that could cast doubt on its times. The defaults raise no finding."""

    clocks: ThreeClocks
    rounds_ms: Sequence[float]
    unfinished_fall: float = 0.0
    others_cpu_share: float | None = None
    gpu: GpuState | None = None
    page_faults_per_call: float = 0.0
    pinned: bool = True
    denormal_share: float = 0.0
    matmul_share: float | None = None
    # This is set if the model computes in a narrower type than the audit's matmul does.
    narrow_numbers: bool = False


def find(evidence: Evidence) -> list[Finding]:
    """Return the findings that the evidence supports. A healthy job has none."""
    checks = (
        _check_clocks,
        _check_steadiness,
        _check_other_processes,
        _check_throttling,
        _check_page_faults,
        _check_denormals,
        _check_plausibility,
    )
    return [finding for check in checks for finding in check(evidence)]


def find_in_outputs(outputs: object) -> list[Finding]:
    """Return a finding if the outputs hold NaN or infinity.

    That keeps a model from being shipped, so it is checked even when the audit does not run.
    """
    if all(bool(tensor.to_dense().isfinite().all()) for tensor in tensors_in(outputs)):
        return []
    message = (
        "The outputs hold NaN or infinity, so this may not be the time of real work; "
        "check the weights, the inputs and the precision."
    )
    return [Finding("non_finite_outputs", message)]


def _check_clocks(evidence: Evidence) -> Iterator[Finding]:
    synchronized_ms = evidence.clocks.synchronized_ms
    event_ms = evidence.clocks.event_ms
    if event_ms is None:
        return
    events_read_low = synchronized_ms - event_ms > max(CLOCK_GAP_SHARE * synchronized_ms, CLOCK_GAP_MS)
    events_read_high = event_ms > (1 + CLOCK_GAP_SHARE) * synchronized_ms + CLOCK_GAP_MS
    if events_read_low or events_read_high:
        yield Finding(
            "clocks_disagree",
            f"CUDA events read {event_ms:.3g} ms and the synchronized clock {synchronized_ms:.3g} ms, "
            "as when work runs on a side stream; go by timing_audit.synchronized_ms, "
            "or make the model wait for its streams.",
        )


def _check_steadiness(evidence: Evidence) -> Iterator[Finding]:
    if evidence.unfinished_fall > DRIFT_SHARE:
        yield Finding(
            "not_levelled",
            f"Times were still falling by {evidence.unfinished_fall:.0%} when warm-up ended; "
            "raise measure.max_seconds to give it longer.",
        )
    change = drift(evidence.rounds_ms)
    if abs(change) > DRIFT_SHARE:
        yield Finding(
            "drift",
            f"Times drifted by {change:+.0%} during the rounds; trust the paired speed-ups over the "
            "latency, or rerun on a settled machine.",
        )


def _check_other_processes(evidence: Evidence) -> Iterator[Finding]:
    share = evidence.others_cpu_share or 0
    if share > OTHERS_CPU_SHARE:
        yield Finding(
            "shared_cpu",
            f"Other work took {share:.0%} of the CPU. Speed-ups and adjusted figures leave out the rounds that it "
            "disturbed; rerun on an idle machine for raw times and percentiles.",
        )
    gpu_processes = evidence.gpu.processes if evidence.gpu else None
    others = (gpu_processes or 0) - 1
    if others > 0:
        noun = "processes" if others > 1 else "process"
        yield Finding(
            "shared_gpu",
            f"The GPU was shared with {others} other {noun}; rerun with the GPU to yourself (nvidia-smi lists them).",
        )


def _check_throttling(evidence: Evidence) -> Iterator[Finding]:
    gpu = evidence.gpu
    if gpu and set(gpu.throttled_by) - {POWER_CAP}:
        details = list(gpu.throttled_by)
        if gpu.clock_mhz and gpu.max_clock_mhz:
            details.append(f"{gpu.clock_mhz} of {gpu.max_clock_mhz} MHz")
        if gpu.temperature_c:
            details.append(f"{gpu.temperature_c} °C")
        if gpu.power_w:
            details.append(f"{gpu.power_w:.0f} W")
        yield Finding(
            "gpu_throttled",
            f"The GPU throttled under load ({', '.join(details)}); "
            "improve its cooling or power, or lock its clocks, before comparing times.",
        )


def _check_page_faults(evidence: Evidence) -> Iterator[Finding]:
    faults = evidence.page_faults_per_call
    if faults * FAULT_COST_MS > FAULT_SHARE * evidence.clocks.true_ms:
        fix = (
            "look for memory that the model maps or keeps on each call"
            if evidence.pinned
            else "use allocator=pinned here, and an allocator that keeps freed memory where you ship"
        )
        yield Finding("page_faults", f"Each call takes {faults:,.0f} page faults; {fix}.")


def _check_denormals(evidence: Evidence) -> Iterator[Finding]:
    if evidence.denormal_share > DENORMAL_SHARE:
        yield Finding(
            "denormal_weights",
            f"{evidence.denormal_share:.1%} of the weights are denormal, which slows a CPU and can pass "
            "for a gain from pruning; set them to zero, or call torch.set_flush_denormal(True).",
        )


def _check_plausibility(evidence: Evidence) -> Iterator[Finding]:
    """Yield a finding if the time implies more arithmetic per second than the device can do."""
    share = evidence.matmul_share or 0
    limit = PLAUSIBLE_RATE_MULTIPLE
    if evidence.narrow_numbers:
        limit *= NARROW_NUMBERS_GAIN
    if share > limit:
        yield Finding(
            "implausible_time",
            f"The time implies {share:.0f} times this device's matmul rate; "
            "check that each call does all of its work and waits for it.",
        )
