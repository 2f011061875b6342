"""The results of a job or a sweep, for the terminal."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rich.console import Console
from rich.text import Text

from pipeline.core.results.formatting import number
from pipeline.core.results.metrics import COSTS
from pipeline.core.results.result import Result, Speedup, StageResult, Timing
from pipeline.driver.analysis.scale import steady_throughput
from pipeline.driver.decision.record import Judgement, MachineDecision
from pipeline.driver.report import columns
from pipeline.driver.report.advice import print_answer
from pipeline.driver.report.answer import DISTURBED, HOW_TO_READ, legend, marks, race_words
from pipeline.driver.report.decided import Decided, Row
from pipeline.driver.report.figures import adjusted_rate
from pipeline.driver.report.job_sentences import accuracy_words, audit_words, gate_words
from pipeline.driver.report.load import holds_word, rate_words
from pipeline.driver.report.names import full_name, machine, shared_settings, short_name, shortened
from pipeline.driver.report.remarks import context_words, remarks, unfinished_jobs, which_jobs
from pipeline.driver.report.stage_gains import stages_with_work
from pipeline.driver.report.table import Cell, Column, Table
from pipeline.driver.report.terminal_table import print_table

_CLOCKS = {
    "host": "the CPU's clock",
    "synchronized_host": "the CPU's clock, synchronized",
    "cuda_events": "CUDA events",
}
_STEP_SPEEDUP = replace(columns.SPEEDUP, terminal_heading="step speed-up\n(95% interval)")


def print_results(console: Console, decided: Decided) -> None:
    """Print each machine's table and answer, then findings, gates and unfinished jobs."""
    results = decided.results
    said: set[tuple[str, str]] = set()
    for on in decided.decision.machines:
        _print_machine(console, decided, on)
        for result_id in on.winner.result_ids if on.winner else ():
            said.update((on.machine, finding.name) for finding in decided.result(result_id).findings)
    # The winners' findings have been printed as doubts, and are not repeated for other jobs.
    to_remark_on = [
        replace(result, findings=[found for found in result.findings if (machine(result), found.name) not in said])
        for result in decided.done
    ]
    for kind, words, concerned in remarks(to_remark_on):
        label = Text(f"{kind.capitalize()}: ", style="yellow" if kind == "finding" else "")
        if kind == "finding" or len(concerned) == 1:
            words += which_jobs(concerned, results)
        console.print(label + Text(words))
    for result in results:
        if gate := gate_words(result):
            console.print(Text(gate + which_jobs([result], results), style="green" if result.gate == "pass" else "red"))
    for outcome, reason, jobs in unfinished_jobs(results):
        label = Text(f"{outcome.capitalize()}: ", style="red" if outcome == "failed" else "yellow")
        # The reason may hold a command to copy, which a line break would spoil.
        console.print(label + Text(reason + jobs), soft_wrap=True)


def _print_machine(console: Console, decided: Decided, on: MachineDecision) -> None:
    """Print one machine's heading, table and answer. A lone job gets a table of its stages."""
    jobs = {id_: job for job in on.jobs for id_ in job.result_ids}
    results = [result for result in decided.results if result.id in jobs]
    rows = [Row(jobs[result.id], result, on.machine, is_under_load=False) for result in results]
    console.print(Text(_heading(results), style="bold"))
    if len(decided.results) == 1:
        print_table(console, _stage_table(rows[0]))
        console.print(Text("\n".join([*_job_lines(rows[0].result, rows[0].job), ""])))
        print_answer(console, on, decided.decision.limits)
        return
    is_served = any(result.server for result in results)
    print_table(console, _server_table(rows) if is_served else _sweep_table(rows))
    console.print(Text("\n".join([*legend("".join(map(_marks, rows))), *context_words(results), ""])))
    print_answer(console, on, decided.decision.limits)
    closing_lines = race_words(decided.races, on.jobs)
    if not is_served:
        closing_lines += _sweep_lines(results)
    console.print(Text("\n".join(closing_lines)))


def _marks(row: Row) -> str:
    """Return the job's signs, with that for disturbed times if only this repeat of it met a busy machine."""
    is_disturbed_repeat = row.job.latency_ms and not row.is_measured
    return marks(row.job) + (DISTURBED if is_disturbed_repeat else "")


def _heading(results: Sequence[Result]) -> str:
    """Return two lines that name the models, the device, the machine, the threads and the clocks."""

    def distinct(value_of: Callable[[Result], str]) -> str:
        return ", ".join(dict.fromkeys(map(value_of, results)))

    models = distinct(lambda result: result.settings["model"])
    place = "the CPU" if results[0].final.device == "cpu" else distinct(lambda result: result.final.device)
    threads = distinct(lambda result: str(result.settings["threads"]))
    noun = "thread" if threads == "1" else "threads"
    clocks = distinct(lambda result: _CLOCKS[result.final.clock])
    return f"{models} on {place}: {machine(results[0])}\n{threads} {noun}, timed by {clocks}"


def _sweep_table(rows: Sequence[Row]) -> Table:
    """Return the table of a sweep whose jobs did not run under load."""
    quality = columns.quality(rows)
    names = columns.name("job", lambda row: short_name(row.result), _marks)
    has_zeros = any(row.result.stages[-1].sparsity and row.result.settings["prune"] for row in rows)
    shown = [columns.BATCH, names, columns.LATENCY, columns.TIME_PER_SAMPLE, columns.THROUGHPUT]
    if any(row.job.tokens for row in rows):
        shown = [columns.BATCH, names, columns.LATENCY, *columns.TOKENS]
        if has_zeros:
            shown.append(columns.SPARSITY)
    elif has_zeros or not quality:
        shown.append(columns.SPARSITY)
    return Table.of([*shown, columns.SPEEDUP, columns.VERDICT, *quality, columns.COST], rows)


def _server_table(rows: Sequence[Row]) -> Table:
    """Return the table of a sweep in which jobs ran under load."""
    batch = replace(columns.BATCH, terminal_heading="batch\nup to")
    names = columns.name("job", lambda row: shortened(row.job.name), _marks)
    figures = [*columns.of_scenarios(rows), columns.HOLDS, columns.HIGHEST_RATE, *columns.quality(rows)]
    return Table.of([batch, names, *figures, columns.COST], rows)


def _sweep_lines(results: Sequence[Result]) -> list[str]:
    """Return the lines below a sweep's table: how to read it, and the timing audit of its fastest job."""
    fastest = max(results, key=adjusted_rate)
    lines = [
        "",
        HOW_TO_READ,
    ]
    # On a CPU the clocks cannot differ, so their audit says nothing.
    if fastest.final.device != "cpu" and (audit := audit_words(fastest)):
        lines.append(f"Clocks at {full_name(fastest)}. {audit}")
    return lines


def _stage_table(row: Row) -> Table:
    """Return a lone job's table, which has a row for each of its stages."""
    mark = "" if row.is_measured else f" {DISTURBED}"

    def timing(stage: StageResult) -> Timing:
        return row.result.timings[stage.timing]

    def latency_ms(stage: StageResult) -> float:
        return timing(stage).steady_latency_ms.estimate

    def step_speedup(stage: StageResult) -> Speedup | None:
        return stage.step_speedup if row.is_measured else None

    def for_stages(column: Column[Any], cell: Callable[[StageResult], Cell]) -> Column[StageResult]:
        return replace(column, cell=cell)

    stage_columns: list[Column[StageResult]] = [
        Column("stage", lambda stage: stage.name + mark, "word"),
        for_stages(columns.LATENCY, lambda stage: Cell.of(latency_ms(stage))),
        for_stages(columns.TIME_PER_SAMPLE, lambda stage: Cell.of(latency_ms(stage) / timing(stage).samples_at_once)),
        for_stages(columns.THROUGHPUT, lambda stage: Cell.of(steady_throughput(timing(stage)))),
        for_stages(columns.SPARSITY, lambda stage: columns.sparsity_cell(stage.sparsity)),
        for_stages(_STEP_SPEEDUP, lambda stage: columns.speedup_cell(step_speedup(stage))),
        for_stages(columns.VERDICT, lambda stage: columns.verdict_cell(step_speedup(stage))),
    ]
    return Table.of(stage_columns, stages_with_work(row.result))


def _job_lines(result: Result, job: Judgement) -> list[str]:
    """Return the lines below a lone job's table: its costs, its run under load, its scores and its timing audit."""
    figures = result.figures
    costs = [metric.in_words(figures[metric.name]) for metric in COSTS if metric.name in figures]
    lines = [] if job.latency_ms else legend(DISTURBED)
    lines += ["", f"With {' '.join(shared_settings([replace(result, name='')]))}: {', '.join(costs)}."]
    if "server.rate" in figures:
        mean, p50, p99 = (number(figures[f"server.latency_{name}_ms"]) for name in ("mean", "p50", "p99"))
        lines.append(
            f"At {number(figures['server.rate'])} requests/s: mean {mean}, p50 {p50} and p99 {p99} ms, in batches of "
            f"{figures['server.mean_batch']:.1f} on average. Holds: {holds_word(result)}."
        )
        if job.load and "server.max_rate" in figures:
            lines[-1] += f" Highest rate: {rate_words(job.load, '/s')}."
    if accuracy := accuracy_words(result):
        lines.append(accuracy)
    if audit := audit_words(result):
        lines.append(f"Clocks. {audit}")
    return lines
