"""Every name that the reference lists is frozen in promised_names.toml, and the product really has it."""

import re
import tomllib
from dataclasses import fields, replace
from pathlib import Path

import pytest

import pipeline
from pipeline import plugins
from pipeline.core.results.result import Result
from pipeline.core.settings import flatten
from pipeline.driver.cli.main import COMMANDS
from pipeline.driver.config.grid import Composer, plain
from pipeline.driver.decision.record import Decision, MachineDecision
from pipeline.worker.steps.rebuild import _with_secrets
from tests.support.jobs import measured, settings_in
from tests.support.reference import documented_names
from tests.support.tiny_hf import sentences, write_clips
from tests.test_contract import METRICS, STAGE_METRICS, TAGS

TESTS = Path(__file__).parent
PROMISED = {table: text.split() for table, text in tomllib.loads((TESTS / "promised_names.toml").read_text()).items()}
PUBLIC = "Aggregate Result Settings Unsupported UserError Workload read_result"
FOR_PLUG_INS = """Aggregate Architecture Cache Calibration Engine FlatModel Inputs Loader Method Metric Runtime Scores
Session Target Task TaskTraits Unsupported UserError Workload converting tensors_in with_tensors workload_digest"""
# The jobs below must log these. The other names need a GPU, a race or a store, and the tests of those spell them out.
OF_THESE_JOBS = """server.rate server.requests server.mean_batch server.latency_mean_ms server.latency_p50_ms
server.latency_p99_ms server.max_rate server.max_rate_low server.max_rate_high server.headroom server.headroom_low
server.headroom_high server.capacity server.service_ms server.valid server.never_missed server.samples disturbed_share
top5_drop_low top5_drop_high wer reference.wer wer_drop word_agreement word_agreement_drop output_match
output_match_drop cosine cosine_drop eval_seen seen_by_fit eval.NAME reference.eval.NAME eval_change.NAME
eval_change_low.NAME eval_change_high.NAME eval_samples.NAME holdout.loss holdout.loss_low holdout.loss_high
holdout.samples holdout.metric output_error runtime.streams scored_output timed_on length_changes_answers"""
OWN = """
import copy, torch

class Net(torch.nn.Linear):
    input_shape = (4,)
    def __init__(self):
        super().__init__(4, 3)
    def forward(self, x):
        return {"features": x, "logits": super().forward(x)}

def samples():
    return [(torch.full((4,), n / 9), n % 3) for n in range(9)]

def evaluate(predict):
    return {"NAME": predict(torch.eye(4))["logits"][:, 0]}

def copied(workload):
    return workload.replace(model=copy.deepcopy(workload.model))
"""


def test_the_reference_lists_exactly_the_promised_names():
    assert {table: set(names) for table, names in documented_names().items()} == {
        table: set(names) for table, names in PROMISED.items()
    }


def test_commands_keys_fields_and_public_types_exist():
    keys = set(flatten(plain(Composer().compose([])))) | {"model_args", "measure", "preset"}
    assert set(PROMISED["Keys: key"]) <= keys
    assert set(PROMISED["Commands: command"]) <= set(COMMANDS)
    assert set(PROMISED["result.json: field"]) <= {field.name for field in fields(Result)}
    assert set(PROMISED["decision.json: field"]) <= {field.name for field in fields(Decision) + fields(MachineDecision)}
    assert all(getattr(pipeline, name) and name in pipeline.__all__ for name in PUBLIC.split())
    assert all(getattr(plugins, name) and name in plugins.__all__ for name in FOR_PLUG_INS.split())


def test_a_hidden_argument_is_read_from_its_variable(monkeypatch):
    monkeypatch.setenv("PIPELINE_MODEL_ARGS_API_KEY", "given")
    hidden = pipeline.core.redaction.redact_tree({"api_key": "secret"})
    assert _with_secrets(hidden) == ({"api_key": "given"}, [])


@pytest.mark.filterwarnings("ignore")
def test_jobs_of_each_kind_log_their_names(folder, digits, tiny):
    (folder / "own.py").write_text(OWN)
    (folder / "texts.txt").write_text("\n".join(sentences(6)))
    write_clips("clips", 2)
    (folder / "clips/metadata.csv").write_text("file_name,transcription\n0.wav,a\n1.wav,b\n")
    own = settings_in(folder, "own.py:Net", {"evaluate": "own.py:evaluate"}, stages=("setup", "batching", "copied"))
    fitted = {"prune": 0.5, "recovery": "batchnorm"}
    served = {"scenario": "server", "rate": 2000.0, "latency_limit_ms": 1000, "streams": 2}
    jobs = [
        replace(own, stage=own.stage | {"copied": {"_target_": "own.py:copied"}}),
        settings_in(folder, "own.py:Net", {"eval": "own.py:samples"}, **served),
        digits.settings(folder, {"eval": "calibration", "limit": 40, "holdout": 10}, **fitted),
        digits.settings(folder, {"eval": "calibration", "limit": 40}, **fitted),
        digits.settings(folder, {"limit": 40}, prune=0.5),
        settings_in(folder, tiny("speech"), {"eval": "clips"}),
        settings_in(folder, tiny("encoder"), {"eval": "texts.txt"}, length=4),
        settings_in(folder, tiny("tagger"), {"eval": "texts.txt"}, task="other"),
    ]
    logged = {name for job in map(measured, jobs) for name in (*job.figures, *job.facts)}
    assert set(OF_THESE_JOBS.split()) - logged == set()


def test_no_metric_or_tag_is_left_without_a_test():
    covered = {*METRICS.split(), *TAGS.split(), *OF_THESE_JOBS.split(), "STAGE.verdict", "STAGE.clock"}
    covered |= {f"STAGE.{name}" for name in STAGE_METRICS.split()}
    tests = "".join(file.read_text() for file in TESTS.rglob("test_*.py"))
    names = {*PROMISED["In MLflow: metrics"], *PROMISED["In MLflow: tags"]} - covered
    # A name such as race.ID ends in a placeholder.
    beginnings = {name: re.sub(r"[A-Z]+$", "", name) for name in names}
    assert not [name for name, beginning in beginnings.items() if f'"{beginning}' not in tests]
