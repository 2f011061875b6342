import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pipeline.core.results.interval import Interval
from pipeline.core.stats.location import calls_needed, percentile, quantile_interval, rate_interval
from pipeline.core.stats.paired import paired_ratio
from pipeline.core.stats.proportions import error_rate_change
from pipeline.core.stats.verdict import verdict

TIME = st.floats(0.01, 1e4)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(TIME, TIME), min_size=6, max_size=60), st.floats(0.1, 10))
def test_a_ratio_lies_in_its_interval_and_follows_the_units(pairs, factor):
    before, after = np.array(pairs).T
    ratio = paired_ratio(before, after)
    assert ratio.low <= ratio.estimate * (1 + 1e-12) and ratio.estimate <= ratio.high * (1 + 1e-12)
    assert paired_ratio(after, before).estimate == pytest.approx(1 / ratio.estimate)
    assert paired_ratio(before * factor, after).estimate == pytest.approx(ratio.estimate * factor)


def test_six_rounds_give_the_whole_range_and_five_give_nothing():
    ratio = paired_ratio([11, 12, 13, 14, 15, 16], [10] * 6)
    assert (ratio.low, ratio.high) == pytest.approx((1.1, 1.6), rel=1e-3)
    with pytest.raises(ValueError):
        paired_ratio([2] * 5, [1] * 5)


@pytest.mark.parametrize("count", [6, 9, 11])
def test_the_medians_interval_is_scipys(count):
    values = np.random.default_rng(count).lognormal(size=count)
    expected = stats.quantile_test(values).confidence_interval(0.95)
    assert quantile_interval(values) == Interval(np.median(values), expected.low, expected.high)


def test_percentiles_need_enough_calls():
    assert (calls_needed(90), calls_needed(99)) == (44, 459)
    assert percentile(range(43), 90) is None
    assert percentile(range(101), 90).estimate == 90


def test_throughput_counts_the_slow_calls_too():
    assert rate_interval([10] * 9 + [110], samples_per_call=4).estimate == pytest.approx(200)


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ((1.05, 1.01, 1.09), "faster"),
        ((0.95, 0.91, 0.99), "slower"),
        ((1.01, 1.005, 1.015), "same"),
        ((1.015, 1.005, 1.03), "unclear"),
        ((1.10, 0.99, 1.2), "unclear"),
    ],
)
def test_a_verdict_needs_a_difference_that_is_both_real_and_large(interval, expected):
    assert verdict(Interval(*interval), 0.02) == expected


@pytest.mark.parametrize(("call_ms", "share"), [(0.2, 0.01), (15, 0.004)])
def test_even_noiseless_rounds_leave_room_for_placement(call_ms, share):
    ratio = paired_ratio([call_ms] * 100, [call_ms] * 100)
    assert (ratio.low, ratio.high) == pytest.approx((1 - share, 1 + share), abs=1e-4)


def test_the_interval_of_a_word_error_rate_covers_the_change_although_errors_come_together():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        words = rng.integers(4, 30, size=50)
        before = rng.binomial(words, 0.1)
        change = error_rate_change(before, before + rng.binomial(words, 0.15 * (rng.random(50) < 0.3)), words)
        covered += change.low <= 0.15 * 0.3 <= change.high
    assert covered >= 0.9 * 400
