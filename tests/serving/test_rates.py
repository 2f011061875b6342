"""The search for the highest rate, and the advice on it, for made-up servers whose true rate is known."""

import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.core.results.interval import Interval
from pipeline.core.results.load import Serving
from pipeline.scenarios.server.queue_model import likely_max_rate
from pipeline.scenarios.server.rates import THOROUGH, RateFinder
from pipeline.scenarios.server.service_times import ServiceTimes
from tests.support.results import advice_on, load_run, outcome_of, served


def finder_for(true_rate, capacity=1000, deadline=math.inf, disturbed=()):
    made = []

    def run(load):
        made.append(load)
        if len(made) in disturbed:
            return load_run(load.rate, 500, others_cpu_share=0.5)
        return load_run(load.rate, 100 * load.rate / true_rate, requests=load.requests)

    times = ServiceTimes(
        [1000 / capacity], [1000 / capacity], 1, 1, Interval(capacity, capacity * 0.99, capacity * 1.01)
    )
    return RateFinder(run, times, 100, 10, 0, 0, deadline), made


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats(60, 999))
def test_the_search_ends_just_below_the_true_rate_in_a_few_runs(true_rate):
    finder, made = finder_for(true_rate)
    finder.search(THOROUGH)
    most = finder.serving.max_rate(100)
    assert true_rate / 1.06 <= most.estimate <= true_rate <= most.high and len(made) <= 12


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats(60, 999))
def test_with_a_given_rate_the_search_climbs_past_what_the_queue_predicts(true_rate):
    finder, _ = finder_for(true_rate)
    finder.times = ServiceTimes([10], [10], 1, 1, finder.times.capacity)  # which predict under 100 a second
    finder.at(50)
    most = finder.serving.max_rate(100)
    assert true_rate / 1.16 <= most.estimate <= true_rate <= most.high


def test_the_search_begins_where_queueing_theory_says():
    # In an M/D/1 queue at 80% load, a wait of over t service times has a chance of about 0.87 exp(-0.43 t).
    times = ServiceTimes([10], [10], 1, 1, Interval(100, 100, 100))
    assert likely_max_rate(times, 10 * (1 + math.log(0.87 / 0.003) / 0.43)) == pytest.approx(80, rel=0.08)


def test_a_disturbed_miss_is_run_again():
    finder, _ = finder_for(990, disturbed=[1])
    finder.search(THOROUGH)
    assert finder.serving.max_rate(100).estimate > 940


def test_no_run_is_begun_that_would_pass_the_time_out():
    finder, made = finder_for(500, deadline=0)
    finder.search(THOROUGH)
    assert finder.was_cut_short and not made


def test_a_rate_that_misses_is_not_searched_from():
    finder, made = finder_for(500)
    assert not finder.at(600).valid and len(made) == 1


@pytest.mark.parametrize(
    ("limits", "best", "reason"),
    [
        ({"rate": 50.0, "max_latency_ms": 100}, "batched", "less headroom"),
        ({"rate": 50.0, "max_latency_ms": 10}, "single", "p99 at 50.0/s is 30.0 ms, over 10"),
        ({"rate": 300.0, "max_latency_ms": 100}, "batched", "p99 at 200/s is 400 ms"),
        ({"rate": 500.0, "max_latency_ms": 100}, None, "known to hold is 400/s"),
    ],
)
def test_advice_for_other_rates_and_limits_than_were_run(limits, best, reason):
    results = [
        served("single", {50: 8, 150: 90, 200: 400}),
        served("batched", {50: 30, 400: 95, 600: 900}, batch_size=8),
    ]
    chosen, _, reasons = outcome_of(results, **limits)
    assert chosen == best and reason in " ".join(reasons.values())


def test_a_run_that_is_too_short_to_be_sure_neither_vouches_nor_vetoes():
    runs = [load_run(10, 20, p99_bound_ms=130), load_run(200, 60), load_run(300, 90, p99_bound_ms=110)]
    serving = Serving(Interval(400, 400, 400), runs)
    assert (serving.max_rate(100).estimate, serving.first_miss(100).rate) == (200, 300)
    assert Serving(serving.capacity, runs[:1]).vouching_for(10, 100) is None


@pytest.mark.parametrize(("capacity", "p99_ms", "holds"), [(190, 60, True), (150, 60, False), (190, 600, False)])
def test_a_run_that_a_tight_limit_cut_short_says_nothing_of_a_loose_one(capacity, p99_ms, holds):
    cut_short = replace(load_run(160, p99_ms, overloaded=True), limit_ms=6)
    serving = Serving(Interval(capacity, capacity, capacity), [cut_short, load_run(160, 200)])
    assert bool(serving.vouching_for(160, 500)) == holds and serving.first_miss(6) == cut_short


def test_the_job_to_export_is_the_one_whose_run_held():
    too_fast, held = served("net", {400: 900}), served("net", {50: 10, 200: 60})
    assert advice_on([too_fast, held], rate=80.0, max_latency_ms=100).winner.result_id == held.id
