import pytest

from pipeline.core.settings.sections import MeasureSettings
from tests.support.results import EXACT, advice_on, answer_on, confirmed, made_up, outcome_of, paired


def job(name, ms, batch_size=1, **more):
    return made_up(name, ms, settings={"batch_size": batch_size, "model": name}, **more)


def test_the_limits_decide_what_is_best():
    field = [job("small", 10), job("middle", 40, 8), job("large", 128, 32)]
    assert outcome_of(field)[0] == "large"
    assert outcome_of(field, max_latency_ms=100) == (
        "middle",
        [],
        {"large": "latency is 128 ms, over 100", "small": "50% less throughput"},
    )
    assert outcome_of(field, min_throughput=150)[0] == "middle"
    assert outcome_of(field, max_latency_ms=5)[0] is None


def test_a_limit_is_met_only_if_the_interval_meets_it():
    assert "could be 104 ms" in outcome_of([job("a", 99, spread=0.05)], max_latency_ms=100)[2]["a"]
    assert "could be 95.1" in outcome_of([job("a", 10, spread=0.05)], min_throughput=98)[2]["a"]


def test_a_missing_figure_never_passes():
    for limits in ({"max_memory_mb": 1e9}, {"max_latency_ms": 1e9, "percentile": 99}):
        assert "not measured" in outcome_of([job("a", 10)], **limits)[2]["a"]
    assert outcome_of([job("a", 10, calls=459)], max_latency_ms=11, percentile=99)[0] == "a"


def test_uncalibrated_int8_is_never_recommended():
    assert outcome_of([job("int8", 1, facts={"fit_to_ship": "false"}), job("fp32", 10)])[0] == "fp32"


def test_overlapping_intervals_are_a_tie():
    assert outcome_of([job("a", 10, spread=0.05), job("b", 10.6, spread=0.05), job("c", 13)])[:2] == ("a", ["b"])


def test_the_spread_between_repeats_counts_against_a_limit():
    repeats = [made_up(f"repeat={n}", ms, settings={"repeat": n}) for n, ms in enumerate((90, 92, 105))]
    best, _, reasons = outcome_of(repeats, max_latency_ms=100)
    assert best is None and list(reasons) == ["resnet18"] and "latency could be" in reasons["resnet18"]


def test_a_tie_goes_to_the_smallest_loss_and_then_to_the_least_changed_model():
    def engine(name, gain, drop=None, **settings):
        figures = EXACT if drop is None else {"top1": 90 - drop, "top1_drop": drop}
        return paired(name, gain=gain, settings={"runtime": "openvino", **settings}, figures=figures)

    int8 = engine("int8", 2.02, 0.6, precision="int8")
    pruned = engine("pruned", 2.01, 0.2, precision="int8", prune=0.5, prune_method="channels")
    assert outcome_of([int8, pruned])[:2] == ("pruned", ["int8"])
    assert outcome_of([int8, pruned, engine("fp32", 2.0)])[0] == "fp32"
    assert outcome_of([engine("fp32", 1.015), paired("eager")])[:2] == ("eager", ["fp32"])


@pytest.mark.parametrize(("threshold", "best"), [(0.02, "compiled"), (0.1, "eager")])
def test_the_sweeps_own_threshold_says_what_is_a_tie(threshold, best):
    measure = {"measure": MeasureSettings(threshold=threshold)}
    compiled = paired("compiled", gain=1.04, error=0.005, settings={"runtime": "compile", **measure}, figures=EXACT)
    assert outcome_of([paired("eager", settings=measure), compiled])[0] == best


def test_the_answer_says_what_how_much_faster_at_what_loss_and_how_sure():
    figures = {"top1": 89.6, "top1_drop": 0.4, "top1_drop_low": -0.2, "top1_drop_high": 0.9, "eval_images": 2000}
    int8 = paired("int8", gain=3, load=1.5, settings={"runtime": "openvino", "precision": "int8"}, figures=figures)
    assert answer_on([paired("eager"), paired("again", settings={"repeat": 1}), int8]) == (
        "Ship int8: 200 samples/s and 5.00 ms per batch, 3.00× (2.97–3.03) as fast as the unoptimised model at that "
        "batch size, with top-1 at 89.6%, a drop of 0.4 points (-0.2 to 0.9 on 2,000 samples); "
        "it leads the rest with 95% confidence."
    )


def heats(races):
    return ["".join(entrant.name for entrant in race.entrants) for race in races]


def test_confirming_goes_by_the_new_times_and_tries_further_configurations():
    field = [job(name, 10 + n) for n, name in enumerate("abcdef")] + [job("slow", 99)]
    races = confirmed(field, lambda name: {"e": 18, "f": 12}.get(name, 30), max_latency_ms=20)
    on = advice_on(field, races, max_latency_ms=20)
    assert (heats(races), on.winner.name) == (["abcd", "ef"], "f")
    assert on.winner.latency_ms.estimate == pytest.approx(12, rel=0.01)
    assert [job.name for job in on.jobs if not job.is_confirmed] == ["slow"]


def test_a_finalist_that_cannot_be_built_loses_alone():
    field = [job("a", 10), job("b", 20)]
    races = confirmed(field, {"a": None, "b": 20}.get)
    assert outcome_of(field, races) == ("b", [], {"a": "it could not be built again (It broke)"})
    assert outcome_of(field, confirmed(field, lambda name: None))[0] == "a"  # then the race is at fault, and no job


def test_finalists_with_another_allocator_are_not_timed_under_the_firsts():
    field = [made_up("a", 10), made_up("b", 11, settings={"allocator": "system"})]
    assert heats(confirmed(field, lambda name: 30, max_latency_ms=20)) == ["a", "b"]


def test_a_race_that_leaves_the_limit_in_doubt_is_not_advised_again():
    field = [job("a", 100)]
    why = outcome_of(field, confirmed(field, lambda name: 100, max_latency_ms=100.2), max_latency_ms=100.2)[2]["a"]
    assert "even after it was timed again" in why and "--confirm" not in why


def test_a_job_outside_the_race_is_slower_by_a_figure_and_compares_with_those_in_it():
    gains = {"openvino": 4, "onnxruntime": 3.5, "tensorrt": 3, "sparse": 2.5, "compile": 2}
    field = [paired(name, gain=gain, load=2, settings={"runtime": name}, figures=EXACT) for name, gain in gains.items()]
    races = confirmed(field, lambda name: 20 / gains[name])
    assert outcome_of(field, races)[2]["compile"] == "50% less throughput"
    assert [job.latency_ms.estimate for job in advice_on(field, races).jobs] == pytest.approx(
        [20 / gain for gain in gains.values()], rel=0.03
    )
