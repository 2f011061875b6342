"""Made-up sweeps whose processes ran under different loads. Ranking by absolute times gets each of them wrong."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.core.results.interval import Interval
from pipeline.core.results.result import Finding, StageResult
from pipeline.driver.decision.races import linking_races
from tests.support.results import (
    EXACT,
    answer_on,
    configurations,
    decided,
    made_up,
    outcome_of,
    paired,
    race_of,
    timing_of,
    unoptimised_ms,
)


def adjusted(results, races=(), name="latency_ms"):
    return [result.figures[f"adjusted.{name}"] for result in decided(results, races).results]


def main_sweep(loads):
    cells = [(size, prune) for size in (1, 8, 32) for prune in (0, 0.6)]
    return [
        paired(
            f"batch_size={size} prune={prune}",
            gain=1.01 if prune else None,
            load=load,
            settings={"batch_size": size, "prune": prune},
        )
        for (size, prune), load in zip(cells, loads, strict=True)
    ]


@pytest.mark.parametrize("seed", range(10))
def test_drift_between_processes_changes_neither_the_order_nor_the_advice(seed):
    results = main_sweep(np.random.default_rng(seed).uniform(1, 12, 6))
    times = np.array(adjusted(results))
    truth = np.array([unoptimised_ms(size) / gain for size in (1, 8, 32) for gain in (1, 1.01)])
    assert times / times[0] == pytest.approx(truth / truth[0])
    assert adjusted(results, name="throughput") == pytest.approx(1000 * np.repeat([1, 8, 32], 2) / times)
    for limits in ({}, {"max_drop": {"*": None}}):
        assert outcome_of(results, **limits)[0] == "batch_size=32 prune=0"


def test_a_real_gain_wins_although_its_process_was_slow():
    engine = paired("engine", gain=1.1, load=3, settings={"runtime": "openvino"}, figures=EXACT)
    assert outcome_of([paired("eager"), engine]) == ("engine", [], {"eager": "9% less throughput"})


def test_intervals_cover_the_usual_time_when_processes_differ():
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        figures = decided(main_sweep(rng.lognormal(0, 0.15, 6))).results[4].figures
        covered.append(figures["adjusted.latency_ms_low"] < unoptimised_ms(32) < figures["adjusted.latency_ms_high"])
    assert np.mean(covered) >= 0.9


def test_jobs_that_other_work_disturbed_do_not_set_the_level():
    busy = [Finding("shared_cpu", "Other work took 50% of the CPU.")]
    quiet, *others = main_sweep([1, 1.5, 1.5, 1.5, 1.5, 1.5])
    results = [quiet, *(replace(result, findings=busy) for result in others)]
    assert adjusted(results)[::2] == pytest.approx([unoptimised_ms(size) for size in (1, 8, 32)])


def with_timing(**changes):
    return made_up("job", 1, timings={"setup": replace(timing_of(25), **changes)})


def test_a_row_does_not_contradict_itself():
    slowed_by_others = with_timing(throughput=Interval(3.8, 2, 6))
    assert adjusted([slowed_by_others], name="throughput") == pytest.approx([40])


def test_calls_that_stall_by_themselves_keep_their_real_rate():
    quiet = {"disturbed_rounds": [], "undisturbed_latency_ms": Interval(25, 24, 26)}
    stalling = with_timing(**quiet, undisturbed_throughput=Interval(20, 19, 21))
    assert adjusted([stalling], name="throughput") == pytest.approx([20])


def test_a_gpus_throughput_stays_its_own_measurement():
    overlapped = with_timing(bursts_ms=[12.5] * 6, throughput=Interval(80, 79, 81))
    assert adjusted([overlapped], name="throughput") == pytest.approx([80])


def test_a_job_whose_stages_are_in_another_order_is_placed_by_its_speed_up():
    pruned = paired("pruned", gain=2, load=3, settings={"prune": 0.5, "stages": ("setup", "pruning", "batching")})
    order = {stage.name: stage for stage in pruned.stages}
    last = StageResult(name="batching", timing="pruning", step_speedup=order["batching"].step_speedup)
    dense, pruned_ms = adjusted([paired("dense"), replace(pruned, stages=[order["setup"], order["pruning"], last])])
    assert dense / pruned_ms == pytest.approx(2)


def by_threads():
    """One thread looks twice as fast, because the others ran under load."""
    return [
        paired(f"batch_size={size} threads={threads}", load=load, settings={"batch_size": size, "threads": threads})
        for threads, load in ((1, 1), (2, 2))
        for size in (1, 8)
    ]


def test_thread_counts_are_one_machine_whose_order_needs_a_race():
    results = by_threads()
    (plan,) = linking_races(configurations(results))
    assert [configuration.name for configuration in plan] == ["batch_size=8 threads=1", "batch_size=8 threads=2"]
    assert "is unconfirmed" in answer_on(results)

    races = [race_of([(results[1], 80), (results[3], 50)])]
    assert answer_on(results, races).startswith("Ship batch_size=8 threads=2")
    assert "unconfirmed" not in answer_on(results, races) and not list(linking_races(configurations(results, races)))
    times = adjusted(results, races)
    assert times[0] / times[2] == pytest.approx(1.6, rel=0.02)  # these two did not race
    assert [r.facts.get("raced") for r in decided(results, races).results] == [None, "true", None, "true"]


def test_many_groups_race_in_heats_that_share_their_leader():
    heats = linking_races(
        configurations([made_up(name, 10 + n, settings={"model": name}) for n, name in enumerate("abcdef")])
    )
    assert ["".join(configuration.name for configuration in plan) for plan in heats] == ["abcd", "aef"]


@pytest.mark.parametrize(
    "facts",
    [
        [dict.fromkeys(keys, version) for version in "ab"]
        for keys in (["code_sha256", "model_sha256"], ["model_sha256"])
    ],
)
def test_a_model_whose_code_changed_between_sweeps_is_not_the_same_workload(facts):
    results = [paired("job", load=load, sweep=f"s{load}", facts=own) for load, own in zip((1, 2), facts, strict=True)]
    assert adjusted(results) == pytest.approx([15, 30])


@pytest.mark.parametrize(
    ("one", "other", "machines"),
    [
        ({}, {"cores": "8"}, 2),
        ({"cpu_features": "AVX2"}, {"cpu_features": "AVX512"}, 2),
        ({"cpu_extensions": "none"}, {"cpu_extensions": "avx512_vnni"}, 2),
        ({"gpu": "H100"}, {"gpu": "H100", "cores": "64"}, 2),
        ({}, {"cpu_extensions": "avx512_vnni"}, 1),
        ({"host": "a"}, {"host": "b", "threads": "1"}, 1),
    ],
)
def test_a_machine_is_its_cpu_features_cores_and_gpu(one, other, machines):
    results = [paired("job", load=load, cpu="AMD EPYC", hardware=own) for load, own in ((1, one), (2, other))]
    assert len(decided(results).decision.machines) == machines
    assert adjusted(results) == pytest.approx([15, 30] if machines == 2 else [15 * 2**0.5] * 2)


def test_a_few_rounds_of_many_lengths_neither_hide_a_gain_nor_make_one():
    def on_texts(name, gain, mean_over_median):
        result = paired(name, gain=gain, settings={"runtime": name}, figures=EXACT)
        timings = {}
        for stage, timing in result.timings.items():
            rate = timing.throughput.estimate / mean_over_median
            timings[stage] = replace(timing, lengths=[*range(30)], throughput=Interval(rate, rate / 1.4, rate * 1.4))
        return replace(result, timings=timings)

    winner, ties, _ = outcome_of([on_texts("onnxruntime", 1.5, 1.3), on_texts("openvino", 1.25, 1.0)])
    assert (winner, ties) == ("onnxruntime", [])
