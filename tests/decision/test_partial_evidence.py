"""Decisions where some of the evidence is missing, disturbed or unpaired, on made-up results."""

from dataclasses import replace

import pytest

from pipeline.core.identity import Identity
from pipeline.core.results.interval import Interval
from pipeline.core.results.load import Serving
from pipeline.core.results.result import Finding
from pipeline.core.results.result_file import write_result
from pipeline.core.settings.sections import DataSettings
from pipeline.driver.decision import reasons
from pipeline.driver.decision.decide import decide
from pipeline.driver.decision.record import Search
from pipeline.driver.study.resume import finished
from tests.support.results import (
    EXACT,
    INT8,
    advice_on,
    answer_on,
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


def failed(result):
    nothing = {"timings": {}, "stages": [], "figures": {}, "facts": {}, "metrics": [], "scores": []}
    return replace(result, outcome="failed", reason="It broke.", **nothing)


def test_zeros_in_dense_kernels_do_not_win_by_a_lucky_rate():
    def holding(name, rate, prune, **more):
        asked = {"scenario": "server", "rate": 50.0, "latency_limit_ms": 100, "prune": prune}
        runs = [load_run(50, 10), load_run(rate, 60), load_run(1.15 * rate, 400)]
        return paired(name, settings=asked, server=Serving(Interval(150, 149, 151), runs), **more)

    pruned = holding("pruned", 110, 0.6, gain=1.0, figures=top1(10, 5, 2000))
    assert outcome_of([holding("dense", 100, 0), pruned])[0] == "dense"


def test_zeros_in_dense_kernels_do_not_win_by_a_lucky_tail():
    def with_calls(result, spread):
        return replace(result, timings=dict.fromkeys(result.timings, timing_of(15, spread=spread, calls=1000)))

    pruned = paired("pruned", gain=1.0, settings={"prune": 0.6}, figures=top1(10, 5, 2000))
    results = [with_calls(paired("dense"), 0.2), with_calls(pruned, 0.15)]
    assert outcome_of(results, objective="latency", percentile=99)[0] == "dense"


@pytest.mark.parametrize(
    ("result", "limits", "is_fit"),
    [
        (paired("net"), {}, True),
        (paired("net"), {"max_latency_ms": 1000}, False),
        (paired("net"), {"min_throughput": 1}, False),
        (served("net", {50: 900}), {}, False),
    ],
)
def test_a_job_that_was_not_timed_is_fit_only_if_no_limit_is_on_its_speed(result, limits, is_fit):
    assert advice_on([too_busy(result)], **limits).jobs[0].is_fit == is_fit


def test_a_smaller_input_does_not_pass_for_the_original_when_the_full_size_failed():
    def at(side):
        facts = {"model_input_shape": "[3, 224, 224]"}
        return paired(str(side), settings={"input_shape": (3, side, side)}, figures=top1(0, 0, 500), facts=facts)

    best, _, why = outcome_of([failed(at(224)), at(64)])
    assert best is None and "full input size" in why["64"]
    assert outcome_of([failed(at(448)), failed(at(224)), at(224), failed(at(64))])[0] == "224"


def test_a_shorter_length_does_not_pass_for_the_original_when_the_longer_failed():
    short, long = (paired(str(length), settings={"length": length}) for length in (16, 512))
    assert outcome_of([short, failed(long)])[0] is None
    assert outcome_of([short, failed(paired("unset"))])[0] == "16"


def test_a_race_that_other_work_slowed_tenfold_gives_neither_a_confirmation_nor_a_percentile():
    results = [paired("eager"), paired("onnx", gain=3, settings=ONNX, figures=EXACT)]
    race = race_of(zip(results, (150, 50), strict=True), confirms=True)
    slowed = [replace(entrant, timing=replace(entrant.timing, waiting_share=0.7)) for entrant in race.entrants]
    races = [replace(race, entrants=slowed)]
    assert "race" not in answer_on(results, races)
    assert outcome_of(results, races, percentile=50, max_latency_ms=20)[0] == "onnx"


def test_resuming_measures_again_each_job_that_the_decision_calls_unmeasured(tmp_path):
    onnx = paired("onnx", gain=3, load=3, settings=ONNX, figures=EXACT)
    slowed = replace(onnx, timings={name: replace(t, waiting_share=0.6) for name, t in onnx.timings.items()})
    results = [replace(result, cell=result.name, identity=Identity({}, {})) for result in (paired("eager"), slowed)]
    for result in results:
        (tmp_path / "first" / result.name).mkdir(parents=True)
        write_result(result, tmp_path / "first" / result.name)
    assert advice_on(results).named("onnx").status == "unmeasured"
    wanted = {result.cell: result.identity for result in results}
    assert [result.name for result in finished(wanted, tmp_path / "second", None)] == ["eager"]


@pytest.mark.parametrize(
    ("samples", "strict", "best"), [(40, False, "eager"), (100, False, "int8"), (100, True, "eager")]
)
def test_a_score_without_an_interval_needs_as_many_samples_as_one_with(samples, strict, best):
    figures = {"eval.score": 0.8, "reference.eval.score": 0.8, "eval_images": samples}
    int8 = paired("int8", gain=3, settings=INT8 | {"data": DataSettings(evaluate="mine.py:score")}, figures=figures)
    assert outcome_of([paired("eager"), int8], strict=strict)[0] == best


def test_an_original_that_is_itself_rejected_is_not_the_one_to_keep():
    assert "Keep the original" not in answer_on([paired("eager", findings=[Finding("non_finite_outputs", "")])])


@pytest.mark.parametrize(("limits", "best"), [({"max_latency_ms": 20}, "single"), ({"min_throughput": 100}, None)])
def test_a_limit_on_a_server_sweep_keeps_its_rate(limits, best):
    results = [served("single", {50: 15}), served("batched", {50: 150}, batch_size=16)]
    assert outcome_of(results, **limits)[0] == best


@pytest.mark.parametrize("short_of_time", [[], ["exact conversions"]])
def test_only_a_search_that_had_the_time_says_that_nothing_is_faster(short_of_time):
    (on,) = decide([paired("eager")], search=Search(steps={}, short_of_time=short_of_time)).machines
    assert (reasons.NothingFaster() in on.doubts) == (not short_of_time)
