"""Made-up sweeps of each kind that the report must show. None of their figures was measured."""

from dataclasses import replace
from itertools import product

from pipeline.core.results.result import Finding, Layer
from tests.support.results import paired, served

GAINS = {
    ("eager", "default"): None,
    ("onnxruntime", "default"): 1.8,
    ("openvino", "default"): 2,
    ("openvino", "int8"): 6,
}


def job(size, runtime, precision, prune=0.0, *, cpu="Chip", gain=None, **fields):
    drop = 57.0 if prune > 0.5 else prune + (0.2 if precision == "int8" else 0)
    figures = {"top1": 88 - drop, "reference.top1": 88.0, "eval_images": 5000, "peak_memory_mb": 40 + 9 * size}
    figures |= {"top1_drop": drop, "top1_drop_low": drop - 0.4, "top1_drop_high": drop + 0.4}
    figures |= {"runtime.relative_error": 1e-6} if runtime != "eager" else {}
    figures |= {"pruned_fraction": prune} | fields.pop("figures", {})
    gain = (gain or GAINS[runtime, precision] or 1) * (1 + prune)
    return paired(
        f"batch_size={size} prune={prune:g} runtime={runtime} precision={precision}",
        gain=gain if gain > 1 else None,
        settings={"batch_size": size, "runtime": runtime, "precision": precision, "prune": prune},
        figures=figures,
        layers=[Layer(f"conv{n}.weight", 100, round(prune * (60 + 8 * n))) for n in range(6)],
        cpu=cpu,
        **fields,
    )


def one_machine(**fields):
    jobs = [job(size, *engine, **fields) for size, engine in product((1, 8), GAINS)]
    return [*jobs, job(8, "openvino", "int8", 0.6, **fields)]


def two_machines():
    busy = [Finding("shared_cpu", "Other work took 41% of the CPU.")]
    slow = one_machine(cpu="Old Chip", load=2.5, findings=busy)
    skipped = replace(slow[0], id="0", name="precision=bf16", outcome="skipped", reason="It has no bf16.", stages=[])
    return [*slow, skipped, *one_machine(findings=[Finding("shared_cpu", "Other work took 12% of the CPU.")])]


def namesakes():
    wide = {"cpu_features": "AVX512", "cpu_extensions": "avx512_vnni avx512_bf16"}
    narrow = {"cpu_features": "AVX2", "cpu_extensions": "none"}
    return [*one_machine(hardware=wide), *one_machine(hardware=narrow, load=2.5)]


def on_a_gpu():
    clocks = {"naive_ms": 0.4, "synchronized_ms": 2.1, "event_ms": 2.0, "naive_error_percent": -81}
    audit = {f"timing_audit.{part}{key}": value for key, value in clocks.items() for part in ("", "matmul.")}
    engines = {("eager", "default"): 1, ("cuda_graph", "fp16"): 3, ("tensorrt", "fp16"): 7, ("tensorrt", "int8"): 11}
    common = {"hardware": {"gpu": "Made-up GPU"}, "facts": {"timing_audit.matmul.dtype": "fp16"}, "load": 0.05}
    jobs = [
        job(size, *engine, gain=gain, figures=audit | {"timing_audit.matmul.size": 4096}, **common)
        for size, (engine, gain) in product((1, 8, 256), engines.items())
    ]
    on_cuda = {"device": "cuda:0", "clock": "cuda_events"}
    return [replace(one, timings={key: replace(t, **on_cuda) for key, t in one.timings.items()}) for one in jobs]


def many_cells():
    grid = product((1, 2, 4, 8, 16), GAINS, range(10))
    return [job(size, *engine, prune=tenths / 10) for size, engine, tenths in grid]


def under_load():
    return [
        served("batch_size=1", {50: 12, 130: 60, 150: 95, 170: 400}),
        served("batch_size=8", {50: 14, 300: 70, 400: 95, 450: 600}, batch_size=8),
        served("batch_size=32", {50: 120}, batch_size=32),
    ]
