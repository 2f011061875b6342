"""What stands beside a table: shared settings, findings, notes and unfinished jobs."""

from collections.abc import Sequence

from pipeline.core.results.result import Result
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.report.figures import quality_metric
from pipeline.driver.report.names import full_name, machine, shared_settings

MAX_NAMES = 6


def reference_words(results: Sequence[Result]) -> list[str]:
    """What each unoptimised model scores; nothing where it is itself the yardstick."""
    if (metric := quality_metric(results)) is None or metric.is_relative:
        return []
    key = f"reference.{metric.name}"
    scores = grouped((r for r in results if key in r.figures), lambda result: metric.in_words(result.figures[key]))
    said = []
    for score, (first, *_) in scores.items():
        samples = f" on {first.figures['eval_images']:,.0f} samples" if "eval_images" in first.figures else ""
        said.append(f"The unoptimised model has {score}{samples}{f' [{full_name(first)}]' * (len(scores) > 1)}.")
    return said


def context_words(results: Sequence[Result]) -> list[str]:
    """What a table of these jobs does not show: their shared settings, and the unoptimised model's score."""
    shared = shared_settings(results)
    return [*([f"All have {' '.join(shared)}."] if shared else []), *reference_words(results)[:MAX_NAMES]]


def unfinished_jobs(results: Sequence[Result]) -> list[tuple[str, str, str]]:
    """Failed and skipped jobs, each reason said once for a machine: the outcome, the reason, and which jobs."""
    lost = grouped((r for r in results if r.outcome != "done"), lambda r: (r.outcome, str(r.reason), machine(r)))
    said = []
    for (outcome, reason, _), alike in lost.items():
        names = "; ".join(map(full_name, alike[:MAX_NAMES])) + (f"; {len(alike)} in all" if alike[MAX_NAMES:] else "")
        said.append((str(outcome), reason, f" [{names}{_where(alike[0], results)}]"))
    return said


def _where(result: Result, among: Sequence[Result]) -> str:
    is_needed = machine(result) and any(machine(other) not in ("", machine(result)) for other in among)
    return f", on {machine(result)}" if is_needed else ""


def remarks(results: Sequence[Result]) -> list[tuple[str, str, list[Result]]]:
    """Findings and notes, each said once for a machine: its kind, its words, and the results that it concerns."""
    said: dict[tuple[str, str], tuple[str, str, list[Result]]] = {}
    for result in results:
        for finding in result.findings:
            said.setdefault((machine(result), finding.name), ("finding", finding.message, []))[2].append(result)
        for note in result.notes:
            said.setdefault((machine(result), note), ("note", note, []))[2].append(result)
    return list(said.values())


def which(some: Sequence[Result], of: Sequence[Result]) -> str:
    """Which jobs a remark concerns, in brackets. It names the first, since a finding's figures are that job's."""
    if len(of) == 1:
        return ""
    return f" [{full_name(some[0])}{f' and {len(some) - 1} more' if len(some) > 1 else ''}{_where(some[0], of)}]"
