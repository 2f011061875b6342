"""Which trials are worth the evaluation data, which a search must consult seldom or it would overfit them."""

from collections.abc import Iterable, Iterator, Sequence

from pipeline.driver.analysis.configuration import Configuration
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.races import may_qualify
from pipeline.driver.search.space import Values, engine_of, without_defaults
from pipeline.driver.search.trials import Trial, Trials

# So many distinct models may be scored in a search, beside the pruned ones.
MOST_SCORED = 5
# One that is this near the leader is worth a place in the race.
RUNNER_UP = 1.1
# The race has at most this many of the best, and the original.
MOST_RACED = 2


def new_trials(
    trials: Trials, stage: str, values: Iterable[Values], is_finalist: bool = False
) -> Iterator[list[Trial]]:
    """One list of those that are permitted and have not run; or no list, if there is none."""
    distinct = {repr(sorted(brief.items())): brief for brief in map(without_defaults, values)}.values()
    if new := [v for v in distinct if trials.space.permits(v) and not trials.find(v, is_finalist)]:
        yield [Trial(stage, brief, is_finalist) for brief in new]


def finalists(trials: Trials) -> Iterator[list[Trial]]:
    """Score the best hopeful until one has passed. Of those that tie, the closest to the original goes first."""
    while True:
        leader = trials.leader
        ahead = [trial for trial in trials.hopefuls() if trials.beats(trial, leader) and _may_be_scored(trials, trial)]
        if not ahead:
            return
        tied = [trial for trial in ahead if not trials.beats(ahead[0], trial)]
        yield [Trial("finalists", min(tied, key=lambda trial: trial.holdout_loss or 0).values, is_finalist=True)]


def last_finalists(trials: Trials) -> Iterator[list[Trial]]:
    """The leader, if it passed without a score; and a runner-up that is too near it for brief times to tell."""
    yield from finalists(trials)
    if (leader := trials.leader) and trials.budget.profile.metrics:
        near = (t for t in trials.hopefuls() if t is not leader and not trials.beats(leader, t, by=RUNNER_UP))
        for trial in filter(None, [leader, next(near, None)]):
            has_time = trials.seconds_for(trial) > trials.scoring_seconds(trial) + trials.budget.race(trial.batch_size)
            if not trial.is_finalist and has_time and _may_be_scored(trials, trial):
                yield [Trial("finalists", trial.values, is_finalist=True)]


def with_original(
    best: Sequence[Configuration], everyone: Sequence[Configuration], limits: Limits
) -> list[Configuration]:
    """Return a race's entrants, with the original if it could still win or if nothing links them to it yet."""
    originals = [configuration for configuration in everyone if configuration.is_original]
    if not originals or any(entrant.is_original for entrant in best):
        return list(best)
    original = max(originals, key=lambda configuration: configuration.workloads.final == best[0].workloads.original)
    is_linked = all(entrant.workloads.reference == entrant.workloads.original for entrant in best)
    return [*best, original] if may_qualify(original, limits) or not is_linked else list(best)


def _may_be_scored(trials: Trials, trial: Trial) -> bool:
    scored = [engine_of(t.values) for t in trials.configurations if t.is_finalist and not t.values.get("prune")]
    distinct = {repr(sorted(engine.items())) for engine in scored}
    return not trials.find(trial.values, True) and (len(distinct) < MOST_SCORED or engine_of(trial.values) in scored)
