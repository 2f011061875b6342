"""The words for each reason and doubt of a decision. No other code words them, and no code reads these words."""

from collections.abc import Sequence
from typing import assert_never

from pipeline.core.errors import some
from pipeline.core.results.formatting import number
from pipeline.core.results.metrics import OWN
from pipeline.core.results.scores import Score
from pipeline.core.stats.location import calls_needed
from pipeline.driver.decision import reasons
from pipeline.driver.decision.limits import INTERVAL_ALLOWANCE, Rate
from pipeline.driver.decision.reasons import Doubt, Reason
from pipeline.driver.decision.record import Judgement
from pipeline.driver.report.names import without_defaults

TOO_BUSY = "the machine was too busy to time it"
_UNITS = {
    "latency": "ms",
    "percentile": "ms",
    "memory": "MB",
    "throughput": "samples/s",
    "first_token": "ms",
    "token_rate": "tokens/s",
}
_FIGURE_NAMES = {"memory": "peak memory", "first_token": "the time to the first token", "token_rate": "the token rate"}
# Any other step of a search tries what its name says.
_STEP_WORDS = {
    "start": "time the original",
    "exact conversions": "convert without loss",
    "narrow precisions": "lower the precision",
    "int8 repair": "repair int8",
    "repair": "repair the loss",
    "pruning level": "find how much can be pruned",
    "pruning": "prune and convert",
    "finalists": "score on the evaluation data",
    "under load": "measure under load",
}


def step_words(step: str) -> str:
    """Return what a step of a search does, beginning with a verb."""
    return _STEP_WORDS.get(step, f"try {step}")


def why_words(job: Judgement) -> str:
    """Return why the job did not win, as part of a sentence. It is empty for the winner."""
    return reasons_words(job.reasons[:1] if job.status == "slower" else job.reasons)


def status_words(job: Judgement) -> str:
    """Return the job's status with its reasons."""
    return f"{job.status}: {why_words(job)}" if job.reasons else job.status


def reasons_words(against: Sequence[Reason]) -> str:
    """Return the reasons as one part of a sentence."""
    return "; ".join(map(reason_words, against))


def reason_words(reason: Reason) -> str:
    """Return one reason as part of a sentence."""
    match reason:
        case reasons.Uncalibrated():
            return "its int8 was not calibrated; set data.calibration"
        case reasons.OutputsNotFinite():
            return "its outputs are not finite"
        case reasons.ImplausiblyFast():
            return "its calls are too quick to have done the model's work"
        case reasons.NotScored(points, samples):
            if points is None:
                return "it was timed, but not scored"
            return (
                f"in a quick check on {samples} samples, its answers differed from the original's by {number(points)}%"
            )
        case reasons.LossUnknown(metric):
            if metric:
                return f"its {metric.removeprefix(OWN)} was not measured"
            return "its accuracy was not measured; set data.eval or data.evaluate"
        case reasons.OriginalUnfinished():
            return "its loss is unknown, since no job at the model's full input size finished"
        case reasons.SeenByFit():
            return "it was fitted to samples of data.eval, so its loss is unknown; give data.calibration other samples"
        case reasons.ScoreNotFinite(metric):
            return f"its {metric.removeprefix(OWN)} is not a number"
        case reasons.DropOverLimit(score, limit):
            return _over_limit_words(score, limit)
        case reasons.DropUncertain():
            return _uncertain_drop_words(reason)
        case reasons.TooFewSamples(samples, needed):
            return f"it was scored on only {samples} samples, and it takes at least {needed} to trust its loss"
        case reasons.ClassesLost(classes):
            counts = [
                f"{lost.name} (right answers fell from {lost.right_before} to {lost.right_after})" for lost in classes
            ]
            return f"it loses {'class' if len(classes) == 1 else 'the classes'} {some(counts)}"
        case reasons.TooManyChanges(changed, limit):
            return f"it changes {changed:.1f}% of the answers, and at this limit a pruned model may change {limit:g}%"
        case reasons.LimitMissed():
            return _missed_limit_words(reason)
        case reasons.FigureUnknown(figure, percent):
            fix = f"; it needs {calls_needed(percent)} calls, which recommend --confirm takes" if percent else ""
            return f"{_figure_name(figure, percent)} was not measured{fix}"
        case reasons.NeverUnderLoad(rate):
            return f"it never ran under load; sweep it with scenario=server rate={_written_rate(rate)}"
        case reasons.RateMissed():
            return _missed_rate_words(reason)
        case reasons.RateNotReached(rate, highest):
            if highest is None:
                return "its jobs found no rate that holds their own limit; sweep it with a higher latency_limit_ms"
            return f"the highest rate that it is known to hold is {number(highest)}/s, under {_written_rate(rate)}"
        case reasons.NotRebuilt(message):
            return f"it could not be built again ({message.removesuffix('.')})"
        case reasons.TooBusy():
            return TOO_BUSY
        case reasons.Slower(objective, lead):
            if objective == "latency":
                return f"{lead:.2f} times the latency"
            return f"{1 - 1 / lead:.0%} less {objective}" if lead > 1.01 else f"no more {objective}"
        case reasons.Tie(lead):
            if lead < 1:
                return "it is not clearly faster than the winner, which changes the model less"
            return "it cannot be told apart from the winner"
        case _:
            assert_never(reason)


def doubt_sentence(doubt: Doubt) -> str:
    """Return one doubt about a winner in whole sentences."""
    match doubt:
        case reasons.DropUncertain(score, limit, _, needed):
            more = f"; about {needed:,} samples would show whether it is under {limit:.3g}" if needed else ""
            return (
                f"The measured loss of {score.kind.label} is within the limit of {limit:.3g}. {_with_samples(score)} "
                f"the true loss could be as large as {amount_words(score, score.drop.high)}{more}."
            )
        case reasons.LossUnknown():
            return "Its accuracy was not measured; data.eval or data.evaluate adds that."
        case reasons.NoInterval():
            return "Its loss has no interval; data.evaluate can return a score for each sample, or an Aggregate."
        case reasons.SlowerThanOriginal():
            return "It is slower than the unoptimised model, which was not among the jobs or missed a limit."
        case reasons.NothingFaster():
            return "Nothing within the limits is faster than the original model."
        case reasons.SlowedByOthers():
            return "Other work slowed all of its rounds, so its times read too high; measure it on a quieter machine."
        case reasons.BetterModel(name, kind, theirs, ours):
            return (
                f"Each model's loss is against itself. Unoptimised, {without_defaults(name)} has "
                f"{kind.in_words(theirs)}, and this one {kind.in_words(ours)}."
            )
        case reasons.JobFinding(finding):
            return finding.message
        case reasons.RivalsUnmeasured(names):
            return (
                f"The machine was too busy to time {first_of(names)}, which may be better. "
                "When it is quieter, run the same command with resume=true."
            )
        case reasons.NotRaced():
            return "The best jobs were not timed again side by side, so these are each job's own brief times."
        case reasons.NoCalibration():
            return "Static int8 and pruning were not tried. They need unlabelled samples, as data.calibration."
        case reasons.OutOfTime(steps):
            left_out = ", or to ".join(map(step_words, steps))
            return (
                f"Some jobs would not have ended in time, and were left out. They were to {left_out}. "
                "More --minutes may find a better answer."
            )
        case _:
            assert_never(doubt)


def first_of(names: list[str]) -> str:
    """Return the first of these jobs' names, and how many others there are."""
    first = without_defaults(names[0])
    more = len(names) - 1
    if not more:
        return first
    return f"{first} and {more} {'other' if more == 1 else 'others'}"


def amount_words(score: Score, amount: float) -> str:
    """Return an amount of the score's metric, with the digits that suit it and without its unit."""
    return format(amount, f"z.{score.kind.digits}f" if score.kind.is_percent else "z.3g")


def _over_limit_words(score: Score, limit: float) -> str:
    """Return how far a score moved and what its limit allows, as part of a sentence."""
    if score.kind.is_a_loss:
        return f"its {score.kind.label} is {number(score.drop.estimate)}%, and the limit is {limit:g}%"
    if score.kind.is_percent:
        return f"it loses {number(score.drop.estimate)} points of {score.kind.label}, and the limit is {limit:g}"
    change = f"{score.kind.label} went from {score.before:.4g} to {score.after:.4g}"
    if score.better:
        return f"{change}, and only {limit:.3g} worse is allowed"
    return (
        f"{change}, and only {limit:.3g} either way is allowed "
        "(if that is a gain, set data.higher_is_better or data.lower_is_better)"
    )


def _uncertain_drop_words(reason: reasons.DropUncertain) -> str:
    """Return how large a drop could be, given its interval, as part of a sentence."""
    score = reason.score
    needed = reason.samples_needed
    unit = " points" if score.kind.is_percent else ""
    settle = f"; about {needed:,} samples would settle it" if needed else ""
    allowed = f"over the limit of {reason.limit:.3g}"
    if reason.bound > reason.limit:
        allowed = f"over {INTERVAL_ALLOWANCE} times the limit of {reason.limit:.3g}"
    return (
        f"{_with_samples(score).lower()} its loss of {score.kind.label} could be "
        f"{amount_words(score, score.drop.high)}{unit}, {allowed}{settle}"
    )


def _with_samples(score: Score) -> str:
    """Return the opening of a sentence that says how many samples the score rests on."""
    return f"With {score.samples:,} samples" if score.samples else "With so few samples"


def _figure_name(figure: reasons.Figure, percent: float | None) -> str:
    """Return what sentences call a figure that can be limited."""
    if percent:
        return f"p{percent:g} latency"
    return _FIGURE_NAMES.get(figure, figure)


def _missed_limit_words(reason: reasons.LimitMissed) -> str:
    """Return how a figure misses its limit, by its estimate or only by its interval, as part of a sentence."""
    name = _figure_name(reason.figure, reason.percentile)
    unit = _UNITS[reason.figure]
    value = reason.value
    if reason.figure in ("throughput", "token_rate"):
        side = "under"
        worst = value.low
        estimate_misses = value.estimate < reason.limit
    else:
        side = "over"
        worst = value.high
        estimate_misses = value.estimate > reason.limit
    if estimate_misses:
        return f"{name} is {number(value.estimate)} {unit}, {side} {reason.limit:g}"
    words = f"{name} could be {number(worst)} {unit}, {side} {reason.limit:g}"
    if reason.figure == "memory":
        return words
    if reason.was_raced:
        return f"{words}, even after it was timed again; loosen the limit, or measure on a quieter machine"
    return f"{words}; recommend --confirm times it again"


def _missed_rate_words(reason: reasons.RateMissed) -> str:
    """Return how a run under load failed to hold its rate, as part of a sentence."""
    run = reason.run
    limit_ms = reason.limit_ms or 0
    at_rate = f"at {number(run.rate)}/s"
    if reason.capacity:
        words = f"it is overloaded {at_rate} (its capacity is {number(reason.capacity)}/s)"
    elif run.overloaded:
        words = f"{at_rate} its queue grew too long for {limit_ms:g} ms"
    elif run.latency_p99_ms > limit_ms:
        words = f"p99 {at_rate} is {number(run.latency_p99_ms)} ms, over {limit_ms:g}"
    else:
        bound = number(run.p99_bound_ms)
        words = f"p99 {at_rate} is {number(run.latency_p99_ms)} ms but could be {bound}, over {limit_ms:g}"
    if reason.untried_rate:
        return f"{words}, and it ran at no lower rate; sweep it with rate={_written_rate(reason.untried_rate)}"
    return f"{words}, while other work disturbed it" if run.is_disturbed else words


def _written_rate(rate: Rate) -> str:
    return "max" if rate == "max" else f"{rate:g}"
