from pipeline.analysis.candidates import Limits, candidates
from pipeline.analysis.recommend import confirm, objective_for, recommend
from tests.support.results import made_up, timing_of


def job(name, ms, batch_size=1, **more):
    return made_up(name, ms, settings={"batch_size": batch_size, "model": name}, **more)


def advice_on(results, **limits):
    advice = recommend(candidates(results), Limits(**limits), objective_for(Limits(**limits)))
    return (
        advice.best and advice.best.name,
        [tie.name for tie in advice.ties],
        {c.name: why for c, why in advice.losers},
    )


def test_the_limits_decide_what_is_best():
    field = [job("small", 10), job("middle", 40, 8), job("large", 128, 32)]
    assert advice_on(field)[0] == "large"
    assert advice_on(field, max_latency_ms=100) == (
        "middle",
        [],
        {"large": "latency is 128 ms, over 100", "small": "50% less throughput"},
    )
    assert advice_on(field, min_throughput=150)[0] == "middle"
    assert advice_on(field, max_latency_ms=5)[0] is None


def test_a_limit_is_met_only_if_the_interval_meets_it():
    drop = {"top1_drop": 0.4, "top1_drop_low": -0.6, "top1_drop_high": 1.4}
    assert "could be 1.40 points" in advice_on([job("a", 10, figures=drop)], max_top1_drop=1)[2]["a"]
    assert "could be 104 ms" in advice_on([job("a", 99, spread=0.05)], max_latency_ms=100)[2]["a"]
    assert "could be 95.0" in advice_on([job("a", 10, spread=0.05)], min_throughput=98)[2]["a"]


def test_a_missing_figure_never_passes():
    for limits in ({"max_top1_drop": 99}, {"max_memory_mb": 1e9}, {"max_latency_ms": 1e9, "percentile": 99}):
        assert "not measured" in advice_on([job("a", 10)], **limits)[2]["a"]
    assert advice_on([job("a", 10, calls=459)], max_latency_ms=11, percentile=99)[0] == "a"


def test_uncalibrated_int8_is_never_recommended():
    assert advice_on([job("int8", 1, facts={"fit_to_ship": "false"}), job("fp32", 10)])[0] == "fp32"


def test_overlapping_intervals_are_a_tie():
    assert advice_on([job("a", 10, spread=0.05), job("b", 10.6, spread=0.05), job("c", 13)])[:2] == ("a", ["b"])


def test_repeats_are_one_candidate_that_must_always_meet_the_limit():
    repeats = [made_up(f"repeat={n}", ms, settings={"repeat": n}) for n, ms in enumerate((90, 92, 105))]
    assert advice_on(repeats, max_latency_ms=100) == (None, [], {"resnet18": "latency could be 106 ms, over 100"})


def test_confirming_goes_by_the_new_times_and_tries_further_candidates():
    field, batches = candidates([job(name, 10 + n) for n, name in enumerate("abcdef")] + [job("slow", 99)]), []

    def time_together(finalists):
        batches.append("".join(candidate.name for candidate in finalists))
        return [timing_of({"e": 18, "f": 12}.get(candidate.name, 30)) for candidate in finalists]

    advice = confirm(field, Limits(max_latency_ms=20), "throughput", time_together)
    assert (batches, advice.best.name, len(advice.losers)) == (["abcd", "ef"], "f", 6)
