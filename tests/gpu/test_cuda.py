"""On real hardware. These need torch and this package's small dependencies: no Hydra, no MLflow."""

import pytest
import torch
from torch import nn

from pipeline.core.settings.sections import AuditOptions, MeasureSettings
from pipeline.measure import audit
from pipeline.measure.clocks import CudaEventClock, SynchronizedClock
from pipeline.measure.machine.hardware import describe_hardware
from pipeline.measure.memory import peak_memory
from pipeline.stages.gpu_move import gpu_move
from pipeline.worker.job import run_job
from tests.support.jobs import settings_with, workload_of

pytestmark = pytest.mark.gpu
GPU = torch.device("cuda:0")


def test_events_agree_with_the_synchronized_clock_on_every_gpu():
    for index in range(torch.cuda.device_count()):
        device = torch.device("cuda", index)
        matrix = torch.randn(8192, 8192, device=device)
        times = [
            min(clock.time_ms(lambda matrix=matrix: matrix @ matrix) for _ in range(5))
            for clock in (CudaEventClock(device), SynchronizedClock(device))
        ]
        assert times[0] == pytest.approx(times[1], rel=0.25)


def test_the_naive_timer_misses_most_of_a_matmul():
    matmul = audit.audit_matmul(GPU, AuditOptions())
    assert (matmul.size, matmul.products, matmul.dtype) == (4096, 20, "fp16")
    assert matmul.clocks.naive_ms < matmul.clocks.event_ms / 2


@pytest.mark.parametrize("extras", [False, True])
def test_a_whole_job(tmp_path, extras):
    measure = MeasureSettings(max_seconds=1, cold_cache=extras)
    settings = settings_with(
        device="cuda", batch_size=8, prune=0.6, measure=measure, cudnn_benchmark=extras, profile=extras
    )
    with torch.no_grad():
        measurement = run_job(settings, tmp_path)
    stages = {stage.name: stage for stage in measurement.stages}
    assert stages["gpu_move"].step_speedup.verdict == "unpaired"
    assert stages["pruning"].sparsity == pytest.approx(0.6, abs=1e-4)
    assert measurement.timings["pruning"].clock == "cuda_events"
    assert {"latency_with_transfers_ms", "sustained_throughput", "timing_audit.event_ms"} <= set(measurement.figures)
    assert (tmp_path / "trace.json").exists() == extras


def test_peak_memory_leaves_other_tensors_out():
    model = nn.Sequential(nn.Linear(1000, 1000, bias=False), nn.ReLU())
    workload = gpu_move(workload_of(model, (1000,), batch_size=2000), settings_with(device="cuda"))
    workload.bind()()
    bystander = torch.ones(100_000_000, device=GPU)
    assert peak_memory(workload)[0] == pytest.approx(28, rel=0.1)
    del bystander


def test_the_hardware_names_gpu_driver_and_libraries():
    hardware = describe_hardware(GPU)
    assert hardware["gpu"] == torch.cuda.get_device_name(0)
    assert {"driver", "cuda", "cudnn"} <= set(hardware)
