"""A decision's answer in words. The terminal, the report, MLflow and an export's manifest all use these."""

from collections.abc import Sequence

from pipeline.core.results.formatting import number
from pipeline.core.results.interval import Interval
from pipeline.core.results.race import Race
from pipeline.core.results.scores import Score
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.record import Judgement, MachineDecision
from pipeline.driver.report.figures import ratio_words, samples_words
from pipeline.driver.report.load import load_words
from pipeline.driver.report.names import without_defaults
from pipeline.driver.report.sentences import amount_words, doubt_sentence, first_of, why_words

# Tables put these signs after a job's name, and the legend explains them.
RACED = "*"
UNFIT = "!"
DISTURBED = "?"
HOW_TO_READ = (
    "Speed-up is against the unoptimised model at the same batch size. "
    "Times are corrected for changes in the machine's load between jobs."
)
_LEGEND = {
    RACED: "was timed again, side by side with other jobs",
    UNFIT: "should not be shipped, for example because its loss is large or unknown; `recommend` says why",
    DISTURBED: "has only raw, disturbed times, since the machine was too busy",
}


def name_of(job: Judgement) -> str:
    """Return what sentences call the job."""
    return without_defaults(job.name)


def answer(on: MachineDecision, limits: Limits) -> str:
    """Return the answer in words: what to ship, with its speed, its loss and how sure its lead is.

    If there is no winner, return why there is none.
    """
    winner = on.winner
    if winner is None:
        return _no_answer(on)
    if winner.load:
        speed = load_words(winner, limits)
    else:
        speed = pace_words(winner)
        if winner.percentile_ms:
            speed += f" (p{limits.percentile:g} {number(winner.percentile_ms.estimate)} ms)"
        if on.gain:
            speed += f", {ratio_words(on.gain.ratio)} {gain_words(on, limits)}"
    return f"Ship {name_of(winner)}: {speed}, {loss_words(winner)}; {certainty(on)}.{token_words(winner)}"


def token_words(job: Judgement) -> str:
    """Return a sentence on the first and the later tokens, with a leading space. It is empty for other models."""
    if job.tokens is None:
        return ""

    def time_words(time_ms: Interval, speedup: Interval | None) -> str:
        gain = f", {ratio_words(speedup)} as fast" if speedup and not job.is_original else ""
        return f"{number(time_ms.estimate)} ms{gain}"

    words = f" The first token takes {time_words(job.tokens.first_token_ms, job.tokens.first_token_speedup)}"
    if job.tokens.token_ms:
        words += f"; each later one takes {time_words(job.tokens.token_ms, job.tokens.token_speedup)}"
    return f"{words}."


def doubts(on: MachineDecision) -> list[str]:
    """Return the doubts that go with the answer, each in whole sentences."""
    return [doubt_sentence(doubt) for doubt in on.doubts]


def _no_answer(on: MachineDecision) -> str:
    """Return why the machine has no winner: some jobs could not be timed, or none meets the limits."""
    unmeasured = [job.name for job in on.jobs if job.status == "unmeasured"]
    if unmeasured:
        return (
            f"No job is named, because the machine was too busy to time {first_of(unmeasured)}. "
            "When it is quieter, run the same command with resume=true."
        )
    sentences = ["Nothing meets the limits."]
    if miss := on.named(on.nearest_miss):
        pace = f", at {pace_words(miss)}" if miss.latency_ms else ""
        sentences.append(f"The nearest miss is {name_of(miss)}{pace}: {why_words(miss)}.")
    if on.keep_original:
        sentences.append("Keep the original model, which does meet them.")
    return " ".join(sentences)


def pace_words(job: Judgement) -> str:
    """Return a measured job's adjusted throughput and latency, as part of a sentence."""
    assert job.throughput and job.latency_ms
    if job.tokens:
        answers = "answer" if job.batch_size == 1 else f"batch of {job.batch_size} answers"
        return f"{number(job.latency_ms.estimate)} ms per {answers}"
    return f"{number(job.throughput.estimate)} samples/s and {number(job.latency_ms.estimate)} ms per batch"


def gain_words(on: MachineDecision, limits: Limits) -> str:
    """Return what follows the winner's gain in a sentence: which figure it is of, and against what."""
    if on.gain is None or on.gain.rival is None:
        return "as fast as the unoptimised model at that batch size"
    measure = "the throughput of" if limits.ranks_by == "throughput" else "as quick as"
    return f"{measure} {without_defaults(on.gain.rival)}"


def loss_words(job: Judgement) -> str:
    """Return what the job loses, or that this is unknown, as part of a sentence."""
    loss = job.loss
    score = f", {score_words(loss.accuracy)}" if loss.accuracy else ""
    if not loss.changes:
        return f"with no loss (the model is unchanged{score})"
    if loss.is_exact:
        return f"with no loss (its outputs match within rounding{score})"
    if not loss.headline:
        return "at an unknown loss"
    return f"with {' and '.join(map(_drop_words, loss.headline))}"


def score_words(score: Score) -> str:
    """Return a score with its name, and with its count of samples if any were left out."""
    words = score.kind.in_words(score.after)
    return f"{words} on {samples_words(score.samples or 0, score.left_out)}" if score.left_out else words


def _drop_words(score: Score) -> str:
    """Return a score with its drop and the drop's interval, as part of a sentence."""
    if score.kind.is_a_loss:
        return f"a {score.kind.label} of {score.kind.format(score.after)}% ({drop_span_words(score)})"
    size = f"a {'drop' if score.better else 'change'} of {amount_words(score, score.drop.estimate)}"
    if not score.kind.is_percent:
        return f"{score.kind.label} at {score.after:.4g} against {score.before:.4g}, {size} ({drop_span_words(score)})"
    return f"{score.kind.label} at {score.kind.format(score.after)}%, {size} points ({drop_span_words(score)})"


def drop_span_words(score: Score) -> str:
    """Return the interval of a drop, and the number of samples behind it."""
    if score.change is None:
        return "no interval"
    span = f"{amount_words(score, score.drop.low)} to {amount_words(score, score.drop.high)}"
    return f"{span} on {samples_words(score.samples, score.left_out)}" if score.samples else span


def certainty(on: MachineDecision) -> str:
    """Return how sure the winner's place is, as part of a sentence."""
    raced = f"timed side by side for {on.race_rounds} rounds, " if on.race_rounds else ""
    if on.order == "unlinked":
        return f"its order against {first_of(on.rivals)} is unconfirmed, as they were never timed together"
    if on.order == "unsettled":
        return f"{raced}its lead is unconfirmed: the times were too noisy to tell it from {first_of(on.rivals)}"
    if any(job.status == "unmeasured" for job in on.jobs):
        return "it is unconfirmed, as not every job could be timed"
    if on.order == "ties":
        return f"{raced}it ties with {first_of(on.rivals)}"
    if on.order == "leads":
        all_qualify = all(job.is_fit for job in on.jobs if job.status == "slower")
        return f"{raced}it leads the rest{'' if all_qualify else ' that qualify'} with 95% confidence"
    return "no other job meets the limits" if len(on.jobs) > 1 else "nothing else was measured"


def lowest_latency(on: MachineDecision) -> list[str]:
    """Return a sentence that names the job with the lowest latency, or none if the decision names no such job."""
    job = on.named(on.lowest_latency)
    if job is None:
        return []
    return [f"Lowest latency: {name_of(job)}, at {pace_words(job)}, {loss_words(job)}."]


def marks(job: Judgement) -> str:
    """Return the signs that tables put after the job's name, which `legend` explains."""
    signs = {RACED: job.was_raced, UNFIT: job.status == "rejected", DISTURBED: job.latency_ms is None}
    return "".join(sign for sign, applies in signs.items() if applies)


def legend(used_marks: str) -> list[str]:
    """Return a line that explains each of the signs in `used_marks`."""
    return [f"{mark} {meaning}." for mark, meaning in _LEGEND.items() if mark in used_marks]


def race_words(races: Sequence[Race], jobs: Sequence[Judgement]) -> list[str]:
    """Return sentences on which jobs ran in each race that involves these jobs, and which could not.

    They give no times, because a race's times are already part of the jobs' adjusted times.
    """
    names = {result_id: name_of(job) for job in jobs for result_id in job.result_ids}
    sentences = []
    for race in races:
        if not any(entrant.result_id in names for entrant in race.entrants):
            continue
        named = [(names.get(entrant.result_id, without_defaults(entrant.name)), entrant) for entrant in race.entrants]
        ran = "; ".join(name for name, entrant in named if entrant.timing)
        if race.was_too_busy:
            sentences.append(f"The machine was too busy to time these jobs side by side: {ran}.")
        elif ran:
            sentences.append(f"These jobs were timed again side by side, for {race.rounds} rounds: {ran}.")
        sentences += [f"{name} could not be timed again. {entrant.reason}" for name, entrant in named if entrant.reason]
    return sentences
