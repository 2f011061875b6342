import numpy as np
import pytest
from scipy import stats

from pipeline.core.results.interval import Interval
from pipeline.core.settings.sections import MeasureSettings
from pipeline.core.stats.processes import across_processes
from pipeline.core.stats.verdict import gate
from pipeline.driver.analysis.compare import compare
from tests.support.results import made_up


def side(ms, repeats, cpu="Chip", sizes=(1, 8), **settings):
    return [
        made_up("", size * ms * (1 + n / 200), cpu=cpu, settings={"batch_size": size, "repeat": n, **settings})
        for size in sizes
        for n in range(repeats)
    ]


def test_cells_match_on_what_varies_and_the_rest_is_shown():
    comparison = compare(side(10, 5), side(5, 5, sizes=(8, 32), runtime="openvino"))
    assert comparison.differences == {"runtime": ("eager", "openvino")}
    assert (comparison.only_in_a, comparison.only_in_b) == (["batch_size=1"], ["batch_size=32"])
    assert [(m.cell, round(m.speedup, 6), m.verdict) for m in comparison.matches] == [("batch_size=8", 2, "faster")]


@pytest.mark.parametrize(("repeats", "cpu", "why"), [(4, "Chip", "5 processes"), (5, "Other", "hardware differs")])
def test_a_verdict_needs_five_processes_a_side_on_like_hardware(repeats, cpu, why):
    match = compare(side(10, 5), side(5, repeats, cpu)).matches[0]
    assert match.verdict is None and why in match.no_verdict_because


@pytest.mark.parametrize(("threshold", "verdict"), [(0.02, "faster"), (0.1, "same")])
def test_a_verdict_goes_by_the_sweeps_threshold(threshold, verdict):
    a, b = (side(ms, 5, measure=MeasureSettings(threshold=threshold)) for ms in (10.5, 10))
    assert compare(a, b).matches[0].verdict == verdict


@pytest.mark.parametrize("seed", range(10))
def test_the_interval_between_processes_is_welchs(seed):
    rng = np.random.default_rng(seed)
    before, after = rng.lognormal(2, 0.1, 5), rng.lognormal(1.8, 0.3, 9)
    expected = stats.ttest_ind(np.log(before), np.log(after), equal_var=False).confidence_interval()
    ratio = across_processes(before, after)
    assert (ratio.low, ratio.high) == pytest.approx(np.exp(expected))


@pytest.mark.parametrize(
    ("slowdowns", "outcome"),
    [((-0.2, 0.049), "pass"), ((0.051, 0.2), "regression"), ((0.04, 0.2), "undecided"), ((-0.1, 0.06), "undecided")],
)
def test_a_gate_goes_by_the_whole_interval(slowdowns, outcome):
    high, low = (1 / (1 + slowdown) for slowdown in slowdowns)
    assert gate(Interval((low + high) / 2, low, high), 0.05) == outcome
