"""What a sweep found, in a few sentences."""

from collections import Counter
from collections.abc import Sequence

from pipeline.analysis.limits import Limits
from pipeline.analysis.recommend import Advice, recommend
from pipeline.analysis.standings import Standings
from pipeline.report.answer import answer, caveats, loss_words, name_of, pace_words, race_words
from pipeline.report.decision import Decision, decisions_of
from pipeline.report.job_sentences import gate_words
from pipeline.report.remarks import which
from pipeline.report.search import search_sentences
from pipeline.search.outcome import Outcome

MAX_LEFT_OUT_NAMED = 3


def conclusion(standings: Standings, search: Outcome | None = None) -> dict[str, list[str]]:
    """Sentences by machine. Those under "" concern the whole sweep."""
    found = {
        decision.machine: [*_sentences(decision), *race_words(standings.races, standings.machines[decision.machine])]
        for decision in decisions_of(standings, search)
    }
    about_all = {"": general} if (general := about_the_sweep(standings)) else {}
    return about_all | found if any(result.gate for result in standings.done) else found | about_all


def about_the_sweep(standings: Standings) -> list[str]:
    """Its gates, and how many jobs came to nothing."""
    results, counts = standings.results, Counter(result.outcome for result in standings.results)
    said = [words + which([r], results) for r in standings.done if (words := gate_words(r))]
    if lost := [f"{counts[outcome]} {outcome}" for outcome in ("failed", "skipped") if counts[outcome]]:
        said.append(f"Of {len(results)} jobs, {' and '.join(lost)}; the findings give the reasons.")
    return said


def default_answer(advice: Advice) -> str:
    """The answer's sentence, for advice that was given no limits."""
    return (
        answer(advice)
        if advice.best or advice.limits.rate
        else "No job here is fit to ship; see the findings and notes."
    )


def lowest_latency(decision: Decision) -> Sequence[str]:
    """A sentence on what to ship for latency, if that is something else."""
    if decision.search or decision.is_under_load:
        return []
    advice = recommend([alternative.candidate for alternative in decision.alternatives], Limits(), "latency")
    if advice.warning or (best := advice.best) is None or best is decision.advice.best:
        return []
    return [f"Lowest latency: {name_of(best)}, at {pace_words(best)}, {loss_words(best)}."]


def _sentences(decision: Decision) -> list[str]:
    if decision.search:
        return search_sentences(decision.search)
    advice = decision.advice
    sentences = [default_answer(advice), *caveats(advice), *lowest_latency(decision)]
    sentences += [f"Left out: {name_of(c)}, since {reason}." for c, reason in advice.rejected[:MAX_LEFT_OUT_NAMED]]
    if more := len(advice.rejected[MAX_LEFT_OUT_NAMED:]):
        sentences.append(f"Left out: {more} more, which the table marks.")
    return sentences
