"""What a sweep found, in a few sentences."""

from collections import Counter
from collections.abc import Sequence

from pipeline.core.results.result import Result
from pipeline.driver.decision.record import MachineDecision
from pipeline.driver.report.answer import answer, doubts, lowest_latency, name_of, race_words
from pipeline.driver.report.decided import Decided
from pipeline.driver.report.job_sentences import gate_words
from pipeline.driver.report.remarks import which_jobs
from pipeline.driver.report.sentences import why_words

# The conclusion stays short by naming only this many rejected jobs. The table marks them all.
MAX_LEFT_OUT_NAMED = 3


def conclusion(decided: Decided) -> dict[str, list[str]]:
    """Return the conclusion's sentences by machine. Those under the key "" concern the whole sweep."""
    by_machine = {}
    for on in decided.decision.machines:
        by_machine[on.machine] = [
            answer(on, decided.decision.limits),
            *doubts(on),
            *lowest_latency(on),
            *_left_out(on),
            *race_words(decided.races, on.jobs),
        ]
    general = about_the_sweep(decided.results)
    about_all = {"": general} if general else {}
    # A gate's outcome is what its user asked for, so it comes first.
    if any(result.gate for result in decided.done):
        return about_all | by_machine
    return by_machine | about_all


def about_the_sweep(results: Sequence[Result]) -> list[str]:
    """Return sentences on the sweep's gates, and on how many of its jobs failed or were skipped."""
    sentences = [f"{gate_words(result)}{which_jobs([result], results)}" for result in results if result.gate]
    counts = Counter(result.outcome for result in results)
    unfinished = [f"{counts[outcome]} {outcome}" for outcome in ("failed", "skipped") if counts[outcome]]
    if unfinished:
        sentences.append(
            f"Of {len(results)} jobs, {' and '.join(unfinished)}; the reasons are at the end of the report."
        )
    return sentences


def _left_out(on: MachineDecision) -> list[str]:
    """Return sentences on why the first few rejected jobs were left out, and on how many more there are."""
    rejected = [job for job in on.jobs if job.status == "rejected"]
    sentences = [f"Left out: {name_of(job)}, since {why_words(job)}." for job in rejected[:MAX_LEFT_OUT_NAMED]]
    if len(rejected) > MAX_LEFT_OUT_NAMED:
        sentences.append(f"Left out: {len(rejected) - MAX_LEFT_OUT_NAMED} more, which the table marks.")
    return sentences
