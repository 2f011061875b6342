"""Real engines, on the digits network and on small models with awkward inputs."""

import gc

import pytest
import torch
from torch import nn

from pipeline.core.errors import Unsupported, UserError
from pipeline.runtimes.onnx import onnxruntime
from pipeline.runtimes.pytorch import eager
from pipeline.runtimes.verification import relative_error
from pipeline.stages.runtime import runtime
from pipeline.workload import Workload
from tests.support.commands import UNTRACKED, results_in, unwrapped
from tests.support.jobs import measured, settings_with, small_net, workload_of


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.mark.xdist_group("engines")
@pytest.mark.parametrize(
    ("name", "precision"),
    [("onnxruntime", "fp32"), ("onnxruntime", "int8"), ("openvino", "fp32"), ("openvino", "int8")],
)
def test_an_engine_keeps_the_accuracy_and_says_what_it_ran(digits, cache, name, precision):
    job = measured(digits.settings(cache, runtime=name, precision=precision, batch_size=7))
    assert job.figures["top1"] == pytest.approx(digits.top1, abs=2 if precision == "int8" else 0.01)
    assert (job.facts["runtime.precision"], job.facts["runtime.threads"]) == (precision, "1")
    assert job.facts["runtime.provider"].startswith("CPU") and "fit_to_ship" not in job.facts
    assert job.figures["runtime.prepare_seconds"] > 0 and job.figures["gmacs"] > 0
    weights_mb = 4 * job.figures["parameters"] / 1e6
    if precision == "int8":
        assert job.figures["runtime.int8_share"] >= 0.75 and job.figures["size_mb"] < weights_mb / 2
    else:
        assert job.figures["size_mb"] >= 0.99 * weights_mb


@pytest.mark.xdist_group("engines")
def test_one_export_serves_every_batch_size_and_engine(digits, cache):
    for name, batch_size in (("onnxruntime", 1), ("openvino", 3)):
        measured(digits.settings(cache, runtime=name, batch_size=batch_size, data={"eval": None}))
    assert len(list(cache.glob("onnx/*/model.onnx"))) == 1


def test_int8_without_images_is_timed_but_not_fit_to_ship(tmp_path):
    settings = settings_with(runtime="onnxruntime", precision="int8", cache_folder=str(tmp_path))
    assert runtime(workload_of(small_net()), settings).facts["fit_to_ship"] == "false"


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 8), nn.Linear(8, 3)

    def forward(self, ids, mask, scale):
        features = (self.embed(ids) * mask[..., None]).sum(dim=1) * scale
        return {"logits": self.head(features), "extra": (features, None)}


@pytest.mark.xdist_group("engines")
@pytest.mark.parametrize("name", ["onnxruntime", "openvino"])
def test_mixed_inputs_and_nested_outputs_pass_through_an_engine(cache, name):
    def inputs(size):
        return {"ids": torch.randint(50, (size, 5)), "mask": torch.rand(size, 5) > 0.3, "scale": 2}

    torch.manual_seed(0)
    model = Text().eval().requires_grad_(False)
    source = Workload(model=model, inputs=inputs(4), make_inputs=inputs, batch_size=4)
    converted = runtime(source, settings_with(runtime=name, cache_folder=str(cache / "text")))
    given = [inputs(4), inputs(4)]
    calls = [converted.bind(batch) for batch in given]  # each has inputs and outputs of its own
    gc.collect()
    torch.testing.assert_close([call() for call in calls], [model(**batch) for batch in given])


class FixedBatch(nn.Linear):
    def forward(self, x):
        return super().forward(x.view(3, 4))


def test_a_model_that_fixes_its_batch_size_is_exported_for_that_size(tmp_path):
    source = workload_of(FixedBatch(4, 2), (4,), batch_size=3)
    converted = runtime(source, settings_with(runtime="onnxruntime", cache_folder=str(tmp_path)))
    torch.testing.assert_close(converted.bind()(), source.bind()())


class TwoFaced(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (1.01 if torch.compiler.is_compiling() else 1)


def test_a_wrong_answer_fails_the_job(tmp_path):
    with pytest.raises(UserError, match="wrong answers") as raised:
        runtime(workload_of(TwoFaced(4, 2), (4,)), settings_with(runtime="onnxruntime", cache_folder=str(tmp_path)))
    assert not isinstance(raised.value, Unsupported)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_falling_back_to_another_provider_fails_the_job(tmp_path, monkeypatch):
    if "TensorrtExecutionProvider" in onnxruntime.library().get_available_providers():
        pytest.skip("there is a TensorRT provider")
    monkeypatch.setattr(onnxruntime.OnnxRuntime, "providers", lambda *_: [("TensorrtExecutionProvider", {})])
    with pytest.raises(UserError, match="fell back"):
        runtime(workload_of(nn.Linear(4, 2), (4,)), settings_with(runtime="onnxruntime", cache_folder=str(tmp_path)))


def test_the_error_is_relative_and_zeros_prove_nothing():
    tiny = torch.full((4,), 1e-14)
    assert relative_error([1.5 * tiny], [tiny]) == pytest.approx(0.5)
    assert relative_error([tiny * torch.nan], [tiny]) == torch.inf
    assert relative_error([0 * tiny], [0 * tiny]) is None


def test_two_versions_of_a_model_each_really_compile_with_their_own_weights():
    sources = [workload_of(nn.Sequential(nn.Linear(8, 8), nn.Tanh()), (8,)) for _ in range(2)]
    compiled, other = [runtime(source, settings_with(runtime="compile")) for source in sources], torch.randn(1, 8)
    for source, converted in zip(sources, compiled, strict=True):
        assert converted.figures["runtime.graphs"] == 1
        with converted.active(), torch.compiler.set_stance("fail_on_recompile"):
            torch.testing.assert_close(converted.bind(other)(), source.model(other))


def test_a_model_that_does_not_compile_is_not_passed_off_as_compiled():
    class Opaque(nn.Linear):
        @torch.compiler.disable
        def forward(self, x):
            return super().forward(x)

    with pytest.raises(Unsupported, match="compiled none"):
        runtime(workload_of(Opaque(4, 4), (4,)), settings_with(runtime="compile"))


def test_sparse_layers_answer_as_dense_ones_do():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 8, (3, 5), stride=2, padding=(1, 0), dilation=(2, 1)),
        nn.Conv2d(8, 8, 3, groups=8),
        nn.Flatten(2),
        nn.Linear(20, 16),
        nn.TransformerEncoderLayer(16, 2, 32, batch_first=True),
    )
    for weight in model.parameters():
        weight.data[torch.rand_like(weight) < 0.5] = 0
    source = workload_of(model, batch_size=2)
    converted = runtime(source, settings_with(runtime="sparse"))
    with converted.active():
        torch.testing.assert_close(converted.bind()(), source.bind()())
    in_csr, dense = 360 + 320 + 2 * 512, 72 + 768 + 256
    assert converted.figures["runtime.sparse_share"] == pytest.approx(in_csr / (in_csr + dense))


def test_half_precision_and_channels_last_leave_the_source_alone(monkeypatch):
    monkeypatch.setattr(eager, "_slowdown", lambda dtype: 1)
    source = workload_of(small_net())
    converted = runtime(source, settings_with(precision="bf16", channels_last=True))
    assert converted.facts["runtime.precision"] == "bf16" and converted.bind()().dtype == torch.bfloat16
    assert converted.model[3].weight.is_contiguous(memory_format=torch.channels_last)
    assert source.model[3].weight.dtype == torch.float32 and source.model[3].weight.is_contiguous()


def test_emulated_half_precision_is_skipped_after_a_probe(monkeypatch):
    monkeypatch.setattr(eager, "_slowdown", lambda dtype: 130)
    with pytest.raises(Unsupported, match="emulates fp16"):
        runtime(workload_of(small_net()), settings_with(precision="fp16"))


def test_a_missing_engine_is_answered_with_the_install_command(monkeypatch):
    monkeypatch.setattr("pipeline.core.errors.find_spec", lambda name: None)
    with pytest.raises(Unsupported, match=r'pip install ".\[openvino\]"; anywhere else: pip install .*"openvino>='):
        runtime(workload_of(small_net()), settings_with(runtime="openvino"))


def test_what_cannot_work_here_is_skipped_and_the_sweep_goes_on(cli, folder, digits):
    done = cli("-m", *digits.model, UNTRACKED, "prune=0.9", "runtime=cuda_graph,sparse", "precision=int8,default")
    assert done.returncode == 0
    assert [result.outcome for result in results_in(folder)] == ["skipped", "skipped", "skipped", "done"]
    assert "needs a CUDA device" in unwrapped(done.stdout) and "has no int8" in unwrapped(done.stdout)


def test_an_engine_before_batching_is_refused(cli):
    done = cli("stages=[setup,runtime,batching]", "runtime=openvino")
    assert (done.returncode, "Put batching before runtime" in done.stderr) == (2, True)


def test_int8_products_of_fixed_shapes_run_in_int8(tmp_path):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.GELU(), torch.nn.Linear(64, 32))
    asked = settings_with(runtime="onnxruntime", precision="int8", cache_folder=str(tmp_path))
    assert runtime(workload_of(layers, (5, 32)), asked).figures["runtime.int8_share"] == 1
