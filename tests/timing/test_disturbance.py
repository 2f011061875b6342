import os
import subprocess
import sys

import pytest
import torch

from pipeline.core.settings.sections import MeasureSettings
from pipeline.scenarios.rounds.together import Rounds
from tests.support.jobs import workload_of


def timed(cuda, until_s, cause, seconds=3, slower_by=lambda ms: 50):
    """Calls of 20 and 10 ms, which take longer until then."""

    def workload(ms):
        def call(_):
            lost_ms = slower_by(ms) * (cuda.now_ms < 1000 * until_s)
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


def test_a_saturated_machine_gives_raw_times_and_no_speed_up_in_good_time(cuda):
    timing, speedup = timed(cuda, 1e9, ["waited_ms", "others_ms"], slower_by=lambda ms: 200 * (ms == 20))
    assert timing.was_too_busy and speedup is None and timing.latency_ms.estimate == pytest.approx(10)
    assert cuda.now_ms < 19_000


def test_a_neighbour_that_slows_every_round_alike_still_gets_an_answer(cuda):
    timing, speedup = timed(cuda, 1e9, ["waited_ms", "others_ms"], slower_by=lambda ms: ms)
    assert timing.waiting_share == pytest.approx(0.5) and not timing.was_too_busy
    assert (speedup.low, speedup.high) == pytest.approx((2, 2), rel=0.01)


@pytest.mark.parametrize("lost_ms", [{20: 40, 10: 1}, {20: 0, 10: 30}, {20: 50, 10: 50}])
def test_where_one_side_is_slowed_more_the_interval_still_holds_the_truth(cuda, lost_ms):
    _, speedup = timed(cuda, 1e9, ["waited_ms", "others_ms"], slower_by=lost_ms.get)
    assert speedup.low <= 2 <= speedup.high


def test_without_the_counter_a_job_that_others_leave_no_cores_is_too_busy(cuda, monkeypatch):
    for module in ("measure.disturbance", "measure.machine.host"):
        monkeypatch.setattr(f"pipeline.{module}.usable_cores", lambda: {0})
    cuda.waited_ms = 0
    timing, speedup = timed(cuda, 1e9, ["others_ms"])
    assert timing.was_too_busy and speedup is None


def test_without_the_counter_nothing_is_set_aside(cuda):
    cuda.waited_ms = 0
    timing, _ = timed(cuda, 1, ["others_ms"])
    assert (timing.disturbed_rounds, timing.undisturbed_latency_ms) == (None, None)


# This runs in a new process, as a job does. Threads that earlier tests left behind would not be pinned to the core,
# and their work on other cores would hide the neighbour's.
BESIDE_A_NEIGHBOUR = """
import os, subprocess, sys
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
import torch
from pipeline.core.settings.sections import MeasureSettings
from pipeline.scenarios.rounds.together import Rounds
from tests.support.jobs import workload_of

workload = workload_of(torch.nn.Conv2d(64, 64, 3), (64, 128, 128))
with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
    try:
        rounds = Rounds([workload], MeasureSettings(0.2))
        rounds.run()
    finally:
        neighbour.kill()
timing = rounds.timing(workload)
print(timing.waiting_share, len(timing.disturbed_rounds) / len(timing.turns_ms))
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="needs Linux's scheduler counters")  # noqa: PTH110
def test_a_real_process_on_the_same_core_is_noticed(pytestconfig):
    printed = subprocess.check_output([sys.executable, "-c", BESIDE_A_NEIGHBOUR], cwd=pytestconfig.rootpath)
    waiting_share, disturbed_share = map(float, printed.split())
    assert waiting_share > 0.2 or disturbed_share > 0.5
