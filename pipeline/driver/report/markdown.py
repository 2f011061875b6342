"""The report as Markdown, short enough for a pull request."""

from collections.abc import Sequence

from pipeline.core.results.result import Result, StageResult
from pipeline.driver.report.columns import speedup_cell
from pipeline.driver.report.conclusion import conclusion
from pipeline.driver.report.decided import Decided
from pipeline.driver.report.machines import fastest_machine, machines_table
from pipeline.driver.report.remarks import context_words, remarks, unfinished_jobs, which_jobs
from pipeline.driver.report.stage_gains import stages_with_work
from pipeline.driver.report.table import Cell, Column, Table, escape_markdown
from pipeline.driver.report.tables import gate_table, results_table


def markdown(decided: Decided, title: str) -> str:
    """Return the conclusion, tables and remarks, with users' text escaped."""
    results = decided.results
    done = decided.done
    sentences = conclusion(decided)
    blocks = [f"## {escape_markdown(title)}", _bullet_list(sentences.get("", [])), gate_table(done).as_markdown()]
    for on in decided.decision.machines:
        rows = decided.rows(on)
        blocks += [
            f"### On {escape_markdown(on.machine)}",
            _bullet_list(sentences[on.machine]),
            results_table(decided, rows).as_markdown(),
        ]
        blocks.append(escape_markdown(" ".join(context_words([row.result for row in rows]))))
    if len(decided.decision.machines) > 1:
        blocks += [
            "### Machines",
            escape_markdown(fastest_machine(decided) or "Unpaired."),
            machines_table(decided).as_markdown(),
        ]
    closing_remarks = [
        f"{kind.capitalize()}: {words}{which_jobs(concerned, results)}" for kind, words, concerned in remarks(done)
    ]
    closing_remarks += [f"{outcome.capitalize()}: {reason}{jobs}" for outcome, reason, jobs in unfinished_jobs(results)]
    blocks.append(_bullet_list(closing_remarks))
    return "\n\n".join(block for block in blocks if block) + "\n"


def job_description(result: Result) -> str:
    """Return what MLflow shows at the top of a job's run: its stages with their gains, and its warnings and notes."""
    paragraphs = [result.reason, *(finding.message for finding in result.findings), *result.notes]
    blocks = [escape_markdown(text) for text in paragraphs if text]
    if result.outcome == "done":
        blocks.insert(0, _stages_table(result).as_markdown())
    return "\n\n".join(blocks)


def _stages_table(result: Result) -> Table:
    def name(stage: StageResult) -> str:
        if stage.name != "runtime":
            return stage.name
        return f"runtime: {result.settings['runtime']} {result.settings['precision']}".removesuffix(" default")

    def time_per_sample(stage: StageResult) -> Cell:
        timing = result.timings[stage.timing]
        return Cell.of(timing.steady_latency_ms.estimate / timing.samples_at_once)

    def gain(stage: StageResult) -> Cell:
        return speedup_cell(None if result.was_too_busy else stage.step_speedup)

    time_heading = "ms per sample, disturbed" if result.was_too_busy else "ms per sample"
    columns = [
        Column("stage", name, "word"),
        Column(time_heading, time_per_sample),
        Column("gain over the stage before", gain),
    ]
    return Table.of(columns, stages_with_work(result))


def _bullet_list(items: Sequence[str]) -> str:
    return "\n".join(f"- {escape_markdown(item)}" for item in items)
