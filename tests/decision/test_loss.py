import re

import numpy as np
import pytest

from pipeline.core.settings.sections import DataSettings
from pipeline.core.stats.proportions import paired_change, paired_drop, samples_to_settle
from tests.support.results import INT8, answer_on, outcome_of, paired, top1


def judged(figures, settings=INT8, strict=False, **max_drop):
    """Why the faster configuration lost, or None if it won."""
    results = [paired("eager"), paired("fast", gain=2, settings=settings, figures=figures)]
    max_drop = {name.replace("all", "*"): limit for name, limit in max_drop.items()}
    return outcome_of(results, max_drop=max_drop, strict=strict)[2].get("fast")


@pytest.mark.parametrize("settings", [INT8, {"prune": 0.6}, {"precision": "bf16"}])
def test_unknown_accuracy_never_passes_for_a_lossy_configuration(settings):
    figures = {"runtime.relative_error": 1e-4}
    assert all("not measured" in judged(figures, settings, **limit) for limit in ({}, {"all": 99}, {"top1": 99}))
    assert judged(figures, settings, all=None) is None


@pytest.mark.parametrize("scores", [{}, top1(0, 0, 100), {"eval.error": 1e-12, "reference.eval.error": 0}])
def test_an_exact_conversion_always_passes(scores):
    figures = {"runtime.relative_error": 2e-6, **scores}
    assert [judged(figures, {"runtime": "onnxruntime"}, **limit) for limit in ({}, {"all": 0}, {"top1": 0})] == [
        None
    ] * 3


@pytest.mark.parametrize("scores", [top1(200, 0, 500), {"eval.score": 67, "reference.eval.score": 98}])
def test_a_conversion_that_matched_on_noise_but_not_on_the_data_is_not_exact(scores):
    assert judged({"runtime.relative_error": 2e-6, **scores}, {"runtime": "onnxruntime"})


def test_the_estimate_is_held_to_the_limit_and_its_interval_to_three_times_that_unless_strict():
    assert judged(top1(5, 0, 500)) is None and judged(top1(4, 2, 500), all=1) is None
    assert judged(top1(6, 0, 500)) == "it loses 1.20 points of top-1, and the limit is 1"
    assert "over 3 times the limit of 1" in judged(top1(0, 0, 50))
    assert "over the limit of 1" in judged(top1(4, 2, 500), strict=True)
    assert judged(top1(4, 2, 500), strict=True, all=2) is None


@pytest.mark.parametrize(("lost", "gained", "images"), [(0, 0, 100), (4, 2, 500), (10, 8, 300), (1, 0, 200)])
def test_that_many_samples_do_settle_it_and_half_as_many_do_not(lost, gained, images):
    needed = int(
        re.search(r"about ([\d,]+)", judged(top1(lost, gained, images), strict=True, top1=1))[1].replace(",", "")
    )

    def high(count):
        return top1(round(lost * count / images), round(gained * count / images), count)["top1_drop_high"]

    assert high(round(1.1 * needed)) <= 1 < high(needed // 2)


def test_no_count_is_promised_for_a_drop_at_the_limit():
    assert samples_to_settle(paired_drop([1] * 100, [0] + [1] * 99), 100, 1, is_share=True) is None


def test_without_labels_the_limit_is_on_agreement():
    assert "it loses 5.00 points of agreement" in judged({"agreement": 95, "eval_images": 500})
    assert judged({"agreement": 99.8, "eval_images": 5000}, all=1) is None


def own(before, after, limits=(), **directions):
    figures = {"eval.score": after, "reference.eval.score": before}
    settings = INT8 | {"data": DataSettings(evaluate="mine.py:score", **directions)}
    return judged({name: value for name, value in figures.items() if value is not None}, settings, **dict(limits))


def test_an_own_metric_may_lose_one_percent_whatever_its_scale():
    assert "score went from 98 to 67" in own(98, 67)
    assert own(0.98, 0.67) and own(0.98, 0.67, {"all": 1}) and own(98, None)
    assert own(0.98, 0.975) is None and own(98, 67, {"eval.score": 32}) is None


def test_an_own_metric_may_improve_only_if_its_direction_is_declared():
    assert "data.higher_is_better" in own(50, 60)
    assert own(50, 60, higher_is_better=("score",)) is None and own(50, 60, lower_is_better=("score",))
    assert own(50, 40, lower_is_better=("score",)) is None and own(50, 40, higher_is_better=("score",))


def test_with_nothing_else_no_job_is_named_and_the_original_is_advised_if_it_meets_the_limits():
    jobs = [paired(f"p{n}", gain=n, settings={"prune": n / 10}, figures=top1(92 * n, 0, 500)) for n in (2, 5)]
    said = answer_on(jobs)
    assert outcome_of(jobs)[0] is None and "Ship" not in said
    assert "The nearest miss is p2" in said and "Keep the original" in said
    assert "Keep the original" in answer_on(jobs, max_latency_ms=20)
    assert "Keep the original" not in answer_on(jobs, max_latency_ms=10)  # it takes 15 ms


def test_a_smaller_input_is_judged_against_the_models_own_size():
    def at(side, score, load):
        figures = {"top1": score, "reference.top1": score, "top1_drop": 0, "eval_images": 500}
        facts = {"model_input_shape": "[3, 224, 224]"}
        return paired(str(side), load=load, settings={"input_shape": (3, side, side)}, figures=figures, facts=facts)

    best, _, reasons = outcome_of([at(112, 70, 0.3), at(224, 88, 1), at(288, 90, 2)])
    assert (best, reasons["112"]) == ("224", "it loses 18.0 points of top-1, and the limit is 1")


@pytest.mark.parametrize("kind", ["right or wrong", "percent", "continuous"])
def test_the_interval_of_scores_by_sample_covers_the_change(kind):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        before, lost = rng.random(200) < 0.9, rng.random(200) < 0.01
        before, after, truth = {
            "right or wrong": (before, before & ~lost, -0.009),
            "percent": (100 * before, 100 * (before & ~lost), -0.9),
            "continuous": (before, before + rng.normal(0.1, 1, 200), 0.1),
        }[kind]
        change = paired_change(before, after)
        covered.append(change.low <= truth <= change.high)
    assert np.mean(covered) >= 0.92


def test_without_scores_a_shorter_length_is_no_free_gain():
    short, long = (paired(f"length={n}", load=n / 32, settings={"length": n}) for n in (32, 128))
    best, _, reasons = outcome_of([short, long])
    assert best == "length=128" and "not measured" in reasons["length=32"]


def test_a_searched_pruning_must_keep_the_answers_too_and_the_estimate_alone_counts_unless_strict():
    def pruned(agreement):
        scores = {"top1": 90, "top1_drop": 0.5, "top1_drop_low": -1, "top1_drop_high": 2, "eval_images": 900}
        chosen = {"prune": 0.3, "data": DataSettings(holdout=100)}
        return [paired("plain"), paired("pruned", gain=2, settings=chosen, figures=scores | {"agreement": agreement})]

    assert outcome_of(pruned(98), max_drop={"*": 1})[0] == "pruned"
    assert outcome_of(pruned(98), max_drop={"*": 1}, strict=True)[0] == "plain"
    assert "changes 4.0% of the answers" in outcome_of(pruned(96), max_drop={"*": 1})[2]["pruned"]
    for loose in (10, None):  # a limit on another metric does not move the guard
        assert "may change 2.5%" in outcome_of(pruned(96), max_drop={"agreement": loose})[2]["pruned"]
    assert outcome_of(pruned(96), max_drop={"top1": 2})[0] == "pruned"
