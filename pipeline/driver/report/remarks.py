"""What stands beside a table: shared settings, findings, notes and unfinished jobs."""

from collections.abc import Sequence

from pipeline.core.results.result import Result
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.report.figures import quality_metric, samples_of
from pipeline.driver.report.names import full_name, machine, shared_settings

# A remark lists at most this many jobs or scores, so that a large sweep does not flood the output.
MAX_NAMES = 6


def reference_words(results: Sequence[Result]) -> list[str]:
    """Return a sentence on each unoptimised model's score, or none if the metric is relative to that model."""
    metric = quality_metric(results)
    if metric is None or metric.is_relative:
        return []
    key = f"reference.{metric.name}"
    scored = [result for result in results if key in result.figures]
    by_score = grouped(scored, lambda result: metric.in_words(result.figures[key]))
    sentences = []
    for score, (first, *_) in by_score.items():
        samples = f" on {samples_of(first)}" if "eval_images" in first.figures else ""
        job = f" [{full_name(first)}]" if len(by_score) > 1 else ""
        sentences.append(f"The unoptimised model has {score}{samples}{job}.")
    return sentences


def context_words(results: Sequence[Result]) -> list[str]:
    """Return sentences on what a table of these jobs does not show, such as the samples that were left out."""
    sentences = []
    if shared := shared_settings(results):
        sentences.append(f"All have {' '.join(shared)}.")
    sentences += reference_words(results)[:MAX_NAMES]
    incomplete = [result for result in results if result.figures.get("eval_skipped")]
    for samples, alike in list(grouped(incomplete, samples_of).items())[:MAX_NAMES]:
        if not any(samples in sentence for sentence in sentences):
            jobs = which_jobs(alike, results) if len(alike) < len(results) else ""
            sentences.append(f"The scores are on {samples}{jobs}.")
    return sentences


def unfinished_jobs(results: Sequence[Result]) -> list[tuple[str, str, str]]:
    """Return the outcome, the reason and the names of failed and skipped jobs, once for each reason and machine."""
    unfinished = [result for result in results if result.outcome != "done"]
    by_reason = grouped(unfinished, lambda result: (result.outcome, str(result.reason), machine(result)))
    entries = []
    for (outcome, reason, _), alike in by_reason.items():
        names = "; ".join(map(full_name, alike[:MAX_NAMES]))
        if len(alike) > MAX_NAMES:
            names += f"; {len(alike)} in all"
        entries.append((str(outcome), reason, f" [{names}{_where(alike[0], results)}]"))
    return entries


def _where(result: Result, among: Sequence[Result]) -> str:
    """Return the words that name the job's machine, or nothing unless some of the others ran on another."""
    is_needed = machine(result) and any(machine(other) not in ("", machine(result)) for other in among)
    return f", on {machine(result)}" if is_needed else ""


def remarks(results: Sequence[Result]) -> list[tuple[str, str, list[Result]]]:
    """Return each finding and note once for each machine: its kind, its words, and the results that it concerns."""
    found: dict[tuple[str, str], tuple[str, str, list[Result]]] = {}
    for result in results:
        for finding in result.findings:
            _, _, concerned = found.setdefault((machine(result), finding.name), ("finding", finding.message, []))
            concerned.append(result)
        for note in result.notes:
            _, _, concerned = found.setdefault((machine(result), note), ("note", note, []))
            concerned.append(result)
    return list(found.values())


def which_jobs(concerned: Sequence[Result], among: Sequence[Result]) -> str:
    """Return in brackets which jobs a remark concerns, or nothing if there is only one job in all.

    It names the first of them, since a finding's figures are that job's.
    """
    if len(among) == 1:
        return ""
    first = concerned[0]
    more = f" and {len(concerned) - 1} more" if len(concerned) > 1 else ""
    return f" [{full_name(first)}{more}{_where(first, among)}]"
