"""Reasons to doubt a number, each in one sentence that says what to do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.core.results.load import OTHERS_CPU_SHARE
from pipeline.core.results.result import Finding
from pipeline.core.stats.trend import drift
from pipeline.measure.audit import ThreeClocks
from pipeline.measure.machine.nvml import POWER_CAP, GpuState
from pipeline.workload.tensors import tensors_in

CLOCK_GAP_SHARE, CLOCK_GAP_MS = 0.1, 0.1  # a synchronize itself costs some tens of microseconds
DRIFT_SHARE = 0.15
FAULT_COST_MS, FAULT_SHARE = 0.001, 0.05  # mapping and clearing one page takes about a microsecond
DENORMAL_SHARE = 0.001
# Winograd convolutions beat the audit's matmul, but not by this much.
PLAUSIBLE_RATE_MULTIPLE = 8
NARROW_NUMBERS_GAIN = 4  # the most that a CPU's int8 or bf16 units add to that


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
    narrow_numbers: bool = False  # narrower than those of the matmul


def find(evidence: Evidence) -> list[Finding]:
    """The findings that the evidence supports; none for a healthy job."""
    checks = (_clocks, _steadiness, _neighbours, _throttling, _page_faults, _numbers, _plausibility)
    return [finding for check in checks for finding in check(evidence)]


def find_in_outputs(outputs: object) -> list[Finding]:
    """The finding for NaN or infinity. It keeps a model from being shipped, so it does not wait for the audit."""
    if all(bool(tensor.to_dense().isfinite().all()) for tensor in tensors_in(outputs)):
        return []
    message = (
        "The outputs hold NaN or infinity, so this may not be the time of real work; "
        "check the weights, the inputs and the precision."
    )
    return [Finding("non_finite_outputs", message)]


def _clocks(evidence: Evidence) -> Iterator[Finding]:
    real, event = evidence.clocks.synchronized_ms, evidence.clocks.event_ms
    if event is None:
        return
    if real - event > max(CLOCK_GAP_SHARE * real, CLOCK_GAP_MS) or event > (1 + CLOCK_GAP_SHARE) * real + CLOCK_GAP_MS:
        yield Finding(
            "clocks_disagree",
            f"CUDA events read {event:.3g} ms and the synchronized clock {real:.3g} ms, as when work runs "
            "on a side stream; go by timing_audit.synchronized_ms, or make the model wait for its streams.",
        )


def _steadiness(evidence: Evidence) -> Iterator[Finding]:
    if evidence.unfinished_fall > DRIFT_SHARE:
        yield Finding(
            "not_levelled",
            f"Times were still falling by {evidence.unfinished_fall:.0%} when warm-up ended; "
            "raise measure.max_seconds to give it longer.",
        )
    if abs(change := drift(evidence.rounds_ms)) > DRIFT_SHARE:
        yield Finding(
            "drift",
            f"Times drifted by {change:+.0%} during the rounds; trust the paired speed-ups over the "
            "latency, or rerun on a settled machine.",
        )


def _neighbours(evidence: Evidence) -> Iterator[Finding]:
    if (share := evidence.others_cpu_share or 0) > OTHERS_CPU_SHARE:
        yield Finding(
            "shared_cpu",
            f"Other work took {share:.0%} of the CPU. Speed-ups and adjusted figures leave out the rounds that it "
            "disturbed; rerun on an idle machine for raw times and percentiles.",
        )
    if evidence.gpu and (others := (evidence.gpu.processes or 0) - 1) > 0:
        yield Finding(
            "shared_gpu",
            f"The GPU was shared with {others} other process{'es' if others > 1 else ''}; "
            "rerun with the GPU to yourself (nvidia-smi lists them).",
        )


def _throttling(evidence: Evidence) -> Iterator[Finding]:
    if (gpu := evidence.gpu) and set(gpu.throttled_by) - {POWER_CAP}:
        readings = [
            f"{gpu.clock_mhz} of {gpu.max_clock_mhz} MHz" if gpu.clock_mhz and gpu.max_clock_mhz else "",
            f"{gpu.temperature_c} °C" if gpu.temperature_c else "",
            f"{gpu.power_w:.0f} W" if gpu.power_w else "",
        ]
        yield Finding(
            "gpu_throttled",
            f"The GPU throttled under load ({', '.join(filter(None, [*gpu.throttled_by, *readings]))}); "
            "improve its cooling or power, or lock its clocks, before comparing times.",
        )


def _page_faults(evidence: Evidence) -> Iterator[Finding]:
    faults = evidence.page_faults_per_call
    if faults * FAULT_COST_MS > FAULT_SHARE * evidence.clocks.true_ms:
        fix = (
            "look for memory that the model maps or keeps on each call"
            if evidence.pinned
            else "use allocator=pinned here, and an allocator that keeps freed memory where you ship"
        )
        yield Finding("page_faults", f"Each call takes {faults:,.0f} page faults; {fix}.")


def _numbers(evidence: Evidence) -> Iterator[Finding]:
    if evidence.denormal_share > DENORMAL_SHARE:
        yield Finding(
            "denormal_weights",
            f"{evidence.denormal_share:.1%} of the weights are denormal, which slows a CPU and can pass "
            "for a gain from pruning; set them to zero, or call torch.set_flush_denormal(True).",
        )


def _plausibility(evidence: Evidence) -> Iterator[Finding]:
    if (share := evidence.matmul_share or 0) > PLAUSIBLE_RATE_MULTIPLE * (
        NARROW_NUMBERS_GAIN if evidence.narrow_numbers else 1
    ):
        yield Finding(
            "implausible_time",
            f"The time implies {share:.0f} times this device's matmul rate; "
            "check that each call does all of its work and waits for it.",
        )
