"""With a rate to hold, a search ends by putting its best model under load, in place of a race."""

from collections.abc import Iterator
from dataclasses import replace

from pipeline.core.settings.scenarios import LEAST_REQUESTS
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.load import highest_rate
from pipeline.driver.search.scoring import new_trials
from pipeline.driver.search.space import Values
from pipeline.driver.search.trials import Trial, Trials

STEP = "under load"
BATCH_SIZES = (1, 4, 16, 64)
# A run at a lower rate takes longer than finding the highest, which vouches for it too.
LONGEST_RUN_S = 12.0
# Time is kept for this many trials under load.
TRIALS = 5
# Each of them needs about this long beside its run at the rate.
SEARCH_SECONDS = 20.0


def without_load(limits: Limits) -> Limits:
    """Return the limits that the earlier steps go by, which run without a load.

    The limit on latency is halved, since a request may wait for one call before it has its own.
    """
    assert limits.max_latency_ms
    return replace(limits, rate=None, max_latency_ms=limits.max_latency_ms / 2, objective="throughput")


def run_seconds(limits: Limits) -> float:
    """Return how many seconds a valid run at the rate takes."""
    return LEAST_REQUESTS / limits.rate if isinstance(limits.rate, float) else LONGEST_RUN_S


def load_seconds(limits: Limits) -> float:
    """Return how many seconds the trials under load would take if time were not short."""
    return run_seconds(limits) + TRIALS * SEARCH_SECONDS + (TRIALS - 1) * min(run_seconds(limits), LONGEST_RUN_S)


def load_trials(trials: Trials, limits: Limits) -> Iterator[list[Trial]]:
    """Yield the trials under load: the leader as it is, then other numbers of streams, then other batch sizes.

    Each change is made to the trial that has held the highest rate so far.
    """
    leader = trials.leader
    if leader is None:
        return
    assert limits.max_latency_ms
    load = {"scenario": "server", "rate": limits.rate, "latency_limit_ms": limits.max_latency_ms}
    yield from new_trials(trials, STEP, [leader.values | load], is_scored=True)
    if run_seconds(limits) > LONGEST_RUN_S:
        load["rate"] = "max"

    threads = leader.values.get("threads") or trials.budget.profile.threads
    if not trials.on_cpu:
        streams = [2]
    elif threads > 1:
        streams = sorted({2, max(threads // 2, 1), threads})
    else:
        streams = [1]
    sample_ms = trials.configurations[leader].rough_latency_ms() / leader.batch_size
    sizes_for_device = BATCH_SIZES[:3] if trials.on_cpu else BATCH_SIZES
    # Batching saves up to about half, and a batch that takes longer than the limit is of no use.
    sizes = [size for size in sizes_for_device if size * sample_ms < 2 * limits.max_latency_ms]
    for key, own in (("streams", streams), ("batch_size", sizes)):
        best = _best_under_load(trials, limits) or leader.values
        others = [value for value in trials.space.values(key, own) if value != best.get(key, 1)]
        yield from new_trials(trials, STEP, [best | load | {key: value} for value in others], is_scored=True)


def _best_under_load(trials: Trials, limits: Limits) -> Values | None:
    """Return the values of the accurate trial that held the highest rate, or None if none has run under load."""

    def rate(trial: Trial) -> float:
        most = highest_rate(trials.configurations[trial].serving, limits.max_latency_ms)
        return most.estimate if most else 0

    loaded = [trial for trial in trials.accurate if trial.step == STEP]
    return max(loaded, key=rate).values if loaded else None
