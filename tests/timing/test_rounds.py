import gc
import random
from contextlib import contextmanager
from itertools import chain, cycle

import pytest
import torch

from pipeline.core.settings.sections import MeasureSettings
from pipeline.measure.clocks import HostClock
from pipeline.measure.disturbance import Disturbances
from pipeline.scenarios.rounds.rounds import TimingRecord, run_rounds
from pipeline.scenarios.rounds.together import Rounds
from pipeline.workload.flags import Flags


def taking(cuda, times_ms, name=None):
    """A record whose calls take these times on the virtual clock."""

    def call():
        cuda.now_ms += next(times_ms)
        cuda.log.append(name)

    return TimingRecord(call)


def steady(ms):
    return iter(lambda: ms, None)


def sample(*records, **settings):
    pair = records if len(records) == 2 else None
    run_rounds(records, HostClock(), MeasureSettings(**settings), random.Random(0), Disturbances(), pair)


def test_each_round_gives_everyone_one_turn_in_a_fresh_order(cuda):
    a, b = taking(cuda, steady(50), "a"), taking(cuda, steady(50), "b")
    sample(a, b)
    turns = cuda.log[len(a.warmup_ms) + len(b.warmup_ms) :]
    assert set(zip(turns[::2], turns[1::2], strict=True)) == {("a", "b"), ("b", "a")}
    assert gc.isenabled()


def test_warm_up_lasts_until_times_level_off(cuda):
    record = taking(cuda, iter([900, 300, 200, 130, 90, 60] + [40] * 1000))
    sample(record)
    assert record.warmup_ms[0] == 900
    assert record.rounds_ms == pytest.approx([40] * len(record.rounds_ms))
    assert record.unfinished_fall == 0


def test_slow_calls_still_get_seven_rounds(cuda):
    record = taking(cuda, steady(60_000))
    sample(record)
    assert len(record.turns_ms) == 7


def test_very_short_calls_share_a_turn(cuda):
    record = taking(cuda, steady(0.125))
    sample(record)
    assert len(record.turns_ms[0]) == 8


@pytest.mark.parametrize("call_ms", [0.25, 4])
def test_a_slow_spell_in_warm_up_does_not_bias_the_pair(cuda, call_ms):
    """Each call is 2% faster than the one before it in the turn, as caches and predictors warm."""

    def warming(name):
        streak = 0

        def call():
            nonlocal streak
            streak = streak + 1 if cuda.log[-1:] == [name] else 0
            disturbed = name == "b" and not records[0].warmup_ms
            cuda.now_ms += call_ms * (2 if disturbed else 1 - 0.02 * min(streak, 5))
            cuda.log.append(name)

        @contextmanager
        def turn():
            cuda.log.append(None)
            yield

        return TimingRecord(call, turn)

    records = warming("a"), warming("b")
    sample(*records)
    assert records[1].warmup_ms[-1] == pytest.approx(2 * call_ms)
    assert records[0].rounds_ms == pytest.approx(records[1].rounds_ms)


@pytest.mark.parametrize("stalled_calls", [3, 12])
def test_a_short_call_whose_warm_up_was_stalled_gets_the_turns_of_a_short_call(cuda, stalled_calls):
    def stalled():
        for _ in range(stalled_calls):
            cuda.waited_ms += 100
            yield 100

    record = taking(cuda, chain(stalled(), steady(0.125)))
    sample(record, max_seconds=1, min_calls=459)
    assert len(record.turns_ms[-1]) == 8 and record.warms_caches
    assert sum(map(len, record.turns_ms)) >= 459


def test_a_call_that_is_erratic_by_itself_keeps_its_single_turn(cuda):
    record = taking(cuda, cycle([0.2, 20]))
    sample(record, max_seconds=1)
    assert {len(turn) for turn in record.turns_ms} == {1}


def test_a_long_call_keeps_its_single_turn_beside_a_short_one(cuda):
    short, long = taking(cuda, steady(0.125)), taking(cuda, steady(50), "long")
    sample(short, long)
    assert len(short.turns_ms[0]) == 8
    assert cuda.log.count("long") == len(long.warmup_ms) + len(long.turns_ms)


def test_min_calls_outlasts_the_budget(cuda):
    record = taking(cuda, steady(100))
    sample(record, max_seconds=1, min_calls=459)
    assert len(record.turns_ms) == 459


def test_a_workload_that_changed_nothing_shares_its_samples(cuda):
    first = cuda.workload(10, index=None)
    again = first.noting("a remark")
    rounds = Rounds([first, again], MeasureSettings())
    rounds.run()
    assert rounds.record_of(first) is rounds.record_of(again)
    assert rounds.speedup(first, again).verdict == "unchanged"


def test_flags_hold_for_a_turn_only():
    def switches():
        backends = torch.backends
        return (
            backends.cuda.matmul.allow_tf32,
            backends.cudnn.allow_tf32,
            backends.cudnn.benchmark,
            backends.cudnn.enabled,
        )

    with Flags(tf32=True, cudnn_benchmark=True).applied():
        assert switches() == (True, True, True, True)
    with Flags(tf32=False).applied():
        assert switches() == (False, False, False, True)
    assert switches() == (False, True, False, True)
