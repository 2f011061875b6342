"""The runtimes that need a GPU. `make gpu-check` also takes each from a job to an export."""

import pytest
import torch
from torch import nn

from pipeline.core.errors import Unsupported
from pipeline.stages.gpu_move import gpu_move
from pipeline.stages.pruning import pruning
from pipeline.stages.runtime import runtime
from tests.support.jobs import settings_with, small_net, workload_of

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["eager", "onnxruntime"])
def test_each_replayed_graph_reads_its_own_inputs(tmp_path, name):
    settings = settings_with(device="cuda", runtime=name, cuda_graph=True, cache_folder=str(tmp_path))
    source = gpu_move(workload_of(small_net()), settings)
    try:
        replayed, other = runtime(source, settings), torch.rand_like(source.inputs)
    except Unsupported as reason:
        if "pip install" not in str(reason):
            raise
        pytest.skip(str(reason))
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
