"""What stands against a configuration's answers. A loss that was not measured never passes."""

import math
from collections.abc import Iterator

from pipeline.core.results.scores import Score
from pipeline.core.stats.proportions import samples_to_bound, samples_to_settle
from pipeline.driver.analysis.configuration import Configuration
from pipeline.driver.analysis.loss import Loss
from pipeline.driver.decision import reasons
from pipeline.driver.decision.limits import CHANGES_PER_POINT, DEFAULT_DROP, HEADLINE, INTERVAL_ALLOWANCE, Limits
from pipeline.driver.decision.reasons import Reason

# No real model computes at this many times the audit's matmul rate.
# A finding warns far below this, where a disturbed audit can be the cause.
IMPOSSIBLE_RATE = 200
# The interval of a mean knows nothing of a kind of sample that it has not met, so a limit of one point or less
# takes at least this many samples, and a wider limit fewer.
FEWEST_SAMPLES = 30
# A score is a sum of floats, so a drop of exactly the limit can read a hair over it.
_ROUNDING = 1e-9


def quality_reasons(configuration: Configuration, limits: Limits) -> list[Reason]:
    """Return all that stands against the configuration's answers, which no further timing could lift."""
    findings: set[str] = set()
    for result in configuration.results:
        findings.update(finding.name for finding in result.findings)
    if configuration.result.facts.get("fit_to_ship") == "false":
        return [reasons.Uncalibrated()]
    if "non_finite_outputs" in findings:
        return [reasons.OutputsNotFinite()]
    if configuration.result.figures.get("matmul_share", 0) > IMPOSSIBLE_RATE and not configuration.result.was_too_busy:
        return [reasons.ImplausiblyFast()]
    against = list(_loss_reasons(configuration.loss, limits))
    if against and configuration.loss.is_screened and _has_data(configuration):
        return [_not_scored(configuration)]
    return against


def _has_data(configuration: Configuration) -> bool:
    """Return whether the configuration was given any data that could score it."""
    data = configuration.result.settings["data"]
    return any(data.get(key) for key in ("eval", "evaluate", "holdout"))


def _not_scored(configuration: Configuration) -> reasons.NotScored:
    """Return the reason for a job that was only screened, with its loss on held-out samples if it has one."""
    for result in configuration.results:
        figures = result.figures
        if "holdout.loss" in figures:
            return reasons.NotScored(figures["holdout.loss"], int(figures["holdout.samples"]))
    return reasons.NotScored()


def drop_limits(loss: Loss, limits: Limits) -> dict[str, float]:
    """Return the limit of each metric that has one, in the metric's unit."""
    named = {metric: limit for metric, limit in limits.max_drop.items() if metric != HEADLINE and limit is not None}
    # A limit on one headline metric takes the default's place, unless the labels tell nothing.
    is_replaced = not loss.is_at_chance and any(score.metric in named for score in loss.headline)
    points = limits.max_drop.get(HEADLINE, None if is_replaced else DEFAULT_DROP)
    if points is None:
        return named
    unnamed = [score for score in loss.headline if score.metric not in limits.max_drop]
    return {score.metric: points * score.point for score in unnamed} | named


def _loss_reasons(loss: Loss, limits: Limits) -> Iterator[Reason]:
    """Yield each way in which the loss breaks the limits, or is not known to keep them."""
    by_metric = drop_limits(loss, limits)
    for metric in loss.not_finite:
        if metric in by_metric or (metric not in limits.max_drop and not limits.allows_any_loss):
            yield reasons.ScoreNotFinite(metric)
    if not (loss.headline or loss.not_finite or loss.keeps(None)):
        if by_metric or not limits.allows_any_loss:
            yield _why_unknown(loss)
        return
    if loss.lost_classes and not limits.allows_any_loss:
        yield reasons.ClassesLost(loss.lost_classes)
    for metric, limit in by_metric.items():
        score = loss.scores.get(metric)
        if loss.keeps(score) or metric in loss.not_finite:
            continue
        if score is None:
            yield reasons.LossUnknown(metric)
            continue
        bound = limit if limits.strict else INTERVAL_ALLOWANCE * limit
        if reason := drop_reason(score, limit, bound):
            yield reason
    accuracy = loss.accuracy
    changed = loss.changed_answers
    if loss.is_searched and accuracy and changed and accuracy.metric in by_metric:
        most = CHANGES_PER_POINT * by_metric[accuracy.metric]
        if changed.points_lost > most:
            yield reasons.TooManyChanges(changed.points_lost, most)


def _why_unknown(loss: Loss) -> Reason:
    """Return the reason why a changed model has no scores."""
    if loss.lacks_original:
        return reasons.OriginalUnfinished()
    return reasons.SeenByFit() if loss.was_seen_by_fit else reasons.LossUnknown()


def drop_reason(score: Score, limit: float, bound: float) -> Reason | None:
    """Return what stands against a drop whose estimate may reach `limit`, and whose interval may reach `bound`."""
    if score.drop.estimate > limit + _ROUNDING:
        return reasons.DropOverLimit(score, limit)
    if score.drop.high > bound + _ROUNDING:
        needed = samples_to_settle(score.drop, score.samples or 0, bound, score.kind.is_share)
        return reasons.DropUncertain(score, limit, bound, needed)
    points = limit / score.point if score.point else 0
    fewest = math.ceil(FEWEST_SAMPLES / max(points, 1))
    if score.change is None and points:
        # With no interval of its own, it needs the samples that a share would need if no answer had changed.
        fewest = max(fewest, samples_to_bound(bound / score.point))
    if score.samples is not None and score.samples < fewest:
        return reasons.TooFewSamples(score.samples, fewest)
    return None
