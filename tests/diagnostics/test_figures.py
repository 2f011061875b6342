import csv
import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import torchvision
from torch import nn

from pipeline.measure import profiling
from pipeline.measure.memory import peak_memory
from pipeline.measure.profiling import save_profile
from pipeline.models.flops import count_gmacs
from pipeline.models.layers import size_bytes, stored_tensors
from tests.support.jobs import measured, settings_with, small_net, workload_of


@pytest.mark.parametrize(
    "name", ["resnet50", "mobilenet_v3_large", "efficientnet_b0", "convnext_tiny", "swin_t", "vit_b_16"]
)
def test_gmacs_are_what_torchvision_documents(name):
    documented = torchvision.models.get_model_weights(name).IMAGENET1K_V1.meta["_ops"]
    assert count_gmacs(workload_of(torchvision.models.get_model(name), (3, 224, 224))) == pytest.approx(
        documented, abs=0.001
    )
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_job_logs_the_published_size_and_work_of_resnet18():
    figures = measured(settings_with()).figures
    assert figures["parameters"] == 11_689_512
    assert (figures["gmacs"], figures["size_mb"]) == pytest.approx((1.814, 46.8), rel=0.001)


def test_a_torch_without_the_legacy_profiler_costs_only_that_figure(monkeypatch):
    monkeypatch.delattr(torch.autograd, "_enable_profiler_legacy")
    job = measured(settings_with(input_shape=(3, 32, 32)))
    assert "peak_memory_mb" not in job.figures and "Peak memory was not measured" in job.notes[0]


def test_peak_memory_is_weights_plus_input_plus_the_largest_moment():
    # 4 MB of weights and 8 MB of input; the layer's 8 MB output lives until the ReLU's 8 MB exists.
    workload = workload_of(nn.Sequential(nn.Linear(1000, 1000, bias=False), nn.ReLU()), (1000,), batch_size=2000)
    bystander = torch.ones(25_000_000)
    assert peak_memory(workload)[0] == pytest.approx(28, rel=0.01)
    del bystander


def test_a_shared_weight_takes_room_once():
    layer = nn.Linear(10, 10, bias=False)
    assert size_bytes(stored_tensors(nn.Sequential(layer, layer))) == 400


def test_a_profile_has_a_trace_and_the_costliest_operators(tmp_path):
    save_profile(workload_of(small_net(), (3, 64, 64), batch_size=8), tmp_path)
    rows = list(csv.DictReader((tmp_path / "operators.csv").read_text().splitlines()))
    costs = [float(row["self_cpu_ms"]) for row in rows]
    assert costs == sorted(costs, reverse=True)
    assert any("conv" in row["operator"] for row in rows)
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_a_recurrent_layers_products_are_counted():
    steps, inputs, hidden = 5, 6, 8
    workload = workload_of(torch.nn.LSTM(inputs, hidden, batch_first=True), (steps, inputs))
    assert count_gmacs(workload) == pytest.approx(steps * 4 * hidden * (inputs + hidden) / 1e9)


def test_an_engines_profile_on_a_gpu_lists_its_kernels(cuda, monkeypatch, tmp_path):
    def row(key, device, microseconds):
        return SimpleNamespace(
            key=key, count=3, self_device_time_total=microseconds, device_type=SimpleNamespace(name=device)
        )

    rows = [row("cudaGraphLaunch", "CPU", 0), row("a_kernel", "CUDA", 6000)]
    profiler = SimpleNamespace(export_chrome_trace=len, key_averages=lambda: rows)
    monkeypatch.setattr(profiling, "profile", lambda activities: nullcontext(profiler))
    engine = SimpleNamespace(launches_from_python=False, session=lambda: lambda inputs: lambda: cuda.launch(1, 2))
    save_profile(cuda.workload(2).replace(engine=engine), tmp_path)
    assert (tmp_path / "operators.csv").read_text().splitlines()[1:] == ["a_kernel,1,2.0000"]
