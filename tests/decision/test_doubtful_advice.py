"""Results on which a plain reading would give advice that is wrong, or surer than it is."""

import pytest

from pipeline.core.results.result import Finding
from pipeline.core.settings.sections import DataSettings
from pipeline.driver.report.answer import doubts
from tests.support.results import EXACT, advice_on, answer_on, confirmed, decided, made_up, outcome_of, paired


def scored(top1, drop, **more):
    return {
        "top1": top1,
        "top1_drop": drop,
        "top1_drop_low": drop - 0.3,
        "top1_drop_high": drop + 0.3,
        "eval_images": 5000,
        **more,
    }


@pytest.mark.parametrize("max_drop", [{"top5": None}, {"top5": 50}])
def test_a_limit_on_a_lesser_metric_leaves_the_default_on_the_headline(max_drop):
    figures = scored(60, 30, top5=90, top5_drop=5)
    results = [paired("dense"), paired("ruined", gain=2, settings={"prune": 0.6}, figures=figures)]
    assert outcome_of(results, max_drop=max_drop)[0] == "dense"


@pytest.mark.parametrize("max_drop", [{}, {"top1": 1}, {"*": 1}])
def test_a_score_at_chance_cannot_vouch_for_a_model(max_drop):
    at_chance = {"figures": scored(0.2, 0, agreement=2), "findings": [Finding("chance_accuracy", "")]}
    results = [paired("dense"), paired("ruined", gain=2, settings={"prune": 0.9}, **at_chance)]
    assert outcome_of(results, max_drop=max_drop)[0] == "dense"


def test_a_noisy_measurement_does_not_win_over_a_faster_one_of_no_more_loss():
    results = [
        paired("onnx", gain=1.4, settings={"runtime": "onnxruntime"}, figures=EXACT),
        paired("noisy", gain=1.25, error=0.4, settings={"runtime": "compile"}, figures=EXACT),
    ]
    assert outcome_of(results)[0] == "onnx"


def test_inputs_of_another_length_are_another_workload():
    results = [
        paired(
            f"len{n}",
            load=n / 128,
            sweep=f"s{n}",
            settings={"inputs": "a.py:b", "repeat": n},
            facts={"input_shapes": f"[{n}]", "model_sha256": str(n)},
        )
        for n in (128, 512)
    ]
    assert [r.figures["adjusted.latency_ms"] for r in decided(results).results] == pytest.approx([15, 60])


def checkpoint(name, accuracy, ms=10):
    data = DataSettings(evaluate="a.py:b", higher_is_better=("acc",))
    return made_up(
        name,
        ms,
        settings={"weights": name, "data": data},
        figures={"eval.acc": accuracy, "reference.eval.acc": accuracy},
    )


def test_between_swept_models_a_tie_goes_to_the_better_score_and_a_worse_winner_is_called_out():
    assert outcome_of([checkpoint("ruined", 0.11, 9.95), checkpoint("good", 0.99)])[0] == "good"
    assert "good has acc 0.990" in doubts(advice_on([checkpoint("ruined", 0.11, 5), checkpoint("good", 0.99)]))[0]


def test_a_ruined_model_is_no_last_resort_while_a_sound_one_may_yet_qualify():
    results = [made_up("dense", 10, spread=0.3), made_up("ruined", 5, settings={"prune": 0.9}, figures=scored(10, 80))]
    best, _, reasons = outcome_of(results, max_latency_ms=11)
    assert best is None and "--confirm" in reasons["dense"]


def test_a_call_that_cannot_have_done_the_work_is_not_advised():
    idle = paired("idle", gain=2000, settings={"runtime": "mine"}, figures=EXACT | {"matmul_share": 1449})
    assert outcome_of([paired("eager"), idle])[0] == "eager"


def test_a_race_confirms_nothing_against_a_rival_that_was_not_in_it():
    both = [made_up(name, 10, settings={"allocator": name}) for name in ("pinned", "system")]
    assert "unconfirmed" in answer_on(both, confirmed(both, lambda name: 10))


@pytest.mark.parametrize(("is_about_original", "model", "is_said"), [(True, "a", 1), (False, "a", 0), (True, "b", 0)])
def test_what_a_loser_found_of_the_original_is_said_of_the_winner(is_about_original, model, is_said):
    found = {"figures": scored(0.2, 0, agreement=2), "findings": [Finding("chance", "It guesses.", is_about_original)]}
    results = [
        paired("exact", gain=2, settings={"model": "a", "runtime": "onnxruntime"}, figures=EXACT),
        paired("lossy", gain=1.1, settings={"model": model, "prune": 0.5}, **found),
    ]
    advice = advice_on(results)
    assert (advice.winner.name, doubts(advice).count("It guesses.")) == ("exact", is_said)
