import os
import subprocess
import sys

import pytest
import torch

from pipeline.settings.sections import MeasureSettings
from pipeline.timing.together import Rounds
from tests.support.jobs import workload_of


def timed(cuda, until_s, cause, seconds=3):
    """Calls of 20 and 10 ms, which both take 50 ms longer until then."""

    def workload(ms):
        def call(_):
            lost_ms = 50 * (cuda.now_ms < 1000 * until_s)
            cuda.now_ms += ms + lost_ms
            for counter in cause:
                setattr(cuda, counter, getattr(cuda, counter) + lost_ms)

        model = torch.nn.Identity()
        model.forward = call
        return workload_of(model)

    pair = workload(20), workload(10)
    rounds = Rounds(pair, MeasureSettings(seconds, threshold=1e-9))
    rounds.run(pair)
    return rounds.timing(pair[1]), rounds.speedup(*pair)


def test_rounds_that_waited_for_another_process_are_set_aside_and_made_up_for(cuda):
    timing, speedup = timed(cuda, 12, ["waited_ms", "others_ms"])
    assert (timing.undisturbed_latency_ms.estimate, timing.undisturbed_throughput.estimate) == pytest.approx((10, 100))
    assert speedup.estimate == pytest.approx(2)
    assert timing.latency_ms.estimate == pytest.approx(60)  # the raw figure keeps every round


@pytest.mark.parametrize(
    "cause",
    [[], ["others_ms"], ["waited_ms"], ["waited_ms", "others_ms", "throttled_ms"]],
    ids=["only slow", "others on other cores", "more threads than cores", "a quota"],
)
def test_other_slow_rounds_are_the_jobs_real_speed(cuda, cause):
    timing, _ = timed(cuda, 2.5, cause)
    assert timing.disturbed_rounds == [] and timing.undisturbed_latency_ms == timing.latency_ms
    assert cuda.now_ms < 4000


def test_a_machine_that_is_always_busy_still_gets_an_answer(cuda):
    timing, speedup = timed(cuda, 1e9, ["waited_ms", "others_ms"])
    assert timing.undisturbed_latency_ms is None and speedup.estimate == pytest.approx(70 / 60)
    assert cuda.now_ms < 19_000


def test_without_the_counter_nothing_is_set_aside(cuda):
    cuda.waited_ms = 0
    timing, _ = timed(cuda, 1, ["others_ms"])
    assert (timing.disturbed_rounds, timing.undisturbed_latency_ms) == (None, None)


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="needs Linux's scheduler counters")  # noqa: PTH110
def test_a_real_process_on_the_same_core_is_noticed():
    cores, workload = os.sched_getaffinity(0), workload_of(torch.nn.Conv2d(64, 64, 3), (64, 128, 128))
    os.sched_setaffinity(0, {min(cores)})
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            rounds = Rounds([workload], MeasureSettings(0.2))
            rounds.run()
        finally:
            neighbour.kill()
            os.sched_setaffinity(0, cores)
    timing = rounds.timing(workload)
    assert len(timing.disturbed_rounds) > len(timing.turns_ms) / 2
