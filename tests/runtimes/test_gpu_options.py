"""What is meant for a GPU, as far as a CPU can run it."""

import runpy
import subprocess
import sys
from dataclasses import replace
from functools import partial

import onnx
import pytest
import torch
import transformers
from torch import nn

from pipeline.core.errors import Unsupported
from pipeline.driver.config.grid import Composer
from pipeline.export.loader import write_loader
from pipeline.runtimes.onnx import onnxruntime, tensorrt
from pipeline.runtimes.pytorch import eager
from pipeline.runtimes.runtime import LOADERS
from pipeline.stages import runtime as stage
from pipeline.stages.runtime import checked_runtime, runtime, target_of
from pipeline.workload.engine import Loader
from pipeline.workload.flags import Flags, tf32_in_effect
from tests.support.jobs import export_here, exported, measured, settings_in, settings_with, small_net, workload_of

GPU = torch.device("cuda:0")


@pytest.fixture(autouse=True)
def _half_precision_is_not_skipped(monkeypatch):
    monkeypatch.setattr(eager, "_slowdown", lambda dtype: 1)


def test_autocast_keeps_the_weights_and_is_exported(digits, tmp_path):
    settings = digits.settings(tmp_path, precision="bf16", autocast=True)
    job, _, loader = exported(settings, tmp_path / "out")
    assert (job.facts["runtime.precision"], job.facts["runtime.autocast"]) == ("bf16", "true")
    assert job.figures["size_mb"] >= 4 * job.figures["parameters"] / 1e6
    assert job.figures["top1"] == pytest.approx(digits.top1, abs=2) and job.figures["runtime.relative_error"] > 1e-4
    assert loader["load"]()(torch.rand(*loader["INPUTS"]["input_0"]))[0].dtype == torch.bfloat16


def test_autocast_that_reaches_no_layer_is_not_passed_off_as_half_precision():
    with pytest.raises(Unsupported, match="runs no layer"):
        runtime(workload_of(nn.LayerNorm(4), (4,)), settings_with(precision="bf16", autocast=True))


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_outputs_beyond_fp16_leave_the_conversion_unchecked(scale):
    model = small_net()
    for parameter in model[-1].parameters():
        parameter.data *= scale
    converted = runtime(workload_of(model), settings_with(precision="fp16"))
    assert "unchecked" in converted.notes[-1] and "runtime.relative_error" not in converted.figures


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"runtime": "openvino", "precision": "bf16", "autocast": True}, "has no autocast"),
        ({"runtime": "sparse", "cuda_graph": True}, "has no cuda_graph"),
        ({"runtime": "onnxruntime", "cuda_graph": True}, "needs a CUDA device"),
        ({"runtime": "compile", "compile_mode": "reduce-overhead"}, "needs a CUDA device"),
    ],
)
def test_an_option_is_never_ignored(asked, said):
    with pytest.raises(Unsupported, match=said):
        checked_runtime(settings_with(**asked), torch.device("cpu"))


@pytest.mark.parametrize("word", ["autocast=true", "compile_mode=max-autotune"])
def test_an_option_for_no_cell_is_refused(cli, word):
    done = cli(word)
    assert (done.returncode, "does nothing without" in done.stderr) == (2, True)


def test_the_compilers_mode_reaches_it(monkeypatch):
    modes, compile_ = [], torch.compile
    quick = partial(compile_, backend="eager")
    monkeypatch.setattr(torch, "compile", lambda model, mode, **more: (modes.append(mode), quick(model, **more))[1])
    runtime(workload_of(nn.Tanh(), (8,)), settings_with(runtime="compile", compile_mode="max-autotune"))
    assert set(modes) == {"max-autotune-no-cudagraphs"}


@pytest.mark.parametrize("name", ["eager", "onnxruntime", "openvino"])
def test_the_first_call_is_the_engines_own_first(tmp_path, monkeypatch, name):
    (tmp_path / "net.py").write_text("import torch\ndef build(): return torch.nn.Conv2d(3, 3, 1)")
    monkeypatch.setattr(stage, "verified", lambda converted, *_: (seen.append(converted.figures), converted)[1])
    seen, asked = [], {"runtime": name, "channels_last": name == "eager", "start_folder": str(tmp_path)}
    job = measured(settings_with(model="net.py:build", input_shape=(3, 8, 8), **asked))
    assert job.figures["first_call_ms"] == seen[0]["first_call_ms"] != job.timings["runtime"].warmup_ms[0]


def test_a_model_may_set_the_newer_tf32_switches(tmp_path):
    with Flags(tf32=False).applied():  # which puts all back afterwards
        torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.rnn.fp32_precision = "tf32"
        with Flags(tf32=True).applied():
            assert tf32_in_effect() == (True, True)
        assert tf32_in_effect() == (True, False)
        asked = settings_with(runtime="onnxruntime", cache_folder=str(tmp_path))
        assert runtime(workload_of(nn.Linear(4, 2), (4,)), asked).figures["runtime.relative_error"] < 1e-5


def test_a_two_of_four_export_fills_the_table_of_operators(tmp_path, monkeypatch):
    source, kind = workload_of(nn.Linear(4, 2), (4,)), torch.sparse.SparseSemiStructuredTensorCUSPARSELT
    monkeypatch.setattr(kind, "SPARSE_DISPATCH", None, raising=False)
    torch.export.save(torch.export.export(source.model, (source.inputs,)), tmp_path / "model.pt2")
    loader = Loader("torch", LOADERS / "two_of_four.py.jinja", ("torch",))
    write_loader(loader, source, target_of(settings_with(), source.device), "", tmp_path, False, False)
    runpy.run_path(str(tmp_path / "load.py"))["_load"](for_any_shape=False)
    assert torch.ops.aten.linear in kind.SPARSE_DISPATCH


@pytest.mark.parametrize("streams", [1, 2])
@pytest.mark.parametrize(("name", "template"), [("eager", "torch"), ("eager", "cuda_graph"), ("compile", "cuda_graph")])
def test_the_loaders_for_cuda_use_no_name_that_they_lack(tmp_path, name, template, streams):
    target = target_of(settings_with(runtime=name, streams=streams, compile_mode="max-autotune"), GPU)
    loader = Loader("torch", LOADERS / f"{template}.py.jinja", ("torch",))
    write_loader(loader, workload_of(nn.Linear(4, 2), (4,)), target, "", tmp_path, False, False)
    found = subprocess.run([sys.executable, "-m", "ruff", "check", "--select=F821", tmp_path], capture_output=True)
    assert found.returncode == 0, found.stdout
    assert ("max-autotune" in (tmp_path / "load.py").read_text()) == (name == "compile")


@pytest.mark.xdist_group("engines")
def test_an_engine_that_is_tied_to_its_buffers_answers_and_exports(digits, tmp_path, monkeypatch):
    """The CPU's provider captures no graph, but all else is as on a GPU."""
    monkeypatch.setattr(stage, "refuse_unheeded_options", lambda *_: None)
    job, manifest, loader = exported(
        digits.settings(tmp_path, runtime="onnxruntime", cuda_graph=True), tmp_path / "out"
    )
    assert job.figures["top1"] == pytest.approx(digits.top1) and manifest["check"]["relative_error"] < 1e-5
    assert "runtime.cuda_graph" not in job.facts  # The tag is read back from the provider.
    images, predict = torch.rand(5, *loader["INPUTS"]["input_0"][1:]).numpy(), loader["load"]()
    torch.testing.assert_close(predict(images)[0][3:], predict(images[3:])[0])


class OnTheCpu:
    """TensorRT's steps, with the CPU's provider in its place."""

    def __init__(self, monkeypatch):
        self.gpu, self.built = "Card A", []
        monkeypatch.setattr(tensorrt.TensorRt, "check", lambda *_: None)
        monkeypatch.setattr(tensorrt, "PROVIDER", onnxruntime.CPU)
        monkeypatch.setattr(tensorrt, "providers_for", self.providers)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: self.gpu)

    def providers(self, target, plans):
        if not any(plans.iterdir()):
            (plans / "a.engine").write_bytes(bytes(1_000_000))
            self.built.append(self.gpu)
        return [(onnxruntime.CPU, {})]


@pytest.mark.xdist_group("engines")
def test_tensorrts_plan_belongs_to_its_gpu_and_is_sized_and_exported(digits, tmp_path, monkeypatch):
    fake, settings = OnTheCpu(monkeypatch), digits.settings(tmp_path, runtime="tensorrt", precision="int8", streams=2)
    job = measured(settings)
    assert job.figures["top1"] == pytest.approx(digits.top1, abs=2) and job.figures["runtime.int8_share"] == 1
    assert job.figures["size_mb"] > job.figures["runtime.plan_mb"] == 1 == job.figures["runtime.tensorrt_share"]
    monkeypatch.setattr("pipeline.export.contents._pinned", list)
    assert "plans/a.engine" in export_here(settings, job, tmp_path / "out")["files"]
    fake.gpu = "Card B"
    measured(replace(settings, streams=1))
    assert fake.built == ["Card A", "Card B"]

    # TensorRT's rules for explicit quantisation: int8 alone, no offsets, and none of ONNX Runtime's own operators.
    graph = onnx.load(tmp_path / "out/model.onnx").graph
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    offsets = [values[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert offsets and all(offset.dtype == "int8" and not offset.any() for offset in offsets)
    assert {node.domain for node in graph.node} == {""}


@pytest.mark.xdist_group("engines")
def test_a_model_that_tensorrt_leaves_to_others_is_skipped(digits, tmp_path, monkeypatch):
    OnTheCpu(monkeypatch)
    share_run_by = tensorrt.share_run_by
    monkeypatch.setattr(tensorrt, "share_run_by", lambda _, *files: share_run_by("TensorrtExecutionProvider", *files))
    with pytest.raises(Unsupported, match="took only 0%"):
        measured(digits.settings(tmp_path, runtime="tensorrt"))


def test_tensorrt_is_asked_for_what_the_job_is(tmp_path, monkeypatch):
    asked = settings_with(runtime="tensorrt", precision="bf16", prune=0.5, prune_method="2of4", cuda_graph=True)
    (_, options), _ = tensorrt.providers_for(target_of(asked, GPU), tmp_path)
    switched_on = {name.split("_")[1] for name, value in options.items() if value == "True"}
    assert switched_on == {"bf16", "sparsity", "cuda", "engine"}
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    with pytest.raises(Unsupported, match="cannot be kept from TF32"):
        checked_runtime(settings_with(runtime="tensorrt", precision="fp32"), GPU)


def test_an_export_of_one_length_takes_texts_of_any(tiny, folder, monkeypatch):
    monkeypatch.setattr(stage, "refuse_unheeded_options", lambda *_: None)
    settings = settings_in(folder, tiny("sentiment"), runtime="onnxruntime", cuda_graph=True)
    loader, texts = exported(settings, folder / "out")[2], ["good", "a bad film"]
    inputs = transformers.AutoTokenizer.from_pretrained(tiny("sentiment"))(texts, padding=True, return_tensors="pt")
    wanted = transformers.AutoModelForSequenceClassification.from_pretrained(tiny("sentiment"))(**inputs).logits
    torch.testing.assert_close(torch.tensor(loader["load"](raw=True)(texts)), wanted, atol=1e-4, rtol=0)


def test_a_job_is_not_named_for_an_option_that_it_does_not_use():
    cells = Composer().grid(["autocast=true,false", "precision=fp32,fp16"], multirun=True).specs
    assert [(c.settings.precision, c.settings.autocast) for c in cells] == [
        ("fp32", False),
        ("fp16", True),
        ("fp16", False),
    ]
