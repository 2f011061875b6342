"""What a sweep found, in a few sentences."""

from collections import Counter
from collections.abc import Sequence

from pipeline.core.results.result import Result
from pipeline.driver.decision.record import MachineDecision
from pipeline.driver.report.answer import answer, doubts, lowest_latency, name_of, race_words
from pipeline.driver.report.decided import Decided
from pipeline.driver.report.job_sentences import gate_words
from pipeline.driver.report.remarks import which
from pipeline.driver.report.sentences import why_words

MAX_LEFT_OUT_NAMED = 3


def conclusion(decided: Decided) -> dict[str, list[str]]:
    """Return sentences by machine. Those under "" concern the whole sweep."""
    found = {}
    for on in decided.decision.machines:
        found[on.machine] = [
            answer(on, decided.decision.limits),
            *doubts(on),
            *lowest_latency(on),
            *_left_out(on),
            *race_words(decided.races, on.jobs),
        ]
    general = about_the_sweep(decided.results)
    about_all = {"": general} if general else {}
    return about_all | found if any(result.gate for result in decided.done) else found | about_all


def about_the_sweep(results: Sequence[Result]) -> list[str]:
    """Return sentences on its gates, and on how many jobs came to nothing."""
    said = [f"{gate_words(result)}{which([result], results)}" for result in results if result.gate]
    counts = Counter(result.outcome for result in results)
    if lost := [f"{counts[outcome]} {outcome}" for outcome in ("failed", "skipped") if counts[outcome]]:
        said.append(f"Of {len(results)} jobs, {' and '.join(lost)}; the findings give the reasons.")
    return said


def _left_out(on: MachineDecision) -> list[str]:
    rejected = [job for job in on.jobs if job.status == "rejected"]
    sentences = [f"Left out: {name_of(job)}, since {why_words(job)}." for job in rejected[:MAX_LEFT_OUT_NAMED]]
    if len(rejected) > MAX_LEFT_OUT_NAMED:
        sentences.append(f"Left out: {len(rejected) - MAX_LEFT_OUT_NAMED} more, which the table marks.")
    return sentences
