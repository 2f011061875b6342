"""The stopping rule and the intervals together, on seeded machines whose truth is known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from pipeline.core.results.interval import Interval
from pipeline.core.stats.location import quantile_interval
from pipeline.core.stats.paired import paired_ratio
from pipeline.core.stats.stopping import StoppingRule
from pipeline.core.stats.verdict import verdict

ROUNDS, TRIALS = 100, 300


def wandering(rng, count, memory, size):
    return lfilter([size * np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=count + 200))[200:]


# The log of what the machine does to each of a series of calls.
MACHINES = {
    "quiet": lambda rng, n: rng.normal(0, 0.02, n),
    "drift": lambda rng, n: rng.normal(0, 0.02, n) + np.linspace(0, 0.5, n),
    "heavy tails": lambda rng, n: 0.02 * np.abs(rng.standard_t(1.5, n)).clip(max=200),
    "autocorrelation": lambda rng, n: wandering(rng, n, 0.9, 0.1) + rng.normal(0, 0.01, n),
    "bursts": lambda rng, n: rng.normal(0, 0.02, n) + (wandering(rng, n, 0.95, 1) > 0) * rng.uniform(0, 1.2, n),
}


def trial(rng, machine, truth, bias=0.0):
    slots = machine(rng, 2 * ROUNDS).reshape(ROUNDS, 2)
    before, after = np.exp(rng.permuted(slots, axis=1)).T
    before = before * truth * np.exp(bias)
    rule, n = StoppingRule(threshold=0.02, max_seconds=ROUNDS), 0
    while not rule.finished(n, n, lambda: paired_ratio(before[:n], after[:n])):  # noqa: B023
        n += 1
    return paired_ratio(before[:n], after[:n])


@pytest.mark.parametrize("name", MACHINES)
def test_identical_work_is_seldom_called_different_and_intervals_cover(name):
    rng = np.random.default_rng(0)
    ratios = [trial(rng, MACHINES[name], 1.0) for _ in range(TRIALS)]
    assert np.mean([verdict(ratio, 0.02) in ("faster", "slower") for ratio in ratios]) <= 0.02
    assert np.mean([ratio.low <= 1 <= ratio.high for ratio in ratios]) >= 0.92


@pytest.mark.parametrize("name", MACHINES)
def test_five_percent_more_work_is_found(name):
    rng = np.random.default_rng(1)
    ratios = [trial(rng, MACHINES[name], 1 / 1.05) for _ in range(TRIALS)]
    assert np.mean([verdict(ratio, 0.02) == "slower" for ratio in ratios]) >= (0.8 if name == "bursts" else 0.95)
    assert np.mean([ratio.low <= 1 / 1.05 <= ratio.high for ratio in ratios]) >= 0.92


def test_intervals_cover_when_the_ratio_itself_wanders():
    """Load slows unlike workloads by unlike amounts, and random order cannot undo that."""
    rng = np.random.default_rng(2)
    ratios = [trial(rng, MACHINES["quiet"], 1.5, wandering(rng, ROUNDS, 0.7, 0.04)) for _ in range(TRIALS)]
    assert np.mean([ratio.low <= 1.5 <= ratio.high for ratio in ratios]) >= 0.9


def test_the_latency_interval_covers_under_autocorrelation():
    rng = np.random.default_rng(3)
    intervals = [quantile_interval(10 * np.exp(wandering(rng, 200, 0.8, 0.1))) for _ in range(TRIALS)]
    assert np.mean([interval.low <= 10 <= interval.high for interval in intervals]) >= 0.92


def test_a_plain_difference_is_no_reason_to_stop():
    rule = StoppingRule(threshold=0.02, max_seconds=10)
    assert not any(rule.finished(n, 1, lambda: Interval(3.0, 2.9, 3.1)) for n in range(200))


def test_a_narrow_interval_stops_at_ten_rounds_and_the_budget_not_before_seven():
    def first_stop(elapsed_s):
        rule = StoppingRule(threshold=0.02, max_seconds=10)
        return next(n for n in range(99) if rule.finished(n, elapsed_s, lambda: Interval(1, 0.995, 1.005)))

    assert (first_stop(1), first_stop(11)) == (10, 7)


def test_very_noisy_rounds_outlast_the_budget_until_there_are_ten():
    rule = StoppingRule(threshold=0.02, max_seconds=10)
    assert next(n for n in range(99) if rule.finished(n, 11, lambda: Interval(1.2, 1.01, 1.5))) == 10
