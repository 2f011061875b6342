"""The names that users rely on. They are written out here, so that no change to the code can move them."""

import json
import re
import socket
from dataclasses import replace

import pytest
import torch

from pipeline.core.errors import Unsupported
from pipeline.core.settings import Settings, flatten
from pipeline.driver.cli import exit_codes
from pipeline.driver.config.grid import Composer, plain
from pipeline.driver.tracking.upload import upload
from pipeline.models.identity import model_digest
from pipeline.worker.steps.chain import final_workload
from tests.support.commands import SMALL, UNTRACKED, faulty
from tests.support.jobs import measured
from tests.support.reference import REFERENCE
from tests.support.results import paired

DEFAULTS = json.loads("""{
    "model": "resnet18", "weights": null, "weights_key": null, "trust_checkpoint": false,
    "input_shape": null, "inputs": null,
    "device": "auto", "threads": null, "allocator": "pinned", "cudnn_benchmark": false, "batch_size": 32, "prune": 0,
    "prune_method": "magnitude", "recovery": "none", "runtime": "eager", "precision": "default",
    "channels_last": false, "data.eval": null, "data.calibration": null, "data.classes": null,
    "data.transform": null, "data.limit": null, "data.evaluate": null, "data.higher_is_better": [],
    "data.lower_is_better": [], "baseline.model": null, "baseline.weights": null, "baseline.tolerance": 0.05,
    "stages": ["setup", "gpu_move", "batching", "pruning", "runtime", "timing_audit"], "cells": [],
    "measure.max_seconds": 10, "measure.threshold": 0.02, "measure.min_calls": 0, "measure.cold_cache": false,
    "profile": false, "seed": 0, "repeat": 0, "resume": false, "timeout_seconds": 7200,
    "cache_folder": ".pipeline_cache", "tracking.uri": null, "tracking.experiment": "inference",
    "tracking.enabled": true, "stage.pruning.exclude": [], "stage.pruning.round_to": 16,
    "stage.pruning.finetune.max_seconds": 600, "stage.pruning.finetune.max_steps": null,
    "stage.pruning.finetune.pruning_steps": 8, "stage.pruning.finetune.reconstruct": true,
    "stage.pruning.finetune.batch_size": 8, "stage.pruning.finetune.learning_rate": 0.001,
    "stage.pruning.finetune.train": null, "stage.timing_audit.matmul_size": null,
    "stage.timing_audit.matmul_products": 20, "stage.timing_audit.matmul_seconds": 0.5
}""")
VALUES = {
    "prune_method": "magnitude,global,2of4,channels",
    "runtime": "eager,compile,cuda_graph,sparse,onnxruntime,openvino,tensorrt",
    "precision": "default,fp32,tf32,fp16,bf16,int8",
    "allocator": "pinned,system",
    "measure": "default,quick,thorough",
}
# Those that only a GPU gives are in tests/gpu, and on the simulated device.
METRICS = """batch_size prune rounds latency_ms latency_low_ms latency_high_ms latency_per_sample_ms latency_p90_ms
latency_p99_ms first_call_ms throughput throughput_low throughput_high peak_memory_mb parameters gmacs size_mb
sparse_size_mb gflops matmul_share sparsity pruned_fraction layer.sparsity recovery.loss pruning.channel_ratio
recovery.seconds recovery.steps speedup speedup_low speedup_high top1 top5 agreement reference.top1 reference.top5
top1_drop top1_drop_low top1_drop_high top5_drop eval_images eval_skipped baseline.speedup baseline.speedup_low
baseline.speedup_high baseline.latency_ms runtime.prepare_seconds runtime.relative_error timing_audit.naive_ms
timing_audit.synchronized_ms timing_audit.naive_error_percent timing_audit.matmul.naive_ms
timing_audit.matmul.synchronized_ms timing_audit.matmul.naive_error_percent timing_audit.matmul.size
timing_audit.matmul.gflops jobs.done jobs.skipped jobs.failed adjusted.latency_ms adjusted.latency_ms_low
adjusted.latency_ms_high adjusted.throughput adjusted.throughput_low adjusted.throughput_high adjusted.speedup
adjusted.speedup_low adjusted.speedup_high"""
TAGS = """kind sweep outcome verdict pruning.verdict setup.clock findings baseline.verdict baseline.gate
runtime.precision runtime.provider runtime.threads checkpoint_sha256 model_sha256 input_shapes labels recovery.reused
pruning.2of4_layers pruning.2of4_kernel_layers timing_audit.matmul.dtype result_id cell machine decision
decided"""
STAGE_METRICS = "latency_ms latency_per_sample_ms throughput sparsity step_speedup step_speedup_low step_speedup_high"
SLEEPING = """
import time, torch
class Net(torch.nn.Module):
    def forward(self, x):
        time.sleep({})
        return x
"""


def test_keys_keep_their_names_and_defaults_and_are_all_documented():
    config = {k: v for k, v in flatten(plain(Composer().compose([]))).items() if not k.startswith("hydra")}
    assert {key: config[key] for key in DEFAULTS} == DEFAULTS
    assert not [key for key in config if not key.endswith("_target_") and f"| `{key}` |" not in REFERENCE]
    in_code = flatten(Settings().plain())
    assert all(config[key] == value for key, value in in_code.items() if key in config)


@pytest.mark.parametrize(("key", "values"), VALUES.items())
def test_values_keep_their_names(key, values):
    assert len(Composer().grid([f"{key}={values}", "prune=0.5"], True).specs) == len(values.split(","))


def test_exit_codes_keep_their_numbers():
    codes = [getattr(exit_codes, name) for name in ("DONE", "FAILED", "WRONG_USAGE", "NOT_GOOD_ENOUGH", "TOO_NOISY")]
    assert codes == [0, 1, 2, 3, 4]


def test_metrics_and_tags_keep_their_names_and_are_all_documented(cli, store, digits):
    recover = ("prune=0.5", "prune_method=channels,2of4", "recovery=finetune", "stage.pruning.finetune.max_steps=2")
    gate = ("baseline.model=" + digits.model[0].removeprefix("model="), "baseline.tolerance=0.99")
    done = cli("-m", *digits.arguments, *recover, *gate, "channels_last=true", "batch_size=2", "measure.min_calls=459")
    assert done.returncode == 0, done.stdout + done.stderr
    runs, stages = [run.data for run in store.search({})], DEFAULTS["stages"]
    metrics, tags = {name for run in runs for name in run.metrics}, {name for run in runs for name in run.tags}
    assert metrics >= {*METRICS.split(), *(f"{stage}.{name}" for stage in stages[1:] for name in STAGE_METRICS.split())}
    assert tags >= set(TAGS.split())
    assert {run.params.get("device") for run in runs} == {"cpu", None}

    def is_documented(name):
        forms = (name, re.sub(rf"^({'|'.join(stages)})\.", "STAGE.", name), name.replace(".matmul", ""))
        return name.startswith("mlflow.") or any(f"`{form}`" in REFERENCE for form in forms)

    assert not [name for name in metrics | tags if not is_documented(name)]


def from_the_command_line(*words):
    return Composer().grid(words, False).specs[0].settings


@pytest.mark.parametrize(
    "word",
    [
        "stage.pruning.exclude=[head]",
        "stage.pruning.round_to=4",
        "stage.pruning.finetune.pruning_steps=1",
        "stage.pruning.finetune.reconstruct=false",
        "stage.pruning.finetune.batch_size=3",
        "stage.pruning.finetune.learning_rate=0.1",
        "stage.pruning.finetune.max_steps=1",
        "seed=1",
        "data.limit=20",
    ],
)
def test_each_key_of_pruning_and_recovery_changes_the_model(folder, digits, word):
    usual = (*digits.arguments, "prune=0.3", "recovery=finetune", "stage.pruning.finetune.max_steps=2")
    usual += ("data.limit=40", f"prune_method={'channels' if 'round_to' in word else 'magnitude'}")
    with torch.no_grad():
        first, again, changed = (
            model_digest(final_workload(from_the_command_line(*usual, more, f"cache_folder=cache{n}")).model)
            for n, more in enumerate(("repeat=0", "repeat=1", word))
        )
    assert first == again != changed


def test_the_keys_of_the_audit_and_the_profile_take_effect(folder):
    def figures(*words):
        settings = from_the_command_line(*faulty(), "batch_size=1", *words)
        return measured(replace(settings, allocator="system"), folder).figures

    sized = figures("stage.timing_audit.matmul_size=96", "stage.timing_audit.matmul_products=3", "profile=true")
    flops = sized["timing_audit.matmul.gflops"] * sized["timing_audit.matmul.synchronized_ms"] * 1e6
    assert flops == pytest.approx(3 * 2 * 96**3) and (folder / "trace.json").exists()
    assert (
        figures("stage.timing_audit.matmul_size=null", "stage.timing_audit.matmul_seconds=1e-9")[
            "timing_audit.matmul.size"
        ]
        == 64
    )
    with pytest.raises(Unsupported, match="cold_cache=true needs a CUDA device"):
        figures("measure.cold_cache=true")


def test_the_baselines_tolerance_decides_the_gate(cli, folder):
    for name, seconds in (("old", 0.02), ("new", 0.03)):
        (folder / f"{name}.py").write_text(SLEEPING.format(seconds))
    gate = ("model=new.py:Net", "baseline.model=old.py:Net", "batch_size=1", "input_shape=[1]", *SMALL, UNTRACKED)
    assert [cli(*gate, f"baseline.tolerance={share}").returncode for share in (0.05, 0.99)] == [3, 0]


@pytest.mark.parametrize(
    ("flags", "best"),
    [
        ("", "large"),
        ("--objective latency", "single"),
        ("--max-latency-ms 60", "medium"),
        ("--max-memory-mb 500", "medium"),
        ("--min-throughput 150", "medium"),
        ("--min-throughput 150 --objective throughput", "large"),
        ("--min-throughput 1000", None),
        ("--max-top1-drop 6", "lossy"),
        ("--max-top1-drop 4", "lossy"),
        ("--max-top1-drop 4 --strict", "large"),
        ("--max-top1-drop 3.9", "large"),
        ("--max-drop 6", "lossy"),
    ],
)
def test_each_flag_of_recommend_decides_the_answer(cli, store, flags, best):
    drop = {"top1": 80, "top1_drop": 4, "top1_drop_low": 3, "top1_drop_high": 5, "eval_images": 2000}
    # 67, 160, 188 and 376 samples per second.
    for name, size, megabytes in (("single", 1, 100), ("medium", 8, 300), ("large", 32, 900)):
        upload(store, paired(name, settings={"batch_size": size}, figures={"peak_memory_mb": megabytes}), None)
    upload(store, paired("lossy", gain=2, settings={"batch_size": 32, "prune": 0.5}, figures=drop), None)
    done = cli("recommend", "--json", *flags.split())
    chosen = json.loads(done.stdout)["machines"][0]["best"]
    assert (done.returncode, chosen and chosen["name"]) == (0 if best else 3, best)


def test_the_ui_takes_the_port_that_it_is_given(cli, store):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("ui", "--port", port := taken.getsockname()[1])
    assert done.returncode == 2 and f"Port {port} cannot be used" in done.stderr
