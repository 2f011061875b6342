"""With a rate to hold, a search ends by putting its best model under load, in place of a race."""

from collections.abc import Iterator
from dataclasses import replace

from pipeline.core.settings.scenarios import LEAST_REQUESTS
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.load import highest_rate
from pipeline.driver.search.scoring import new_trials
from pipeline.driver.search.space import Values
from pipeline.driver.search.trials import Trial, Trials

STAGE = "under load"
SIZES = (1, 4, 16, 64)
# A run at a lower rate takes longer than finding the highest, which vouches for it too.
LONGEST_RUN_S = 12.0
# So many trials are planned for, each with this much beside its run at the rate.
TRIALS, SEARCH_SECONDS = 5, 20.0


def without_load(limits: Limits) -> Limits:
    """What the earlier stages go by. A request may wait for one call, and then has its own."""
    assert limits.max_latency_ms
    return replace(limits, rate=None, max_latency_ms=limits.max_latency_ms / 2, objective="throughput")


def run_seconds(limits: Limits) -> float:
    """How long a valid run at the rate takes."""
    return LEAST_REQUESTS / limits.rate if isinstance(limits.rate, float) else LONGEST_RUN_S


def load_seconds(limits: Limits) -> float:
    """What the stage would like to have."""
    return run_seconds(limits) + TRIALS * SEARCH_SECONDS + (TRIALS - 1) * min(run_seconds(limits), LONGEST_RUN_S)


def load_stage(trials: Trials, limits: Limits) -> Iterator[list[Trial]]:
    """The leader as it is; then with other streams; then the better of those with other batch sizes."""
    if (leader := trials.leader) is None:
        return
    assert limits.max_latency_ms
    load = {"scenario": "server", "rate": limits.rate, "latency_limit_ms": limits.max_latency_ms}
    yield from new_trials(trials, STAGE, [leader.values | load], is_finalist=True)
    load |= {"rate": "max"} if run_seconds(limits) > LONGEST_RUN_S else {}

    threads = leader.values.get("threads") or trials.budget.profile.threads
    streams = sorted({2, max(threads // 2, 1), threads} if trials.on_cpu and threads > 1 else {1 + (not trials.on_cpu)})
    sample_ms = trials.configurations[leader].rough_latency_ms() / leader.batch_size
    # Batching saves up to about half, and a batch that takes longer than the limit is of no use.
    sizes = [size for size in SIZES[: 3 if trials.on_cpu else None] if size * sample_ms < 2 * limits.max_latency_ms]
    for key, own in (("streams", streams), ("batch_size", sizes)):
        best = _best(trials, limits) or leader.values
        others = [value for value in trials.space.values(key, own) if value != best.get(key, 1)]
        yield from new_trials(trials, STAGE, [best | load | {key: value} for value in others], is_finalist=True)


def _best(trials: Trials, limits: Limits) -> Values | None:
    def rate(trial: Trial) -> float:
        most = highest_rate(trials.configurations[trial].serving, limits.max_latency_ms)
        return most.estimate if most else 0

    loaded = [trial for trial in trials.accurate if trial.stage == STAGE]
    return max(loaded, key=rate).values if loaded else None
