"""The search's decisions, on a made-up machine whose speeds and losses are known."""

import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.core.results.metrics import Metric
from pipeline.core.results.profile import Profile
from pipeline.core.settings.sections import DataSettings, Int8Settings
from pipeline.driver.decision.limits import HEADLINE, Limits
from pipeline.driver.search.budget import Budget
from pipeline.driver.search.space import Space
from pipeline.driver.search.steps import search
from pipeline.driver.search.trials import Trial, Trials
from tests.support.results import paired

TOP1 = Metric("top1", "top-1", "%", "higher", is_headline=True)
AGREEMENT = Metric("agreement", "agreement", "%", "higher", is_headline=True, is_relative=True)
TRANSFORMER = Profile(
    **{"build_seconds": 1, "sample_seconds": 0.015, "threads": 1, "own_evaluation_seconds": 0},
    **{"calibration_samples": 2000, "eval_samples": 1000, "metrics": [TOP1, AGREEMENT]},
    **{"convolution_share": 0, "feedforward_share": 0.66, "block_share": 0.98},
)
GAINS = {"eager": 1, "onnxruntime": 2, "openvino": 1.8}
JOB_SECONDS = 15


class Machine:
    """int8 doubles the speed and changes `int8_loss` percent of the answers; pruning changes 60 times its cube."""

    def __init__(self, given=(), int8_loss=0.5, seconds=900, profile=TRANSFORMER, **limits):
        self.now, self.int8_loss, space = 0.0, int8_loss, Space({"batch_size": [1], **dict(given)})
        budget = Budget(seconds, profile, 0, clock=lambda: self.now)
        self.trials = Trials(space, budget, Limits(**limits))
        engines = list(filter(self.can_run, space.engines(profile)))
        for step_trials in search(self.trials, engines):
            for trial in step_trials:
                if self.trials.ended and self.trials.seconds_for(trial) < JOB_SECONDS:
                    self.trials.leave_out(trial, was_out_of_time=True)
                else:
                    self.trials.tell(trial, self.measured(trial))
            assert len(self.trials.ended) < 60

    def can_run(self, engine):
        precisions = ("default",) if engine["runtime"] == "eager" else ("default", "int8")
        return engine["runtime"] in GAINS and engine["precision"] in precisions

    def gain_and_loss(self, values):
        is_int8, pruned = values.get("precision") == "int8", values.get("prune", 0)
        in_float = values.get("int8.float_share", 0)
        gain = GAINS[values.get("runtime", "eager")] * (1 + is_int8 * (1 - in_float)) / (1 - 0.8 * pruned)
        gain *= 0.8 if values.get("quantization") == "dynamic" else 1
        return gain, math.hypot(is_int8 * self.int8_loss * 0.1 ** (10 * in_float), 60 * pruned**3)

    def measured(self, trial):
        values, in_float = trial.values, trial.values.get("int8.float_share", 0)
        gain, changed = self.gain_and_loss(values)
        figures = {"runtime.relative_error": 0.05 if "precision" in values else 1e-6}
        if self.trials.budget.holdout and gain != 1 and gain >= self.trials.cutoffs(trial).least_speedup:
            figures |= {"holdout.loss": changed, "holdout.samples": 500}
        if trial.is_scored:
            figures |= {"top1": 90 - changed / 4, "reference.top1": 90, "agreement": 100 - changed, "eval_images": 1000}
        self.now += JOB_SECONDS
        chosen = {key: value for key, value in values.items() if "." not in key}
        chosen |= {"screening": not trial.is_scored, "data": DataSettings(holdout=500)}
        chosen["int8"] = Int8Settings(values.get("int8.ranges", "extremes"), in_float)
        facts = {"holdout.metric": "probability_match", "model_sha256": repr(values)}
        made = paired(repr(values), gain=None if gain == 1 else gain, settings=chosen, figures=figures, facts=facts)
        return replace(made, ended_at=made.started_at + JOB_SECONDS)

    @property
    def best(self):
        return self.trials.leader.values

    def scored(self):
        return [trial.values for trial in self.trials.configurations if trial.is_scored]


def test_it_prunes_as_far_as_the_changed_answers_allow_and_scores_few():
    machine = Machine()
    # 2.5% of the answers may change, which a share of 0.34 does.
    assert (machine.best["runtime"], machine.best["precision"]) == ("onnxruntime", "int8")
    assert 0.28 <= machine.best["prune"] <= 0.34 and len(machine.scored()) <= 4
    assert machine.best["stage.pruning.timed_in"] == "onnxruntime/int8/static"


def test_an_int8_that_loses_too_much_is_repaired():
    assert Machine({"prune": [0]}, int8_loss=8).best["int8.float_share"] == 0.1


def test_a_repair_keeps_to_the_users_list():
    assert Machine({"prune": [0], "int8.float_share": [0, 0.2]}, int8_loss=8).best["int8.float_share"] == 0.2


def test_with_no_room_for_a_loss_an_exact_conversion_wins():
    assert Machine(max_drop={HEADLINE: 0}).best == {"batch_size": 1, "runtime": "onnxruntime"}


def test_without_data_nothing_lossy_wins_or_is_scored():
    machine = Machine(profile=replace(TRANSFORMER, calibration_samples=0, eval_samples=0, metrics=[]))
    assert machine.best == {"batch_size": 1, "runtime": "onnxruntime"} and not machine.scored()


@pytest.mark.parametrize(("limits", "size"), [({}, 32), ({"max_latency_ms": 14}, 8)])
def test_the_batch_size_follows_the_limits(limits, size):
    machine = Machine({"prune": [0], "batch_size": [1, 8, 32]}, **limits)
    assert machine.best["batch_size"] == size and machine.trials.leader.is_scored


CHOICES = {
    "runtime": [["openvino"], ["eager", "onnxruntime"]],
    "precision": [["int8"], ["default"]],
    "quantization": [["dynamic"]],
    "prune": [[0], [0.2], [0, 0.1, 0.5]],
    "prune_method": [["layers"], ["magnitude", "feedforward"]],
    "recovery": [["finetune"], ["none"]],
    "batch_size": [[4], [2, 16]],
    "threads": [[1, 2]],
    "int8.ranges": [["mean"], ["extremes", "mean"]],
}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.fixed_dictionaries({}, optional={key: st.sampled_from(options) for key, options in CHOICES.items()}),
    st.sampled_from([0.1, 3, 50]),
    st.sampled_from([60, 200, 900]),
)
def test_every_trial_keeps_to_what_the_user_set_and_to_the_time(given, int8_loss, seconds):
    machine = Machine(given, int8_loss, seconds)
    for values in (trial.values for trial in machine.trials.configurations):
        for key, default in {"runtime": "eager", "precision": "default", "prune": 0, "batch_size": None}.items():
            assert values.get(key, default) in given.get(key, [values.get(key, default)])
        assert not values.get("prune") or values.get("recovery", "none") in given.get("recovery", ["refit", "finetune"])
    assert machine.now <= seconds or given.get("recovery") == ["finetune"]


class Gpu(Machine):
    """Half precision doubles the speed, compiling adds a half and a graph a third. TensorRT is not installed."""

    def __init__(self, overflows):
        self.overflows = overflows
        super().__init__(seconds=3600)

    def can_run(self, engine):
        lacks = {"onnxruntime": ("bf16", "int8")}.get(engine["runtime"], ("int8",))
        return engine["runtime"] in ("eager", "compile", "onnxruntime") and engine["precision"] not in lacks

    def gain_and_loss(self, values):
        precision = values.get("precision", "default")
        gain = {"eager": 1, "onnxruntime": 1.2, "compile": 1.5}[values.get("runtime", "eager")]
        gain *= {"default": 1, "tf32": 1.2, "bf16": 1.5, "fp16": 1.8 if values.get("autocast") else 2}[precision]
        is_ruined = values.get("prune") or (self.overflows and precision == "fp16" and not values.get("autocast"))
        return gain * (1.33 if values.get("cuda_graph") else 1), 50 if is_ruined else 0.1 * (precision != "default")

    def measured(self, trial):
        made = super().measured(trial)
        return replace(made, timings={name: replace(t, device="cuda:0") for name, t in made.timings.items()})


@pytest.mark.parametrize("overflows", [False, True])
def test_on_a_gpu_it_tries_half_precision_the_compiler_and_graphs(overflows):
    wanted = {"batch_size": 1, "runtime": "compile", "precision": "fp16", "cuda_graph": True}
    assert Gpu(overflows).best == wanted | ({"autocast": True} if overflows else {})


def test_a_search_whose_first_trial_is_skipped_on_a_gpu_is_still_a_gpus():
    trials = Trials(Space({}), Budget(600, TRANSFORMER, 0), Limits())
    skipped = replace(paired("a", settings={"device": "cuda:0"}), outcome="skipped", reason="It needs one length.")
    trials.tell(Trial("start", {"batch_size": 1}), skipped)
    assert not trials.on_cpu
    assert trials.is_new_conversion(Trial("any", {"batch_size": 1, "runtime": "compile"}))
    assert not trials.is_new_conversion(Trial("any", {"batch_size": 8}))


def test_int8_is_repaired_without_calibration_samples_too():
    machine = Machine(int8_loss=8, profile=replace(TRANSFORMER, calibration_samples=0))
    assert (machine.best["quantization"], machine.best["int8.float_share"]) == ("dynamic", 0.1)


def test_no_time_is_kept_for_scoring_an_exact_conversion():
    machine = Machine(seconds=200, profile=replace(TRANSFORMER, sample_seconds=0.2))
    assert machine.best["runtime"] == "onnxruntime"
