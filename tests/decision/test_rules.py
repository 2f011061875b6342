"""Situations in which an answer could be confident and wrong, on made-up results; and what holds for any results."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pipeline.core.results.interval import Interval
from pipeline.core.results.load import Serving
from pipeline.core.results.result import ClassCount, Finding
from pipeline.core.settings.sections import DataSettings, MeasureSettings
from pipeline.core.stats.proportions import surely_halved
from pipeline.driver.decision import reasons
from pipeline.driver.decision.decide import decide
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.races import settling_race
from pipeline.driver.decision.record import Search, read_decision, write_decision
from pipeline.driver.report import flat
from pipeline.driver.report.advice import job_json
from tests.support.results import (
    EXACT,
    INT8,
    advice_on,
    answer_on,
    configurations,
    decided,
    load_run,
    outcome_of,
    paired,
    race_of,
    served,
    timing_of,
    too_busy,
    top1,
)

ONNX = {"runtime": "onnxruntime"}
SMALL_LOSS = top1(10, 5, 2000)


def statuses(results, races=(), **limits):
    return {job.name: job.status for job in advice_on(results, races, **limits).jobs}


def test_a_job_whose_rounds_were_all_disturbed_has_raw_times_and_nothing_else():
    results = [paired("eager"), too_busy(paired("onnx", gain=1709, settings=ONNX, figures=EXACT))]
    assert statuses(results) == {"eager": "ship", "onnx": "unmeasured"}
    assert "unconfirmed" in answer_on(results) and "confidence" not in answer_on(results)
    shown = decided(results).results[1]
    assert "latency_ms" in flat.metrics(shown) and not [n for n in flat.metrics(shown) if "speedup" in n or "adj" in n]
    assert "too busy" in flat.tags(shown)["decision.reason"] and "verdict" not in flat.tags(shown)


def test_if_every_job_was_disturbed_nothing_is_named_and_the_answer_says_why():
    results = [too_busy(paired("eager")), too_busy(paired("onnx", gain=1709, settings=ONNX, figures=EXACT))]
    assert outcome_of(results)[0] is None and "too busy" in answer_on(results) and "resume=true" in answer_on(results)


def test_a_quiet_repeat_or_race_stands_in_for_a_disturbed_job_and_a_disturbed_race_counts_for_nothing():
    eager, busy = paired("eager"), too_busy(paired("onnx", gain=1709, settings=ONNX, figures=EXACT))
    repeat = paired("onnx", gain=3, settings=ONNX | {"repeat": 1}, figures=EXACT)
    assert advice_on([eager, busy, repeat]).winner.speedup.estimate == pytest.approx(3)
    race = race_of([(eager, 15), (busy, 5)])
    assert advice_on([eager, busy], [race]).winner.speedup.estimate == pytest.approx(3, rel=0.02)
    wild = race_of([(eager, 900), (repeat, 5)])
    stalled = [replace(one, timing=replace(one.timing, disturbed_rounds=list(range(30)))) for one in wild.entrants]
    assert advice_on([eager, repeat], [replace(wild, entrants=stalled)]).winner.speedup.estimate == pytest.approx(3)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.floats(1, 50), st.floats(0.5, 2000), st.booleans()), min_size=1, max_size=5))
def test_an_adjusted_time_is_never_far_below_the_fastest_call(jobs):
    results = [paired("eager")]
    for index, (load, gain, is_slowed) in enumerate(jobs):
        findings = [Finding("shared_cpu", "Other work took 50% of the CPU.")] if is_slowed else []
        results.append(paired(f"j{index}", load=load, gain=gain, settings={"runtime": f"r{index}"}, findings=findings))
    for result in decided(results).results[1:]:
        assert result.figures.get("adjusted.latency_ms", 1e9) >= 0.5 * min(result.final.calls_ms)


def test_a_noisy_simple_job_does_not_take_a_tie_from_a_much_faster_one_and_is_raced():
    fp32 = paired("fp32", gain=1.93, error=2, settings=ONNX, figures=EXACT)
    int8 = paired("int8", gain=3.59, error=0.1, settings=INT8, figures=SMALL_LOSS)
    assert outcome_of([fp32, int8])[:2] == ("int8", ["fp32"]) and "unconfirmed" in answer_on([fp32, int8])
    assert [entrant.name for entrant in settling_race(configurations([fp32, int8]), Limits())] == ["int8", "fp32"]
    races = [race_of([(fp32, 7.5), (int8, 4.2)])]
    assert "95% confidence" in answer_on([fp32, int8], races)
    assert not settling_race(configurations([fp32, int8], races), Limits())


@pytest.mark.parametrize(("gain", "winner"), [(2.08, "fp32"), (2.12, "int8")])
def test_the_simpler_of_two_that_tie_wins_only_within_five_percent(gain, winner):
    fp32 = paired("fp32", gain=2, error=0.1, settings=ONNX, figures=EXACT)
    assert outcome_of([fp32, paired("int8", gain=gain, error=0.1, settings=INT8, figures=SMALL_LOSS)])[0] == winner


@pytest.mark.parametrize(
    ("error", "more", "winner"),
    [(0.3, {}, "dense"), (0.01, {}, "pruned"), (0.3, {"prune_method": "channels"}, "pruned")],
)
def test_zeros_in_dense_kernels_must_be_surely_faster_to_win(error, more, winner):
    pruned = paired("pruned", gain=1.2, error=error, settings={"prune": 0.6} | more, figures=SMALL_LOSS)
    assert outcome_of([paired("dense"), pruned])[0] == winner


def serving_job(name, p99_by_rate, capacity, **more):
    asked = {"scenario": "server", "rate": 50.0, "latency_limit_ms": 100} | more.pop("settings", {})
    server = Serving(capacity, [load_run(*pair) for pair in p99_by_rate.items()])
    return paired(name, settings=asked, server=server, facts={"server.valid": "true"}, **more)


@pytest.mark.parametrize("onnx_runs", [{50: 1, 4065: 90, 5000: 300}, {50: 1, 605: 2}, {50: 1}])
def test_under_load_a_rate_that_was_never_missed_is_a_lower_bound_and_the_paired_speed_up_counts(onnx_runs):
    eager = serving_job("eager", {50: 3, 605: 5}, Interval(2400, 950, 6000))
    onnx = serving_job("onnx", onnx_runs, Interval(8000, 7900, 8100), gain=3.44, settings=ONNX, figures=EXACT)
    assert statuses([eager, onnx]) == {"onnx": "ship", "eager": "slower"}
    assert ("at least" in answer_on([eager, onnx])) == (5000 not in onnx_runs)


def test_under_load_a_missed_run_outweighs_the_paired_speed_up():
    eager = serving_job("eager", {50: 3, 605: 90, 700: 400}, Interval(800, 790, 810))
    onnx = serving_job("onnx", {50: 1, 100: 400}, Interval(8000, 7900, 8100), gain=3.44, settings=ONNX, figures=EXACT)
    assert outcome_of([eager, onnx])[0] == "eager"


def test_the_headroom_has_a_range_that_reaches_to_the_first_miss():
    server = job_json(advice_on([served("net", {50: 10, 200: 60, 210: 400})]).winner)["server"]
    assert server["headroom_low"] < server["headroom"] == 4 and server["headroom_high"] >= 4.2


@pytest.mark.parametrize(
    ("figures", "data"),
    [
        (top1(0, 0, 5), {}),
        ({"agreement": 100, "eval_images": 3}, {}),
        ({"cosine": 99.99, **Interval(0.01, 0, 0.02).figures("cosine_drop"), "eval_images": 4}, {}),
        ({"eval.score": 0.9, "reference.eval.score": 0.9, "eval_images": 5}, {"evaluate": "mine.py:score"}),
    ],
)
def test_a_handful_of_samples_vouches_for_no_lossy_model_but_does_not_stop_an_exact_one(figures, data):
    asked = {"data": DataSettings(**data)}
    int8 = paired("int8", gain=4, settings=INT8 | asked, figures=figures)
    best, _, why = outcome_of([int8, paired("fp32", gain=2, settings=ONNX | asked, figures=figures | EXACT)])
    assert best == "fp32" and "samples" in why["int8"]


@pytest.mark.parametrize(
    ("max_drop", "best"), [({}, "eager"), ({"*": 50}, "eager"), ({"top1": None}, "eager"), ({"*": None}, "int8")]
)
def test_a_lost_class_is_named_and_only_no_limit_at_all_lifts_it(max_drop, best):
    classes = [ClassCount("cat", 500, 500), ClassCount("dog", 492, 492), ClassCount("lynx", 8, 0)]
    int8 = paired("int8", gain=4, settings=INT8, figures=top1(8, 0, 1000), classes=classes)
    winner, _, why = outcome_of([paired("eager"), int8], max_drop=max_drop)
    assert winner == best and ("lynx" in why.get("int8", "")) == (best == "eager")


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 40), st.floats(0, 1)), max_size=30))
def test_a_class_is_lost_just_where_the_binomial_test_says(classes):
    counts = [(before, int(before * share)) for before, share in classes]
    tests = sum(before >= 5 for before, _ in counts)
    wanted = [
        index
        for index, (before, after) in enumerate(counts)
        if before >= 5 and stats.binomtest(after, before, alternative="less").pvalue <= 0.05 / tests
    ]
    assert surely_halved(counts) == wanted


def test_a_score_on_samples_that_an_earlier_release_fitted_to_does_not_count():
    overlap = {"figures": SMALL_LOSS, "findings": [Finding("data_overlap", "")], "gain": 4}
    assert "fitted" in outcome_of([paired("eager"), paired("int8", settings=INT8, **overlap)])[2]["int8"]
    dynamic = paired("int8", settings=INT8 | {"quantization": "dynamic"}, **overlap)
    assert outcome_of([paired("eager"), dynamic])[0] == "int8"


def test_a_smaller_input_has_one_drop_under_every_name_and_its_speed_up_is_against_the_full_size():
    def at(side, score, load):
        own = {"top1": score, "quality": score, "reference.top1": score, "top1_drop": 0, "quality_drop": 0}
        more = {"figures": own | {"eval_images": 500}, "facts": {"model_input_shape": "[3, 224, 224]"}}
        return paired(str(side), load=load, settings={"input_shape": (3, side, side)}, **more)

    sweep = decided([at(112, 60, 0.25), at(224, 88, 1)])
    small, figures = sweep.decision.machines[0].named("112"), sweep.results[0].figures
    assert figures["top1_drop"] == figures["quality_drop"] == job_json(small)["quality_drop"]["estimate"] == 28
    assert not small.is_fit and small.speedup.estimate == pytest.approx(4)


def test_the_speed_up_is_against_the_original_on_its_own_threads():
    def on(threads, load, gain=None):
        asked = {"threads": threads} | (ONNX if gain else {})
        return paired(f"{'onnx' if gain else 'eager'} {threads}", load=load, gain=gain, settings=asked, figures=EXACT)

    results = [on(2, 1), on(2, 1, 2.3), on(1, 4.3), on(1, 4.3, 9.8)]
    jobs = advice_on(results, [race_of([(results[1], 15 / 2.3), (results[3], 15 * 4.3 / 9.8)])]).jobs
    speedups = {job.name: job.speedup and round(job.speedup.estimate, 1) for job in jobs}
    assert speedups == {"onnx 2": 2.3, "onnx 1": 2.3, "eager 2": None, "eager 1": 0.2}


def test_a_percentile_ranks_by_that_percentile():
    def with_tail(name, gain, stall_ms):
        result = paired(name, gain=gain, settings={"runtime": name}, figures=EXACT)
        timing = timing_of(15 / gain, calls=1000)
        turns = [[stall_ms] if index % 25 == 0 else turn for index, turn in enumerate(timing.turns_ms)]
        return replace(result, timings=result.timings | {"runtime": replace(timing, turns_ms=turns)})

    results = [with_tail("spiky", 3, 40), with_tail("steady", 2, 8)]
    assert outcome_of(results, objective="latency")[0] == "spiky"
    assert outcome_of(results, objective="latency", percentile=99)[0] == "steady"


def test_a_searchs_unscored_trials_are_slower_or_unscored_and_each_has_a_name_of_its_own():
    def trial(name, gain, figures=(), **asked):
        return paired(name, gain=gain, settings={"data": DataSettings(eval="eval")} | asked, figures=dict(figures))

    results = [
        trial("onnx screening=true", 3, EXACT, **ONNX, screening=True),
        trial("onnx", 3, EXACT, **ONNX, measure=MeasureSettings(max_seconds=3)),
        trial("int8 screening=true", 2, **INT8, screening=True),
        trial("int8 screening=true", 5, {"holdout.loss": 20, "holdout.samples": 32}, **INT8, screening=True, prune=0.5),
    ]
    (on,) = decide(results, search=Search(steps={}, short_of_time=[])).machines
    assert [(job.name, job.status, type(next(iter(job.reasons), None))) for job in on.jobs] == [
        ("onnx", "ship", type(None)),
        ("int8 prune=0", "slower", reasons.Slower),
        ("int8 prune=0.5", "rejected", reasons.NotScored),
    ]


JOBS = st.lists(
    st.fixed_dictionaries(
        {
            "gain": st.floats(0.8, 1.3) | st.floats(1, 6),
            "error": st.floats(0.002, 0.5),
            "batch_size": st.sampled_from([1, 8]),
            "kind": st.sampled_from(["exact", "int8", "zeros"]),
            "lost": st.integers(0, 12),
            "gained": st.integers(0, 12),
            "samples": st.sampled_from([40, 150, 600, 5000]),
        }
    ),
    min_size=1,
    max_size=5,
)


def sweep_of(jobs, widened=None, by=1):
    results = [paired("eager"), paired("eager 8", settings={"batch_size": 8})]
    for index, job in enumerate(jobs):
        asked = {
            "exact": {"runtime": f"engine{index}"},
            "int8": {"runtime": f"engine{index}", "precision": "int8"},
            "zeros": {"prune": 0.1 * (1 + index)},
        }[job["kind"]] | {"batch_size": job["batch_size"]}
        figures = EXACT if job["kind"] == "exact" else top1(job["lost"], job["gained"], job["samples"])
        error = job["error"] * (by if index == widened else 1)
        result = paired(f"j{index}", gain=job["gain"], settings=asked, figures=figures)
        wide = paired("", gain=job["gain"], error=error, settings=asked).speedup
        results.append(replace(result, speedup=wide))
    return results


@settings(derandomize=True, deadline=None, max_examples=25)
@given(JOBS, st.floats(1, 30))
def test_no_widening_of_a_jobs_interval_makes_it_win(jobs, by):
    winner = outcome_of(sweep_of(jobs))[0]
    for index in range(len(jobs)):
        assert winner == f"j{index}" or outcome_of(sweep_of(jobs, index, by))[0] != f"j{index}"


@settings(derandomize=True, deadline=None, max_examples=150)
@given(JOBS, st.sampled_from([0.5, 1, 3]), st.booleans())
def test_no_job_is_named_whose_drop_could_be_over_three_times_the_limit(jobs, limit, strict):
    results = {result.name: result for result in sweep_of(jobs)}
    best, ties, _ = outcome_of(list(results.values()), max_drop={"*": limit}, strict=strict)
    for figures in (results[name].figures for name in (best, *ties)):
        assert figures.get("top1_drop", 0) <= limit + 1e-6
        assert figures.get("top1_drop_high", 0) <= (1 if strict else 3) * limit + 1e-6


@settings(derandomize=True, deadline=None, max_examples=30)
@given(JOBS)
def test_a_decision_is_read_back_as_it_was_written(tmp_path_factory, jobs):
    decision = decide(sweep_of(jobs), limits=Limits(max_latency_ms=20, max_drop={"*": 2, "top5": None}))
    assert read_decision(write_decision(decision, tmp_path_factory.mktemp("decision"))) == decision
