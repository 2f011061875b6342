"""What a sweep found, in a few sentences."""

from collections import Counter
from collections.abc import Mapping, Sequence

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.limits import Limits
from pipeline.analysis.recommend import Advice, default_advice, recommend
from pipeline.analysis.standings import Standings
from pipeline.report.answer import answer, caveats, loss_words, name_of, pace_words, race_words
from pipeline.report.text import gate_words, which

MAX_LEFT_OUT_NAMED = 3


def conclusion(standings: Standings, answers: Mapping[str, list[str]] | None = None) -> dict[str, list[str]]:
    """Sentences by machine. Those under "" concern the whole sweep."""
    results, done = standings.results, standings.done
    found = {
        name: [*((answers or {}).get(name) or _on_one_machine(candidates)), *race_words(standings.races, candidates)]
        for name, candidates in standings.machines.items()
    }
    counts = Counter(result.outcome for result in results)
    general = [words + which([r], results) for r in done if (words := gate_words(r))]
    if lost := [f"{counts[outcome]} {outcome}" for outcome in ("failed", "skipped") if counts[outcome]]:
        general.append(f"Of {len(results)} jobs, {' and '.join(lost)}; the findings give the reasons.")
    about_all = {"": general} if general else {}
    return about_all | found if any(result.gate for result in done) else found | about_all


def default_answer(advice: Advice) -> str:
    """The answer's sentence, for advice that was given no limits."""
    return (
        answer(advice)
        if advice.best or advice.limits.rate
        else "No job here is fit to ship; see the findings and notes."
    )


def _on_one_machine(candidates: Sequence[Candidate]) -> list[str]:
    by_rate, by_latency = default_advice(candidates), recommend(candidates, Limits(), "latency")
    sentences = [default_answer(by_rate), *caveats(by_rate)]
    if (
        (quickest := by_latency.best)
        and quickest is not by_rate.best
        and not (by_latency.warning or by_rate.limits.rate)
    ):
        sentences.append(f"Lowest latency: {name_of(quickest)}, at {pace_words(quickest)}, {loss_words(quickest)}.")
    sentences += [f"Left out: {name_of(c)}, since {reason}." for c, reason in by_rate.rejected[:MAX_LEFT_OUT_NAMED]]
    if more := len(by_rate.rejected[MAX_LEFT_OUT_NAMED:]):
        sentences.append(f"Left out: {more} more, which the table marks.")
    return sentences
