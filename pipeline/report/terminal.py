"""The results of a job or a sweep, for the terminal."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rich.console import Console
from rich.text import Text

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.recommend import default_advice
from pipeline.analysis.scale import steady_throughput
from pipeline.analysis.standings import Standings
from pipeline.report.answer import legend, marks, named, race_words
from pipeline.report.conclusion import default_answer
from pipeline.report.figures import adjusted_ms, adjusted_rate, quality_metric, quality_words, speedup_words
from pipeline.report.job_sentences import accuracy_words, audit_words, gate_words
from pipeline.report.load import holds_word, max_rate_cell
from pipeline.report.names import full_name, machine, shared_settings, short_name
from pipeline.report.remarks import context_words, remarks, unfinished_jobs, which
from pipeline.report.terminal_table import Columns, print_table
from pipeline.results.formatting import number
from pipeline.results.metrics import COSTS
from pipeline.results.result import Result, Speedup

_CLOCKS = {
    "host": "the CPU's clock",
    "synchronized_host": "the CPU's clock, synchronized",
    "cuda_events": "CUDA events",
}
_VERDICT_STYLES = {"faster": "green", "slower": "red", "unclear": "yellow"}
# The most redundant first: samples per second say the same as time per sample, and an interval implies its verdict.
_DISPENSABLE = ("ms per\nsample", "spar-\nsity", "verdict", "p50\nms", "rate\n/s", "samples\n/s")


def print_results(console: Console, standings: Standings) -> None:
    """Print each machine's table and answer, then findings, gates and unfinished jobs."""
    results, done = standings.results, standings.done
    for name, candidates in standings.machines.items():
        rows = standings.rows(name)
        here = [result for result, _ in rows]
        console.print(Text(_heading(here), style="bold"))
        if len(results) == 1:
            print_table(console, _stage_table(here[0]), dispensable=_DISPENSABLE)
            console.print(Text("\n".join(_job_lines(here[0]))))
            continue
        is_served = any(result.server for result in here)
        print_table(console, _server_table(rows) if is_served else _sweep_table(rows), dispensable=_DISPENSABLE)
        console.print(Text("\n".join([*legend(candidates), *context_words(here), ""])))
        console.print(Text(default_answer(default_advice(candidates)), style="bold"))
        console.print(
            Text("\n".join([*race_words(standings.races, candidates), *([] if is_served else _sweep_lines(here))]))
        )
    for kind, words, concerned in remarks(done):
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


def _sweep_table(rows: Sequence[tuple[Result, Candidate]]) -> Columns:
    results = [result for result, _ in rows]
    columns: dict[str, list[str | Text]] = {
        "batch": [str(r.final.batch_size) for r in results],
        "job": [f"{short_name(result)} {marks(candidate)}".strip() for result, candidate in rows],
        "latency\nms": [number(adjusted_ms(r)) for r in results],
        "ms per\nsample": [number(adjusted_ms(r) / r.final.samples_at_once) for r in results],
        "samples\n/s": [number(adjusted_rate(r)) for r in results],
        "spar-\nsity": [_share(r.stages[-1].sparsity) for r in results],
        "speed-up\n(95% interval)": [speedup_words(r.speedup) for r in results],
        "verdict": [verdict_text(r.speedup) for r in results],
    }
    quality = _quality_columns(results)
    columns |= quality
    if not any(columns["job"]):
        del columns["job"]
    if quality and not any(r.stages[-1].sparsity and r.settings["prune"] for r in results):
        del columns["spar-\nsity"]
    return columns


def _server_table(rows: Sequence[tuple[Result, Candidate]]) -> Columns:
    results = [result for result, _ in rows]

    def figure(name: str) -> list[str | Text]:
        return [number(result.figures.get(f"server.{name}")) for result in results]

    columns: dict[str, list[str | Text]] = {
        "batch\nup to": [str(r.final.batch_size) for r in results],
        "job": [f"{short_name(named(candidate))} {marks(candidate)}".strip() for _, candidate in rows],
        "rate\n/s": figure("rate"),
        "p50\nms": figure("latency_p50_ms"),
        "p99\nms": figure("latency_p99_ms"),
        "holds": list(map(holds_word, results)),
        "highest rate, /s\n(likely range)": [max_rate_cell(result, candidate.serving) for result, candidate in rows],
    }
    return {name: cells for name, cells in columns.items() if set(map(str, cells)) - {"", "–"}} | _quality_columns(
        results
    )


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


def _stage_table(result: Result) -> Columns:
    stages = result.stages
    timings = [result.timings[stage.timing] for stage in stages]
    return {
        "stage": [stage.name for stage in stages],
        "latency\nms": [number(timing.steady_latency_ms.estimate) for timing in timings],
        "ms per\nsample": [number(timing.steady_latency_ms.estimate / timing.samples_at_once) for timing in timings],
        "samples\n/s": [number(steady_throughput(timing)) for timing in timings],
        "spar-\nsity": [_share(stage.sparsity) for stage in stages],
        "step speed-up\n(95% interval)": [speedup_words(stage.step_speedup) for stage in stages],
        "verdict": [verdict_text(stage.step_speedup) for stage in stages],
    }


def _job_lines(result: Result) -> list[str]:
    figures = result.figures
    known = [metric.in_words(figures[metric.name]) for metric in COSTS if metric.name in figures]
    lines = ["", f"With {' '.join(shared_settings([replace(result, name='')]))}: {', '.join(known)}."]
    if "server.rate" in figures:
        mean, p50, p99 = (number(figures[f"server.latency_{name}_ms"]) for name in ("mean", "p50", "p99"))
        lines.append(
            f"At {number(figures['server.rate'])} requests/s: mean {mean}, p50 {p50} and p99 {p99} ms, in batches of "
            f"{figures['server.mean_batch']:.1f} on average. Holds: {holds_word(result)}."
            + (
                f" Highest rate: {max_rate_cell(result, result.server)} per second."
                if "server.max_rate" in figures
                else ""
            )
        )
    if accuracy := accuracy_words(result):
        lines.append(accuracy)
    if audit := audit_words(result):
        lines.append(f"Clocks. {audit}")
    return lines
