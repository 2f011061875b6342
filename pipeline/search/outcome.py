"""What a search ends with, and why each other trial was dropped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.limits import Limits, may_qualify
from pipeline.analysis.recommend import Advice
from pipeline.results.formatting import number
from pipeline.search.budget import OUT_OF_TIME
from pipeline.search.trials import Trial, Trials

# The race has at most this many of the best, and the unoptimised model.
MOST_RACED = 2


@dataclass(frozen=True)
class Outcome:
    """The advice is among the contenders alone."""

    advice: Advice
    dropped: dict[str, str]  # by result id
    short_of_time: list[str]  # the stages of trials that were stopped or left out for that

    @property
    def limits(self) -> Limits:
        return self.advice.limits


def entrants(trials: Trials, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Of these, the best few that could meet the limits, and the original."""
    by_id = {candidate.result.id: candidate for candidate in candidates if may_qualify(candidate, trials.limits)}
    ranked = [by_id[trial.result.id] for trial in trials.accurate if trial.result and trial.result.id in by_id]
    return [*ranked[:MOST_RACED], *(candidate for candidate in ranked[MOST_RACED:] if candidate.is_unoptimised)][
        : MOST_RACED + 1
    ]


def outcome_of(trials: Trials, advice: Advice) -> Outcome:
    """With a reason for every trial but the best."""
    said = {candidate.result.id: reason for candidate, reason in advice.losers}
    said |= {tie.result.id: "it ties with the best, which loses no more" for tie in advice.ties}
    dropped = {
        trial.result.id: next(_reasons(trials, trial, said.get(trial.result.id)))
        for trial in trials.ended
        if trial.result and not (advice.best and advice.best.result.id == trial.result.id)
    }
    return Outcome(advice, dropped, [trial.stage for trial in trials.ended if trial.dropped == OUT_OF_TIME])


def _reasons(trials: Trials, trial: Trial, by_advice: str | None) -> Iterator[str]:
    assert trial.result
    if trial not in trials.candidates:
        yield trial.result.reason or "it ran on another kind of machine"
    loss, leader = trial.holdout_loss, trials.leader
    if loss is not None and loss > trials.most_loss:
        samples = trial.result.figures["holdout.samples"]
        yield f"it is {number(loss)} points from the original on {samples:.0f} held-out samples"
    if trial.dropped:
        yield trial.dropped
    if not trial.is_finalist and trials.find(trial.values, True) in trials.candidates:
        yield "it went on as a finalist"
    if trial in trials.accurate and trials.budget.load_seconds and "scenario" not in trial.values:
        went_on = any(trial.values.items() <= t.values.items() for t in trials.ended if "scenario" in t.values)
        yield "it went on under load" if went_on else "it is no faster than the best"
    if trial not in trials.accurate and not trial.is_finalist:
        if leader and not trials.beats(trial, leader):
            yield "it is no faster than the best"
        if not trials.budget.profile.metrics:
            yield "nothing can tell its loss; set data.eval or data.calibration"
        if trial in trials.hopefuls() or trials.find(trial.values, True):
            yield "the search ended before it could be scored"
        if trials.candidates[trial].result.facts.get("fit_to_ship") == "false":
            yield "its int8 was not calibrated; set data.calibration"
        yield "it is no closer to the original than a finalist that lost too much"
    yield by_advice or "it is slower than the finalists"
