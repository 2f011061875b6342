"""The results of a job or a sweep, for the terminal."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rich.console import Console
from rich.text import Text

from pipeline.analysis.scale import steady_throughput
from pipeline.decision.record import Judgement, MachineDecision
from pipeline.report.advice import print_answer
from pipeline.report.answer import DISTURBED, legend, marks, race_words
from pipeline.report.decided import Decided
from pipeline.report.figures import adjusted_rate, quality_metric, quality_words, speedup_words
from pipeline.report.job_sentences import accuracy_words, audit_words, gate_words
from pipeline.report.load import holds_word, rate_words
from pipeline.report.names import full_name, machine, shared_settings, short_name, shortened
from pipeline.report.remarks import context_words, remarks, unfinished_jobs, which
from pipeline.report.terminal_table import Columns, print_table
from pipeline.results.formatting import number
from pipeline.results.metrics import COSTS
from pipeline.results.result import UNCHANGED, Result, Speedup

_CLOCKS = {
    "host": "the CPU's clock",
    "synchronized_host": "the CPU's clock, synchronized",
    "cuda_events": "CUDA events",
}
_VERDICT_STYLES = {"faster": "green", "slower": "red", "unclear": "yellow"}
# The most redundant first: samples per second say the same as time per sample, and an interval implies its verdict.
_DISPENSABLE = ("ms per\nsample", "spar-\nsity", "verdict", "p50\nms", "rate\n/s", "samples\n/s")


def print_results(console: Console, decided: Decided) -> None:
    """Print each machine's table and answer, then findings, gates and unfinished jobs."""
    results = decided.results
    for on in decided.decision.machines:
        _print_machine(console, decided, on)
    # The winners' findings have been given as doubts.
    told = {id_ for on in decided.decision.machines if on.winner for id_ in on.winner.result_ids}
    untold = [replace(result, findings=[]) if result.id in told else result for result in decided.done]
    for kind, words, concerned in remarks(untold):
        label = Text(f"{kind.capitalize()}: ", style="yellow" if kind == "finding" else "")
        console.print(
            label + Text(words + (which(concerned, results) if kind == "finding" or len(concerned) == 1 else ""))
        )
    for result in results:
        if gate := gate_words(result):
            console.print(Text(gate + which([result], results), style="green" if result.gate == "pass" else "red"))
    for outcome, reason, jobs in unfinished_jobs(results):
        label = Text(f"{outcome.capitalize()}: ", style="red" if outcome == "failed" else "yellow")
        console.print(label + Text(reason + jobs), soft_wrap=True)  # it may hold a command to copy


def _print_machine(console: Console, decided: Decided, on: MachineDecision) -> None:
    jobs = {id_: job for job in on.jobs for id_ in job.result_ids}
    rows = [(result, jobs[result.id]) for result in decided.results if result.id in jobs]
    here, is_served = [result for result, _ in rows], any(result.server for result, _ in rows)
    console.print(Text(_heading(here), style="bold"))
    if len(decided.results) == 1:
        print_table(console, _stage_table(*rows[0]), dispensable=_DISPENSABLE)
        console.print(Text("\n".join([*_job_lines(*rows[0]), ""])))
        print_answer(console, on, decided.decision.limits)
        return
    print_table(console, _server_table(rows) if is_served else _sweep_table(rows), dispensable=_DISPENSABLE)
    used_marks = "".join(_marks(result, job) for result, job in rows)
    console.print(Text("\n".join([*legend(used_marks), *context_words(here), ""])))
    print_answer(console, on, decided.decision.limits)
    console.print(Text("\n".join([*race_words(decided.races, on.jobs), *([] if is_served else _sweep_lines(here))])))


def _marks(result: Result, job: Judgement) -> str:
    """A repeat can have met a busy machine although its configuration was measured."""
    is_disturbed_repeat = job.latency_ms and "adjusted.latency_ms" not in result.figures
    return marks(job) + (DISTURBED if is_disturbed_repeat else "")


def verdict_text(speedup: Speedup | None) -> Text:
    """The verdict in its colour; empty if there is none."""
    return Text(speedup.verdict, style=_VERDICT_STYLES.get(speedup.verdict, "")) if speedup else Text("")


def _heading(results: Sequence[Result]) -> str:
    def values(of: Callable[[Result], str]) -> str:
        return ", ".join(dict.fromkeys(map(of, results)))

    place = "the CPU" if results[0].final.device == "cpu" else values(lambda r: r.final.device)
    threads = values(lambda r: str(r.settings["threads"]))
    return (
        f"{values(lambda r: r.settings['model'])} on {place}: {machine(results[0])}\n"
        f"{threads} thread{'' if threads == '1' else 's'}, timed by {values(lambda r: _CLOCKS[r.final.clock])}"
    )


def _share(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def _sweep_table(rows: Sequence[tuple[Result, Judgement]]) -> Columns:
    results = [result for result, _ in rows]
    latencies = [r.figures.get("adjusted.latency_ms", r.final.latency_ms.estimate) for r in results]
    is_measured = ["adjusted.latency_ms" in result.figures for result in results]
    speedups = [
        (UNCHANGED if job.is_original else job.speedup) if measured else None
        for (_, job), measured in zip(rows, is_measured, strict=True)
    ]
    columns: dict[str, list[str | Text]] = {
        "batch": [str(r.final.batch_size) for r in results],
        "job": [f"{short_name(result)} {_marks(result, job)}".strip() for result, job in rows],
        "latency\nms": [number(ms) for ms in latencies],
        "ms per\nsample": [number(ms / r.final.samples_at_once) for ms, r in zip(latencies, results, strict=True)],
        "samples\n/s": [number(r.figures.get("adjusted.throughput")) for r in results],
        "spar-\nsity": [_share(r.stages[-1].sparsity) for r in results],
        "speed-up\n(95% interval)": [speedup_words(speedup) for speedup in speedups],
        "verdict": [verdict_text(speedup) for speedup in speedups],
    }
    quality = _quality_columns(results)
    columns |= quality
    if not any(columns["job"]):
        del columns["job"]
    if quality and not any(r.stages[-1].sparsity and r.settings["prune"] for r in results):
        del columns["spar-\nsity"]
    return columns


def _server_table(rows: Sequence[tuple[Result, Judgement]]) -> Columns:
    results = [result for result, _ in rows]

    def figure(name: str) -> list[str | Text]:
        return [number(result.figures.get(f"server.{name}")) for result in results]

    columns: dict[str, list[str | Text]] = {
        "batch\nup to": [str(r.final.batch_size) for r in results],
        "job": [f"{shortened(job.name)} {_marks(result, job)}".strip() for result, job in rows],
        "rate\n/s": figure("rate"),
        "p50\nms": figure("latency_p50_ms"),
        "p99\nms": figure("latency_p99_ms"),
        "holds": list(map(holds_word, results)),
        "highest rate, /s\n(likely range)": [_highest_rate(result, job) for result, job in rows],
    }
    return {name: cells for name, cells in columns.items() if set(map(str, cells)) - {"", "–"}} | _quality_columns(
        results
    )


def _highest_rate(result: Result, job: Judgement) -> str:
    return rate_words(job.load) if result.settings.get("latency_limit_ms") else "–"


def _quality_columns(results: Sequence[Result]) -> dict[str, list[str | Text]]:
    if (metric := quality_metric(results)) is None:
        return {}
    label = metric.label[:9] if metric.is_own else metric.label.split()[-1]
    return {f"{label}\n{metric.unit}".strip(): [quality_words(r, metric) for r in results]}


def _sweep_lines(results: Sequence[Result]) -> list[str]:
    busiest = max(results, key=adjusted_rate)
    lines = [
        "",
        "Times are adjusted: paired ratios put all jobs on one scale. "
        "Speed-up is against the unoptimised model at the same batch size.",
    ]
    if busiest.final.device != "cpu" and (audit := audit_words(busiest)):  # on a CPU the clocks cannot differ
        lines.append(f"Clocks at {full_name(busiest)}. {audit}")
    return lines


def _stage_table(result: Result, job: Judgement) -> Columns:
    stages = result.stages
    timings = [result.timings[stage.timing] for stage in stages]
    steps = [stage.step_speedup if job.latency_ms else None for stage in stages]
    mark = "" if job.latency_ms else f" {DISTURBED}"
    return {
        "stage": [stage.name + mark for stage in stages],
        "latency\nms": [number(timing.steady_latency_ms.estimate) for timing in timings],
        "ms per\nsample": [number(timing.steady_latency_ms.estimate / timing.samples_at_once) for timing in timings],
        "samples\n/s": [number(steady_throughput(timing)) for timing in timings],
        "spar-\nsity": [_share(stage.sparsity) for stage in stages],
        "step speed-up\n(95% interval)": [speedup_words(step) for step in steps],
        "verdict": [verdict_text(step) for step in steps],
    }


def _job_lines(result: Result, job: Judgement) -> list[str]:
    figures = result.figures
    known = [metric.in_words(figures[metric.name]) for metric in COSTS if metric.name in figures]
    lines = [] if job.latency_ms else legend(DISTURBED)
    lines += ["", f"With {' '.join(shared_settings([replace(result, name='')]))}: {', '.join(known)}."]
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
