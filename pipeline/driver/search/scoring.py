"""Choosing the trials to score on the evaluation data, which a search must use seldom or it would overfit them."""

from collections.abc import Iterable, Iterator, Sequence

from pipeline.driver.analysis.configuration import Configuration
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.races import may_qualify
from pipeline.driver.search.space import Values, engine_of, without_defaults
from pipeline.driver.search.trials import Trial, Trials

# So many distinct models may be scored in a search, beside the pruned ones.
MOST_SCORED = 5
# A trial within this ratio of the leader is worth a place in the race.
RUNNER_UP = 1.1
# The race has at most this many of the best, and the original.
MOST_RACED = 2


def new_trials(trials: Trials, step: str, values: Iterable[Values], is_scored: bool = False) -> Iterator[list[Trial]]:
    """Yield one list of trials, for those of the values that are permitted and new. Yield nothing if none is."""
    distinct = {repr(sorted(brief.items())): brief for brief in map(without_defaults, values)}
    new = [brief for brief in distinct.values() if trials.space.permits(brief) and not trials.find(brief, is_scored)]
    if new:
        yield [Trial(step, brief, is_scored) for brief in new]


def trials_to_score(trials: Trials) -> Iterator[list[Trial]]:
    """Yield one scored trial at a time, for as long as a promising trial that may be scored beats the leader.

    The best goes first. Among those that tie, the one that is closest to the original goes first.
    """
    while True:
        leader = trials.leader
        ahead = [trial for trial in trials.promising() if trials.beats(trial, leader) and _may_be_scored(trials, trial)]
        if not ahead:
            return
        tied = [trial for trial in ahead if not trials.beats(ahead[0], trial)]
        closest = min(tied, key=lambda trial: trial.holdout_loss or 0)
        yield [Trial("finalists", closest.values, is_scored=True)]


def last_trials_to_score(trials: Trials) -> Iterator[list[Trial]]:
    """Yield the scored trials that end a search.

    Beside those of `trials_to_score`, they are the leader, if it passed without a score, and a runner-up that is too
    near it for brief timings to tell them apart.
    """
    yield from trials_to_score(trials)
    leader = trials.leader
    if leader is None or not trials.budget.profile.metrics:
        return
    best = [leader]
    for trial in trials.promising():
        if trial is not leader and not trials.beats(leader, trial, by=RUNNER_UP):
            best.append(trial)
            break
    for trial in best:
        has_time = trials.seconds_for(trial) > trials.scoring_seconds(trial) + trials.budget.race(trial.batch_size)
        if not trial.is_scored and has_time and _may_be_scored(trials, trial):
            yield [Trial("finalists", trial.values, is_scored=True)]


def with_original(
    best: Sequence[Configuration], everyone: Sequence[Configuration], limits: Limits
) -> list[Configuration]:
    """Return the configurations to race: the best, and the original if it could win or is not linked to them yet."""
    originals = [configuration for configuration in everyone if configuration.is_original]
    if not originals or any(configuration.is_original for configuration in best):
        return list(best)
    original = max(originals, key=lambda configuration: configuration.workloads.final == best[0].workloads.original)
    is_linked = all(configuration.workloads.reference == configuration.workloads.original for configuration in best)
    return [*best, original] if may_qualify(original, limits) or not is_linked else list(best)


def _may_be_scored(trials: Trials, trial: Trial) -> bool:
    """Return whether the trial has not been scored, and scoring it would keep within MOST_SCORED conversions."""
    if trials.find(trial.values, is_scored=True):
        return False
    scored_engines = [
        engine_of(other.values) for other in trials.configurations if other.is_scored and not other.values.get("prune")
    ]
    distinct = {repr(sorted(engine.items())) for engine in scored_engines}
    return len(distinct) < MOST_SCORED or engine_of(trial.values) in scored_engines
