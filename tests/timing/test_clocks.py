import pytest
import torch

from pipeline.core.settings.sections import MeasureSettings
from pipeline.measure import audit
from pipeline.measure.clocks import CudaEventClock, SynchronizedClock, clock_for
from pipeline.scenarios.rounds.together import Rounds

SECOND_GPU = torch.device("cuda:1")
ONE_SECOND = MeasureSettings(max_seconds=1)


def test_the_simulation_refuses_events_that_are_read_early(cuda):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    cuda.launch(0, 5)
    end.record()
    with pytest.raises(RuntimeError, match="completed"):
        start.elapsed_time(end)


@pytest.mark.parametrize("clock", [CudaEventClock, SynchronizedClock])
def test_clocks_time_the_work_on_a_device_that_is_not_the_current_one(cuda, clock):
    cuda.launch(1, 100)  # earlier work must not count
    assert clock(SECOND_GPU).time_ms(lambda: cuda.launch(1, 5)) == pytest.approx(5)


def test_events_are_made_once(cuda):
    clock = CudaEventClock(SECOND_GPU)
    for _ in range(5):
        clock.time_ms(lambda: cuda.launch(1, 5))
    assert cuda.events_made == 2


@pytest.mark.parametrize("clock", [CudaEventClock, SynchronizedClock])
def test_a_cache_flush_happens_before_each_call_and_is_not_timed(cuda, clock):
    flushing = clock(SECOND_GPU, before=lambda: cuda.launch(1, 30))
    assert [flushing.time_ms(lambda: cuda.launch(1, 5)) for _ in range(2)] == pytest.approx([5, 5])
    assert cuda.now_ms == pytest.approx(70)


def test_an_engine_with_its_own_stream_is_timed_on_the_host(cuda):
    clock = clock_for(SECOND_GPU, own_streams=True)
    assert clock.time_ms(lambda: cuda.launch(1, 5, stream="own")) == pytest.approx(5)


def test_the_audit_shows_how_far_the_naive_timer_is_off(cuda):
    clocks = audit.on_accelerator(lambda: cuda.launch(1, 10, launch_ms=0.5), SECOND_GPU)
    assert clocks.figures("a") == pytest.approx(
        {"a.naive_ms": 0.5, "a.synchronized_ms": 10, "a.event_ms": 10, "a.naive_error_percent": -95}
    )


def test_a_cpu_has_no_event_figure():
    assert "a.event_ms" not in audit.on_cpu(3.0).figures("a")


def test_a_gpu_job_pairs_its_gpu_stages_and_times_the_cpu_apart(cuda):
    setup = cuda.workload(40, index=None, name="cpu")
    moved, batched = cuda.workload(2), cuda.workload(8, batch_size=32)
    rounds = Rounds([setup, moved, batched], ONE_SECOND)
    rounds.run((moved, batched))

    assert cuda.log == sorted(cuda.log)  # no CPU turn between GPU turns
    move, batching = rounds.speedup(setup, moved), rounds.speedup(moved, batched)
    assert (move.estimate, move.verdict) == (pytest.approx(20), "unpaired")
    assert (batching.estimate, batching.verdict) == (pytest.approx(8), "faster")
    timing = rounds.timing(batched)
    assert (timing.clock, rounds.timing(setup).clock) == ("cuda_events", "host")
    assert timing.latency_ms.estimate == pytest.approx(8)
    assert timing.throughput.estimate == pytest.approx(4000)
