"""The runtimes that need a GPU. These need neither Hydra nor MLflow."""

import pytest
import torch
from torch import nn

from pipeline.errors import Unsupported
from pipeline.stages.gpu_move import gpu_move
from pipeline.stages.pruning import pruning
from pipeline.stages.runtime import runtime
from tests.support.jobs import measured, settings_with, small_net, workload_of

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("name", "precision", "clock"),
    [
        *[("eager", precision, "cuda_events") for precision in ("fp32", "tf32", "fp16", "bf16")],
        ("compile", "fp16", "cuda_events"),
        ("cuda_graph", "fp32", "cuda_events"),
        ("onnxruntime", "fp32", "synchronized_host"),
        ("onnxruntime", "fp16", "synchronized_host"),
        ("tensorrt", "fp16", "synchronized_host"),
    ],
)
def test_a_runtime_runs_in_the_precision_that_was_asked(tmp_path, name, precision, clock):
    settings = settings_with(
        device="cuda", input_shape=(3, 64, 64), runtime=name, precision=precision, cache_folder=str(tmp_path)
    )
    try:
        job = measured(settings)
    except Unsupported as reason:
        if "pip install" not in str(reason) and "compute capability" not in str(reason):
            raise
        pytest.skip(str(reason))
    assert job.facts["runtime.precision"] == precision
    assert job.timings["runtime"].clock == job.timings["batching"].clock == clock


def test_each_replayed_graph_reads_its_own_inputs():
    settings = settings_with(device="cuda", runtime="cuda_graph")
    source = gpu_move(workload_of(small_net()), settings)
    replayed, other = runtime(source, settings), torch.rand_like(source.inputs)
    calls = [replayed.bind(other), replayed.bind()]
    wanted = [source.model(other), source.model(source.inputs)]
    torch.testing.assert_close([call() for call in calls], wanted, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize(("method", "precision", "form"), [("2of4", "fp16", "2:4"), ("magnitude", "fp32", "CSR")])
def test_sparse_formats_on_cuda(method, precision, form):
    if form == "2:4" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("2:4 needs compute capability 8.0")
    settings = settings_with(device="cuda", runtime="sparse", prune=0.5, prune_method=method, precision=precision)
    model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 128))
    converted = runtime(pruning(gpu_move(workload_of(model, (256,), 64), settings), settings), settings)
    assert (converted.facts["runtime.format"], converted.figures["runtime.sparse_share"]) == (form, 1)
