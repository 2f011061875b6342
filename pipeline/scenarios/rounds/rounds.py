"""The sampling loop: warm each record up, then give each one turn a round, in random order."""

import gc
import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from statistics import median
from time import perf_counter, sleep
from typing import Any

from pipeline.core.results.interval import Interval
from pipeline.core.settings.sections import MeasureSettings
from pipeline.core.stats.location import quantile_interval
from pipeline.core.stats.paired import paired_ratio
from pipeline.core.stats.stopping import ROUNDS_BEFORE_GIVING_UP, StoppingRule, undisturbed
from pipeline.core.stats.trend import LEVEL_TOLERANCE, recent_fall
from pipeline.measure.clocks import Call, Clock
from pipeline.measure.disturbance import Disturbances
from pipeline.measure.machine.host import page_faults
from pipeline.measure.placement import kept_apart
from pipeline.scenarios.rounds.bursts import burst_ms

# Short turns keep the two sides of a pair close in time; below this, switching costs too much.
MIN_TURN_MS = 1.0
MAX_CALLS_PER_TURN = 20
# Warm-up on a busy machine can put the same work this many times apart.
ALIKE_WITHIN = 3.0
# A shorter call is visibly slowed by the caches that another record leaves behind.
COLD_CACHES_MATTER_BELOW_MS = 5.0
# A longer call waits its lead-in out, since waking the cores again is lost in it.
TOO_LONG_TO_DISCARD_MS = 150.0
# A call that takes longer than this can be its own warm-up.
LONG_CALL_MS = 500.0
# The warm-ups of all records together get this share of the time budget.
WARMUP_SHARE = 0.25
# If the threads waited for cores this much of a warm-up, its times may be far too long.
HELD_UP_WARMUP_SHARE = 0.5
# Warm-up ends when times stop falling from one window of calls to the next. A window has at least this many calls.
WARMUP_WINDOW_CALLS = 2
# A window of short calls has enough of them to last this long.
WARMUP_WINDOW_MS = 20.0
# However short the calls are, a window has no more than this many.
MAX_WARMUP_WINDOW_CALLS = 100


@dataclass(eq=False)
class TimingRecord:
    """One workload in the rounds, with the samples taken of it so far."""

    call: Call
    active: Callable[[], AbstractContextManager[Any]] = nullcontext
    # The turn before may keep the cores for this long, so calls are discarded meanwhile.
    lead_in_ms: float = 0.0
    # With this set, each turn begins with one more discarded call, which warms the caches.
    warms_caches: bool = False
    # Where each round has a batch of its own, this returns that batch's length and call for a round's number.
    of_round: Callable[[int], tuple[int, Call]] | None = None
    # This is set if calls can overlap. Each turn then ends with a burst, which measures the throughput.
    overlaps: bool = False
    # Its first call is slow by its own work, and not by compiling or choosing kernels, so a long one is warm-up enough.
    warms_up_in_one_call: bool = False
    # For a model that generates, this returns the call that answers a round's batch with one token.
    first_token_of_round: Callable[[int], Call] | None = None
    first_tokens_ms: list[float] = field(default_factory=list)
    bursts_ms: list[float] = field(default_factory=list)
    # This holds the length of each round's batch.
    lengths: list[int] = field(default_factory=list)
    warmup_ms: list[float] = field(default_factory=list)
    # This says how fast the times still fell when warm-up ran out of time.
    unfinished_fall: float = 0.0
    # This is the time of a call at the end of warm-up, unless a round has shown that to be far too long.
    typical_ms: float = 0.0
    was_warm_up_held_up: bool = False
    # These are the ids of the threads that waited in the last turn that stalled.
    stalled_threads: list[int] = field(default_factory=list)
    calls_per_turn: int = 1
    turns_ms: list[list[float]] = field(default_factory=list)
    # This holds the share of each turn that was spent waiting for a core.
    waiting_shares: list[float] = field(default_factory=list)
    page_faults: int = 0

    @property
    def rounds_ms(self) -> list[float]:
        """The median call of each round. The statistics count rounds, and not single calls."""
        return [median(turn) for turn in self.turns_ms]


def run_rounds(
    records: Sequence[TimingRecord],
    clock: Clock,
    settings: MeasureSettings,
    rng: random.Random,
    disturbances: Disturbances,
    headline: tuple[TimingRecord, TimingRecord] | None = None,
) -> None:
    """Sample until the headline pair's ratio, or without one the last record's latency, is known well enough.

    Records that were sampled before keep their samples and get more.
    """
    start = perf_counter()
    # The last goes first, so that its first call pays for whatever the process sets up once.
    for record in reversed(records):
        if not record.warmup_ms:
            _warm_up(record, clock, disturbances, WARMUP_SHARE * settings.max_seconds / len(records))
    _plan_turns(records)

    turns = records[0].turns_ms
    held_up_before = len(disturbances.held_up)

    def headline_interval() -> Interval:
        disturbed = disturbances.disturbed(len(turns))
        if headline is None:
            times = records[-1].rounds_ms
            return quantile_interval(undisturbed(times, disturbed) or times)
        return paired_ratio(headline[0].rounds_ms, headline[1].rounds_ms, disturbed)

    rule = StoppingRule(settings.threshold, settings.max_seconds, _rounds_for(settings.min_calls, records))

    def finished() -> bool:
        lost_s = list(disturbances.held_up.values())[held_up_before:]
        if not rule.finished(len(turns), perf_counter() - start, headline_interval, lost_s):
            return False
        has_enough = undisturbed(turns, disturbances.disturbed(len(turns))) is not None
        return has_enough or len(turns) >= ROUNDS_BEFORE_GIVING_UP

    disturbances.settle()
    with _no_garbage_collection():
        while not finished():
            round_start = perf_counter()
            for record in rng.sample(records, len(records)):
                must_keep_apart = record.stalled_threads and disturbances.have_stalled
                with kept_apart(record.stalled_threads) if must_keep_apart else nullcontext():
                    _take_turn(record, clock, disturbances)
                record.stalled_threads = disturbances.stalled_threads or record.stalled_threads
            gc.collect(0)
            disturbances.round_ended(len(turns) - 1, perf_counter() - round_start)
            if _correct_typical_times(records):
                _plan_turns(records)
                rule.min_rounds = _rounds_for(settings.min_calls, records)
    disturbances.settle()


def _warm_up(record: TimingRecord, clock: Clock, disturbances: Disturbances, max_seconds: float) -> None:
    """Call the record until its times stop falling or `max_seconds` have passed, and note its typical time."""
    times = record.warmup_ms
    with record.active():
        times.append(clock.time_ms(record.call))
        if record.warms_up_in_one_call and times[0] > max(1000 * max_seconds, LONG_CALL_MS):
            record.typical_ms = times[0]
            # The call may have been held up, or have set something up once. The first round will then show that.
            record.was_warm_up_held_up = True
            return
        deadline = perf_counter() + max_seconds
        waits = disturbances.waits()
        while True:
            times.append(clock.time_ms(record.call))
            window = max(WARMUP_WINDOW_CALLS, _calls_in(WARMUP_WINDOW_MS, times[-1], MAX_WARMUP_WINDOW_CALLS))
            fall = recent_fall(times, window) if len(times) > 2 * window else None
            if fall is not None and fall < LEVEL_TOLERANCE:
                break
            if perf_counter() + times[-1] / 1000 >= deadline:
                record.unfinished_fall = fall or 0.0
                break
    record.typical_ms = median(times[1:][-window:])
    waited_ms = sum(disturbances.waits().since(waits).values())
    record.was_warm_up_held_up = waited_ms > HELD_UP_WARMUP_SHARE * sum(times[1:])


def _plan_turns(records: Sequence[TimingRecord]) -> None:
    """Set how many calls each record makes in a turn. Records of like speed get turns of one shape.

    Later calls in a turn run warmer, so a side with one call more would look up to 3% faster.
    """
    fastest_ms = previous_ms = 0.0
    for record in sorted(records, key=lambda record: record.typical_ms):
        if record.typical_ms > ALIKE_WITHIN * previous_ms:
            fastest_ms = record.typical_ms
        previous_ms = record.typical_ms
        record.calls_per_turn = _calls_in(MIN_TURN_MS, fastest_ms, MAX_CALLS_PER_TURN)
        if fastest_ms < COLD_CACHES_MATTER_BELOW_MS:
            record.warms_caches = True


def _correct_typical_times(records: Sequence[TimingRecord]) -> bool:
    """Return whether the last round was far quicker than a held-up warm-up, and take its time instead.

    Turns that were planned for such a time would give a short call a single try, on cold caches.
    """
    is_corrected = False
    for record in records:
        if not record.was_warm_up_held_up:
            continue
        latest_ms = median(record.turns_ms[-1])
        is_shorter_input = bool(record.lengths) and record.lengths[-1] < record.lengths[0]
        if ALIKE_WITHIN * latest_ms < record.typical_ms and not is_shorter_input:
            record.typical_ms = latest_ms
            is_corrected = True
    return is_corrected


def _rounds_for(calls: int, records: Sequence[TimingRecord]) -> int:
    """Return after how many rounds in all each record will have made this many timed calls."""
    further_rounds = []
    for record in records:
        calls_made = sum(len(turn) for turn in record.turns_ms)
        further_rounds.append(math.ceil((calls - calls_made) / record.calls_per_turn))
    return len(records[0].turns_ms) + max(further_rounds)


def _calls_in(duration_ms: float, call_ms: float, most: int) -> int:
    """Return how many calls fill the duration, up to `most`."""
    return most if call_ms * most <= duration_ms else math.ceil(duration_ms / call_ms)


def _take_turn(record: TimingRecord, clock: Clock, disturbances: Disturbances) -> None:
    """Make the record's discarded calls, then its timed ones and any burst, and note whether they were held up."""
    with record.active():
        round_index = len(record.turns_ms)
        if record.of_round:
            record.call = _rehearse_round(record, round_index, clock)
        lead_in_ends = perf_counter() + record.lead_in_ms / 1000
        if record.lead_in_ms and record.typical_ms > TOO_LONG_TO_DISCARD_MS:
            sleep(record.lead_in_ms / 1000)
        while perf_counter() < lead_in_ends:
            clock.time_ms(record.call)
        start = perf_counter()
        waits = disturbances.waits()
        if record.warms_caches:
            clock.time_ms(record.call)
        if record.of_round:
            record.call = record.of_round(round_index)[1]
        faults_before = page_faults()
        record.turns_ms.append([clock.time_ms(record.call) for _ in range(record.calls_per_turn)])
        record.page_faults += page_faults() - faults_before
        if record.first_token_of_round:
            first_token = record.first_token_of_round(round_index)
            record.first_tokens_ms.append(median(clock.time_ms(first_token) for _ in range(record.calls_per_turn)))
        whole_ms = 1000 * (perf_counter() - start)
        record.waiting_shares.append(disturbances.turn_ended(waits, sum(record.turns_ms[-1]), whole_ms))
        if record.overlaps:
            waits = disturbances.waits()
            start = perf_counter()
            record.bursts_ms.append(burst_ms(record.call, clock, median(record.turns_ms[-1])))
            whole_ms = 1000 * (perf_counter() - start)
            disturbances.turn_ended(waits, whole_ms, whole_ms)


def _rehearse_round(record: TimingRecord, round_index: int, clock: Clock) -> Call:
    """Prepare for this round's batch, and return the call to discard before it, which is that of the round before.

    A service has met every length, so a new one is called once first. But it seldom gets one length twice in a row,
    which an engine answers sooner.
    """
    assert record.of_round
    length, call = record.of_round(round_index)
    if length not in record.lengths and record.typical_ms < TOO_LONG_TO_DISCARD_MS:
        clock.time_ms(call)
    record.lengths.append(length)
    return record.of_round(round_index - 1)[1]


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Turn the garbage collector off, since a full collection outlasts many a call, and can land on any of them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
