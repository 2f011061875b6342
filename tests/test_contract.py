"""The names that users rely on. They are written out here, so that no change to the code can move them."""

import json
import re
from pathlib import Path

import pytest

import pipeline
from pipeline.cli import exit_codes
from pipeline.cli.main import COMMANDS
from pipeline.config.grid import Composer, plain
from pipeline.report import flat
from pipeline.settings import Settings, flatten
from tests.support.commands import UNTRACKED, results_in

REFERENCE = (Path(__file__).parents[1] / "docs/reference.md").read_text()
DEFAULTS = json.loads("""{
    "model": "resnet18", "weights": null, "trust_checkpoint": false, "input_shape": null, "inputs": null,
    "device": "auto", "threads": null, "allocator": "pinned", "batch_size": 32, "prune": 0,
    "prune_method": "magnitude", "recovery": "none", "runtime": "eager", "precision": "default",
    "channels_last": false, "data.eval": null, "data.calibration": null, "data.classes": null,
    "data.transform": null, "data.limit": null, "baseline.model": null, "baseline.weights": null,
    "stages": ["setup", "gpu_move", "batching", "pruning", "runtime", "timing_audit"],
    "measure.max_seconds": 10, "measure.threshold": 0.02, "seed": 0, "repeat": 0, "resume": false,
    "tracking.uri": null, "tracking.experiment": "inference", "tracking.enabled": true
}""")
VALUES = {
    "prune_method": "magnitude,global,2of4,channels",
    "runtime": "eager,compile,cuda_graph,sparse,onnxruntime,openvino,tensorrt",
    "precision": "default,fp32,tf32,fp16,bf16,int8",
    "allocator": "pinned,system",
    "measure": "default,quick,thorough",
}
METRICS = """batch_size prune latency_ms latency_p90_ms latency_p99_ms throughput first_call_ms peak_memory_mb
parameters gmacs size_mb sparsity pruned_fraction speedup speedup_low speedup_high top1 top5 agreement top1_drop
baseline.speedup baseline.speedup_low baseline.speedup_high timing_audit.naive_ms timing_audit.synchronized_ms
timing_audit.matmul.naive_ms timing_audit.matmul.synchronized_ms"""
STAGE_METRICS = "latency_ms latency_per_sample_ms throughput sparsity step_speedup step_speedup_low step_speedup_high"


def test_keys_keep_their_names_and_defaults_and_are_all_documented():
    config = {k: v for k, v in flatten(plain(Composer().compose([]))).items() if not k.startswith("hydra")}
    assert {key: config[key] for key in DEFAULTS} == DEFAULTS
    assert not [key for key in config if not key.endswith("_target_") and f"| `{key}` |" not in REFERENCE]
    in_code = flatten(Settings().plain())
    assert all(config[key] == value for key, value in in_code.items() if key in config)


@pytest.mark.parametrize(("key", "values"), VALUES.items())
def test_values_keep_their_names(key, values):
    assert len(Composer().grid([f"{key}={values}", "prune=0.5"], True).cells) == len(values.split(","))


def test_commands_exit_codes_and_the_python_api():
    assert set(COMMANDS) >= {"ui", "report", "compare", "recommend", "export", "sync", "doctor"}
    codes = [getattr(exit_codes, name) for name in ("DONE", "FAILED", "WRONG_USAGE", "NOT_GOOD_ENOUGH", "TOO_NOISY")]
    assert codes == [0, 1, 2, 3, 4]
    assert set(pipeline.__all__) >= {"Result", "Settings", "Unsupported", "UserError", "Workload", "read_result"}
    assert all(getattr(pipeline, name) for name in pipeline.__all__)


def test_metrics_and_tags_keep_their_names_and_are_all_documented(cli, folder, digits):
    every_part = ("prune=0.5", "recovery=batchnorm", "channels_last=true", "baseline.weights=none", "batch_size=2")
    done = cli(*digits.arguments, *every_part, "baseline.tolerance=0.99", "measure.min_calls=459", UNTRACKED)
    assert done.returncode == 0, done.stdout + done.stderr
    (result,) = results_in(folder)
    metrics, tags, stages = set(flat.metrics(result)), set(flat.tags(result)), DEFAULTS["stages"]
    assert metrics >= {*METRICS.split(), *(f"{stage}.{name}" for stage in stages[1:] for name in STAGE_METRICS.split())}
    assert tags >= {
        "kind",
        "sweep",
        "outcome",
        "verdict",
        "baseline.verdict",
        "findings",
        "pruning.verdict",
        "setup.clock",
    }
    assert flat.params(result)["device"] == "cpu"

    def is_documented(name):
        forms = (name, re.sub(rf"^({'|'.join(stages)})\.", "STAGE.", name), name.replace(".matmul", ""))
        return any(f"`{form}`" in REFERENCE for form in forms)

    assert not [name for name in metrics | tags if not is_documented(name)]
