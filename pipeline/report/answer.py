"""Advice in words, the same in the terminal, the report and `recommend`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.limits import DEFAULT_DROP, Limits, non_timing_violations
from pipeline.analysis.loss import Drop
from pipeline.analysis.recommend import Advice, advantage
from pipeline.report.figures import ratio_words
from pipeline.report.load import load_words
from pipeline.report.names import full_name, without_defaults
from pipeline.results.formatting import number
from pipeline.results.interval import Interval
from pipeline.results.metrics import metric_named
from pipeline.results.race import Race
from pipeline.results.result import Result

RACED, UNFIT = "*", "!"
_LEGEND = {
    RACED: "was timed again in a race",
    UNFIT: "is not fit to ship, as when its loss is large or unknown; `recommend` says why",
}


def named(candidate: Candidate) -> Result:
    """Its result, under the name that its repeats share."""
    return replace(candidate.result, name=candidate.name)


def name_of(candidate: Candidate) -> str:
    """What sentences call the candidate."""
    return full_name(named(candidate))


def answer(advice: Advice) -> str:
    """One sentence: what to ship, how much faster than what, at what loss, and how sure."""
    if (best := advice.best) is None:
        return "Nothing meets the limits."
    gain = gain_of(advice, best)
    speed = pace_words(best) + (f", {ratio_words(gain[0])} {gain[1]}" if gain else "")
    if advice.limits.rate:
        speed = load_words(best, advice.limits)
    if advice.warning:
        return (
            f"Warning: nothing here is known to be accurate enough; the nearest is {name_of(best)}, "
            f"at {speed}, but {advice.warning}."
        )
    return f"Ship {name_of(best)}: {speed}, {loss_words(best)}; {certainty(advice, best)}."


def pace_words(candidate: Candidate) -> str:
    """Its adjusted throughput and latency, as part of a sentence."""
    return f"{number(candidate.throughput.estimate)} samples/s and {number(candidate.latency_ms.estimate)} ms per batch"


def gain_of(advice: Advice, best: Candidate) -> tuple[Interval, str] | None:
    """How many times better the best is, and than what: the unoptimised model, or if it is that, a slower rival."""
    if speedup := best.speedup:
        return speedup, "as fast as the unoptimised model at that batch size"
    if rivals := [candidate for candidate, _ in advice.slower if candidate.scale is best.scale]:
        rival = next((candidate for candidate in rivals if candidate.is_unoptimised), rivals[0])
        measure = "the throughput of" if advice.objective == "throughput" else "as quick as"
        return advantage(best, rival, advice.objective, advice.limits), f"{measure} {name_of(rival)}"
    return None


def loss_words(candidate: Candidate) -> str:
    """What it loses, or that this is unknown, as part of a sentence."""
    loss = candidate.loss
    score = f", {_score_words(loss.accuracy)}" if loss.accuracy else ""
    if not loss.changes:
        return f"with no loss (the model is unchanged{score})"
    if loss.is_exact:
        return f"with no loss (its outputs match within rounding{score})"
    return f"with {' and '.join(map(_drop_words, loss.headline))}" if loss.headline else "at an unknown loss"


def _score_words(drop: Drop) -> str:
    return metric_named(drop.metric).in_words(drop.after)


def _drop_words(drop: Drop) -> str:
    amount, label = drop.amount, metric_named(drop.metric).label
    digits = "z.3g" if drop.is_own else f"z.{metric_named(drop.metric).digits}f"
    interval = f"{amount.low:{digits}} to {amount.high:{digits}} on {drop.samples:,} samples" if drop.samples else None
    size = f"a {'drop' if drop.has_direction else 'change'} of {amount.estimate:{digits}}"
    values = f"{drop.after:.4g} against {drop.before:.4g}" if drop.is_own else f"{drop.after:{digits}}%"
    return f"{label} at {values}, {size}{'' if drop.is_own else ' points'} ({interval or 'no interval'})"


def certainty(advice: Advice, best: Candidate) -> str:
    """How sure the order is, as part of a sentence."""
    rivals = [*advice.ties, *(candidate for candidate, _ in advice.slower)]
    apart = advice.unraced if advice.confirmed else [rival for rival in rivals if not best.is_linked_to(rival)]
    if advice.objective == "headroom":  # runs under load are never paired, and their intervals say so
        apart = []
    raced = f"in a race of {best.races[-1].rounds} rounds " if best.confirmed else ""
    if apart:
        return f"its order against {_some(apart)} is unconfirmed, as they were never timed together"
    if advice.ties:
        return f"{raced}it ties with {_some(advice.ties)}"
    if advice.slower:
        return f"{raced}it leads the rest with 95% confidence"
    return "nothing else qualifies" if advice.rejected else "nothing else was measured"


def _some(candidates: Sequence[Candidate]) -> str:
    more = len(candidates) - 1
    return name_of(candidates[0]) + (f" and {more} other{'s' if more > 1 else ''}" if more else "")


def caveats(advice: Advice) -> list[str]:
    """Doubts that touch the answer."""
    if (best := advice.best) is None:
        return []
    findings = {finding.name: finding.message for result in reversed(best.results) for finding in result.findings}
    said = list(findings.values())
    if best.speedup and best.speedup.high < 1 and not advice.limits.rate:
        said.append("It is slower than the unoptimised model, which this sweep lacks or ruled out.")
    if best.is_disturbed:
        said.append("Other work ran beside all of its rounds; measure it again on a quieter machine.")
    if not best.loss.is_exact and not advice.warning:
        said += _accuracy_doubts(best)
    return [*said, *_more_accurate_model(best, [*advice.ties, *(candidate for candidate, _ in advice.losers)])]


def _more_accurate_model(best: Candidate, others: Sequence[Candidate]) -> Iterator[str]:
    ahead = [(*best.loss.behind(other.loss), other) for other in others]
    points, theirs, rival = max(ahead, key=lambda entry: entry[0], default=(0, None, best))
    if theirs and points > DEFAULT_DROP:
        metric, own = metric_named(theirs.metric), best.loss.drops[theirs.metric]
        yield (
            f"Each model's loss is against itself. Unoptimised, {name_of(rival)} has {metric.in_words(theirs.before)}, "
            f"and this one {metric.in_words(own.before)}."
        )


def _accuracy_doubts(best: Candidate) -> Iterator[str]:
    if not best.loss.headline:
        yield "Its accuracy was not measured; data.eval or data.evaluate adds that."
    elif not all(drop.samples for drop in best.loss.headline):
        yield "Its loss has no interval; a data.evaluate that returns a score for each sample earns one."


def marks(candidate: Candidate) -> str:
    """The signs that tables put after its name, which `legend` explains."""
    return (RACED if candidate.races else "") + (UNFIT if any(non_timing_violations(candidate, Limits())) else "")


def legend(candidates: Sequence[Candidate]) -> list[str]:
    """A line for each sign that these candidates carry."""
    used = "".join(map(marks, candidates))
    return [f"{mark} {meaning}." for mark, meaning in _LEGEND.items() if mark in used]


def race_words(races: Sequence[Race], candidates: Sequence[Candidate]) -> list[str]:
    """What the races of these candidates read."""
    names = {result.id: name_of(candidate) for candidate in candidates for result in candidate.results}
    said = []
    for race in (race for race in races if any(entrant.result_id in names for entrant in race.entrants)):
        times, absent = [], []
        for entrant in race.entrants:
            name = names.get(entrant.result_id, without_defaults(entrant.name))
            if timing := entrant.timing:
                times.append(f"{name} took {number(timing.steady_latency_ms.estimate)} ms")
            elif entrant.reason:
                absent.append(f"Not raced: {name}. {entrant.reason}")
        said += [f"Race of {race.rounds} rounds: {'; '.join(times)}.", *absent] if times else absent
    return said
