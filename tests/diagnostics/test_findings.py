"""Each finding is provoked, through the code that gathers its evidence, and is quiet on a healthy run."""

import itertools
import mmap
import random
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pynvml
import pytest
import torch
from torch import nn

from pipeline.core.settings.sections import MeasureSettings
from pipeline.measure import accelerator, audit
from pipeline.measure.accelerator import under_load
from pipeline.measure.clocks import HostClock
from pipeline.measure.disturbance import Disturbances
from pipeline.measure.findings import Evidence, find
from pipeline.measure.machine import host
from pipeline.measure.machine.nvml import Gpu
from pipeline.measure.notes import notes_on_launching
from pipeline.scenarios.rounds.rounds import TimingRecord, run_rounds
from pipeline.worker.steps.measurement import measure_together
from tests.support.jobs import settings_with, small_net, workload_of

GPU = torch.device("cuda:1")
HEALTHY = Evidence(clocks=audit.on_cpu(10), rounds_ms=[10] * 30)


def names(**changes):
    return [finding.name for finding in find(replace(HEALTHY, **changes))]


def names_of_job(model, seconds=0.05, **options):
    workload = workload_of(model, **options)
    settings = settings_with(stages=("setup", "timing_audit"), measure=MeasureSettings(seconds, 1e-9))
    measurement = measure_together({"setup": workload, "timing_audit": workload}, 0, settings, "")
    return {finding.name for finding in measurement.findings}


@pytest.mark.parametrize(
    ("launch", "expected", "waits_for_python"),
    [
        ({"work_ms": 10, "launch_ms": 0.5}, [], False),
        ({"work_ms": 0.3, "launch_ms": 2}, [], True),
        ({"work_ms": 10, "launch_ms": 0.5, "stream": "side"}, ["clocks_disagree"], True),
    ],
)
def test_what_the_three_clocks_reveal(cuda, launch, expected, waits_for_python):
    clocks = audit.on_accelerator(lambda: cuda.launch(1, **launch), GPU)
    assert (names(clocks=clocks), bool(notes_on_launching(clocks, None))) == (expected, waits_for_python)


@pytest.mark.parametrize(
    ("time_of_call", "expected"),
    [
        (lambda n: 20 + n / 5, ["drift"]),
        (lambda n: max(300 * 0.8**n, 20), ["not_levelled"]),
        (lambda n: 20 + random.Random(n).random(), []),
    ],
)
def test_times_that_do_not_settle(cuda, time_of_call, expected):
    count = itertools.count()

    def call():
        cuda.now_ms += time_of_call(next(count))

    record = TimingRecord(call)
    run_rounds([record], HostClock(), MeasureSettings(3.5, 1e-9), random.Random(0), Disturbances())
    assert names(rounds_ms=record.rounds_ms, unfinished_fall=record.unfinished_fall) == expected


def test_other_work_on_the_cpu_is_noticed():
    spin = [sys.executable, "-c", "import time\nend = time.time() + 60\nwhile time.time() < end: pass"]
    neighbours = [subprocess.Popen(spin) for _ in range(max(len(host.usable_cores()) // 2, 1))]
    try:
        assert "shared_cpu" in names_of_job(small_net(), seconds=3, shape=(3, 64, 64), batch_size=8)
    finally:
        for neighbour in neighbours:
            neighbour.kill()
            neighbour.wait()


def test_our_own_use_of_the_cpu_is_not_a_neighbour():
    share = host.CpuUse(wall_s=10, own_s=19.9, busy_s=20).others_share_since(host.CpuUse(0, 0, 0))
    assert names(others_cpu_share=share) == []


def nvml_reporting(reasons=0, processes=1, energy=None, power=None):
    """The real module's names and constants, with made-up readings."""

    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    readings = {
        "nvmlDeviceGetCurrentClocksEventReasons": lambda _: reasons,
        "nvmlDeviceGetComputeRunningProcesses": lambda _: [object()] * processes,
        "nvmlDeviceGetClockInfo": lambda *_: 1200,
        "nvmlDeviceGetMaxClockInfo": lambda *_: 1980,
        "nvmlDeviceGetTemperature": lambda *_: 88,
        "nvmlDeviceGetPowerUsage": power or unsupported,
        "nvmlDeviceGetTotalEnergyConsumption": energy or unsupported,
    }
    assert all(hasattr(pynvml, name) for name in readings)
    return Gpu(SimpleNamespace(**(vars(pynvml) | readings)), handle=None)


@pytest.mark.parametrize(
    ("nvml", "expected"),
    [
        ({"reasons": pynvml.nvmlClocksEventReasonSwPowerCap}, []),
        ({"reasons": pynvml.nvmlClocksEventReasonSwThermalSlowdown}, ["gpu_throttled"]),
        ({"reasons": pynvml.nvmlClocksEventReasonGpuIdle}, []),
        ({"processes": 3}, ["shared_gpu"]),
    ],
)
def test_what_nvml_reveals(cuda, nvml, expected):
    load = under_load(cuda.workload(10), nvml_reporting(**nvml), call_ms=10)
    assert names(gpu=load.state) == expected
    assert (load.facts.get("gpu.held_down_by") == "temperature") == (expected == ["gpu_throttled"])
    readings = {"gpu.clock_mhz": 1200, "gpu.max_clock_mhz": 1980, "gpu.temperature_c": 88}
    assert load.figures == pytest.approx(readings | {"sustained_throughput": 100})


def test_energy_is_the_counters_rise_over_the_samples(cuda):
    at_300_watts = nvml_reporting(energy=lambda _: 300 * cuda.now_ms, power=lambda _: 300_000)
    load = under_load(cuda.workload(10, batch_size=32), at_300_watts, call_ms=10)
    assert load.figures["energy_per_sample_mj"] == pytest.approx(300 * 10 / 32)
    assert load.figures["gpu.power_w"] == 300


def test_latency_with_transfers_has_both_ways_and_the_call(cuda, monkeypatch):
    def copy(tensors, device):
        cuda.launch(1, 2 if device == GPU else 0.5)
        return tensors

    monkeypatch.setattr(accelerator, "to_device", copy)
    figures = accelerator.transfer_figures(cuda.workload(10))
    assert figures == pytest.approx({"transfer_ms": 2, "latency_with_transfers_ms": 12.5})


class Faulting(nn.Module):
    def forward(self, x):
        with mmap.mmap(-1, 4_000_000) as fresh:
            fresh[:: mmap.PAGESIZE] = bytes(len(range(0, len(fresh), mmap.PAGESIZE)))
        return x


class Skipping(nn.Module):
    """Does its work only when it is being counted."""

    def forward(self, x):
        return x if torch.backends.mha.get_fastpath_enabled() else torch.ones(1000, 1000) @ torch.ones(1000, 1000)


def with_weights(value):
    model = small_net()
    model[3].weight.data.fill_(value)
    return model


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (Faulting(), "page_faults"),
        (with_weights(1e-41), "denormal_weights"),
        (with_weights(float("nan")), "non_finite_outputs"),
        (Skipping(), "implausible_time"),
    ],
)
def test_faults_of_a_real_model(model, expected):
    assert expected in names_of_job(model)


def test_a_healthy_model_has_no_findings():
    caused_by_other_tests = {"shared_cpu", "drift", "not_levelled"}
    assert names_of_job(small_net()) - caused_by_other_tests == set()
