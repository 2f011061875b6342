"""What a user should know before acting on a winner."""

from collections.abc import Iterator, Sequence

from pipeline.core.results.result import Finding
from pipeline.driver.analysis.configuration import Configuration
from pipeline.driver.analysis.loss import model_and_data
from pipeline.driver.decision import reasons
from pipeline.driver.decision.limits import DEFAULT_DROP, Limits
from pipeline.driver.decision.quality_checks import drop_limits, drop_reason
from pipeline.driver.decision.reasons import Doubt
from pipeline.driver.decision.record import Search


def doubts_about(
    winner: Configuration, everyone: Sequence[Configuration], limits: Limits, search: Search | None
) -> Iterator[Doubt]:
    """Yield the doubts about the winner's speed, its loss and its measurement, in that order."""
    speedup = winner.speedup
    if not limits.rate:
        if speedup and speedup.high < 1:
            yield reasons.SlowerThanOriginal()
        elif search and not search.short_of_time and (winner.is_original or (speedup and speedup.low <= 1)):
            yield reasons.NothingFaster()
        if search and not winner.is_confirmed:
            yield reasons.NotRaced()
    if not winner.loss.is_exact:
        yield from _loss_doubts(winner, limits)
    yield from _better_model(winner, everyone)
    if winner.scale.was_slowed(winner.workloads.final):
        yield reasons.SlowedByOthers()
    yield from map(reasons.JobFinding, _findings(winner, everyone))


def _findings(winner: Configuration, everyone: Sequence[Configuration]) -> list[Finding]:
    """Return the first of each name among the winner's findings, and those that other jobs made of its original.

    A search may never score an exact conversion, so only other jobs can show that its original is no good.
    """
    found = [finding for result in winner.results for finding in result.findings]
    for other in everyone:
        if model_and_data(other.result) == model_and_data(winner.result):
            found += [finding for finding in other.result.findings if finding.is_about_original]
    first_by_name: dict[str, Finding] = {}
    for finding in found:
        first_by_name.setdefault(finding.name, finding)
    return list(first_by_name.values())


def _loss_doubts(winner: Configuration, limits: Limits) -> Iterator[Doubt]:
    """Yield a doubt if the winner's loss is unknown, has no interval, or has one that reaches past a limit."""
    loss = winner.loss
    if not loss.headline:
        yield reasons.LossUnknown()
    elif any(score.change is None for score in loss.headline):
        yield reasons.NoInterval()
    for metric, limit in drop_limits(loss, limits).items():
        if metric in loss.scores and not loss.keeps(loss.scores[metric]):
            under_strict = drop_reason(loss.scores[metric], limit, bound=limit)
            if isinstance(under_strict, reasons.DropUncertain):
                yield under_strict


def _better_model(winner: Configuration, everyone: Sequence[Configuration]) -> Iterator[Doubt]:
    """Yield a doubt if another swept model's original scores clearly better than the winner's original."""
    best = max(everyone, key=lambda other: winner.loss.points_behind(other.loss)[0])
    points, metric = winner.loss.points_behind(best.loss)
    if metric and points > DEFAULT_DROP:
        theirs = best.loss.scores[metric]
        ours = winner.loss.scores[metric]
        yield reasons.BetterModel(best.name, ours.kind, theirs.before, ours.before)
