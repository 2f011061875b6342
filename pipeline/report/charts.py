"""The report's charts, as Plotly's JSON. The page's script adds the colours of its theme."""

import html
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.analysis.cells import grouped
from pipeline.report.text import (
    adjusted_ms,
    adjusted_rate,
    full_name,
    label,
    machine,
    quality_metric,
    short_name,
    speedup_words,
)
from pipeline.results.formatting import number
from pipeline.results.metrics import Metric
from pipeline.results.result import Result

# Past these, a chart is harder to read than the table.
MAX_SERIES, MAX_ROWS = 12, 24
ROW_PX, LABEL_CHARACTERS = 28, 30
# An axis of accuracy reaches this many points past its data, so that a trifle does not fill the chart.
ACCURACY_MARGIN = 2
Trace = dict[str, Any]


@dataclass(frozen=True)
class Chart:
    """One chart's words, and its traces and layout for Plotly."""

    title: str
    caption: str
    data: list[Trace]
    layout: dict[str, Any]


def charts(done: Sequence[Result]) -> list[Chart]:
    """The charts that these results of `Standings` have data for, in the page's order."""
    makers = (_pareto, _scaling, _stage_gains, _accuracy, _distributions, _layers)
    return [chart for make in makers if done and (chart := make(done)).data]


def pareto_front(results: Sequence[Result]) -> list[Result]:
    """The results that no other beats in both latency and throughput, by rising latency."""
    front: list[Result] = []
    for result in sorted(results, key=lambda r: (adjusted_ms(r), -adjusted_rate(r))):
        if not front or adjusted_rate(result) > adjusted_rate(front[-1]):
            front.append(result)
    return front


def _text(words: str, width: int = 60) -> str:
    """Plotly reads tags in its texts."""
    return "<br>".join(html.escape(line, quote=False) for line in textwrap.wrap(words, width))


def _labeller(done: Sequence[Result], name: Callable[[Result], str]) -> Callable[[Result], str]:
    several = len(grouped(done, machine)) > 1
    return lambda r: " · ".join(filter(None, [name(r), machine(r) if several else ""])) or r.settings["model"]


def _series(done: Sequence[Result]) -> dict[str, list[Result]]:
    series = grouped(done, _labeller(done, short_name))
    return series if len(series) <= MAX_SERIES else grouped(done, _labeller(done, lambda r: r.settings["runtime"]))


def _hover(result: Result) -> str:
    figures = f"{number(adjusted_ms(result))} ms, {number(adjusted_rate(result))} samples/s"
    return f"{_text(full_name(result))}<br>{figures}"


def _points(done: Sequence[Result], x: Callable[[Result], Any], y: Callable[[Result], Any]) -> list[Trace]:
    return [
        {
            "name": _text(name),
            "colour": index,
            "mode": "markers",
            "x": [x(result) for result in results],
            "y": [y(result) for result in results],
            "hovertext": [_hover(result) for result in results],
        }
        for index, (name, unsorted) in enumerate(_series(done).items())
        if (results := sorted(unsorted, key=lambda r: r.final.batch_size))
    ]


def _bars(centres: Sequence[float], lows: Sequence[float], highs: Sequence[float]) -> dict[str, Any]:
    return {"array": np.subtract(highs, centres).tolist(), "arrayminus": np.subtract(centres, lows).tolist()}


def _axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **options}


def _pareto(done: Sequence[Result]) -> Chart:
    fronts = [pareto_front(here) for here in grouped(done, machine).values()]
    lines = [
        {
            "name": "Pareto front",
            "guide": True,
            "showlegend": not index,
            "x": [*map(adjusted_ms, f)],
            "y": [*map(adjusted_rate, f)],
        }
        for index, f in enumerate(front for front in fronts if len(front) > 1)
    ]
    return Chart(
        "Throughput against latency",
        "Up and to the left is better. Nothing beats a job on the Pareto front in both; accuracy plays no part in it.",
        [*lines, *_points(done, adjusted_ms, adjusted_rate)] if len(done) > 1 else [],
        {"xaxis": _axis("latency of a batch, ms", type="log"), "yaxis": _axis("samples/s", rangemode="tozero")},
    )


def _scaling(done: Sequence[Result]) -> Chart:
    sizes = sorted({result.final.batch_size for result in done})
    traces = _points(done, lambda r: r.final.batch_size, lambda r: adjusted_ms(r) / r.final.samples_at_once)
    for trace in traces:
        trace["mode"] = "lines+markers" if len(set(trace["x"])) == len(trace["x"]) else "markers"
    return Chart(
        "Scaling with batch size",
        "Where a line flattens, a larger batch only adds latency.",
        traces if len(sizes) > 1 else [],
        {"xaxis": _axis("batch size", type="log", tickvals=sizes), "yaxis": _axis("ms per sample", rangemode="tozero")},
    )


def _rows(done: Sequence[Result], of: Sequence[Result]) -> tuple[list[Result], dict[str, Any], str]:
    """The jobs that a chart with a row each has room for, its layout, and what its caption must add."""
    fastest = {result.id for result in sorted(of, key=adjusted_rate)[-MAX_ROWS:]}
    rows, name = [result for result in of if result.id in fastest], _labeller(done, label)
    ticks = [_text(name(result), LABEL_CHARACTERS) for result in rows]
    lines = max((tick.count("<br>") + 1 for tick in ticks), default=1)
    yaxis = {"tickvals": list(range(len(rows))), "ticktext": ticks, "range": [len(rows) - 0.5, -0.5], "showgrid": False}
    height = 110 + max(ROW_PX, 16 * lines + 8) * len(rows)
    cut = f" Shown: the {MAX_ROWS} jobs with the highest throughput." if len(of) > MAX_ROWS else ""
    return rows, {"yaxis": yaxis, "height": height}, cut


def _stage_gains(done: Sequence[Result]) -> Chart:
    def steps(result: Result) -> list[Any]:
        return [s for s in result.stages if s.step_speedup and s.step_speedup.verdict != "unchanged"]

    rows, layout, cut = _rows(done, [result for result in done if steps(result)])
    by_stage = grouped(((row, s) for row, result in enumerate(rows) for s in steps(result)), lambda at: at[1].name)
    traces = []
    for index, (name, places) in enumerate(by_stage.items()):
        gains, offset = [s.step_speedup for _, s in places], 0.6 * ((index + 0.5) / len(by_stage) - 0.5)
        centres = [gain.estimate for gain in gains]
        traces.append(
            {
                "name": _text(name),
                "colour": index,
                "mode": "markers",
                "x": centres,
                "y": [row + offset for row, _ in places],
                "error_x": _bars(centres, [gain.low for gain in gains], [gain.high for gain in gains]),
                "hovertext": [f"{_text(name)}: {speedup_words(gain)}, {gain.verdict}" for gain in gains],
            }
        )
    return Chart(
        "Where each stage's gain came from",
        f"Each stage's speed-up per sample over the stage before it, with its 95% interval; 1× is no change.{cut}",
        traces,
        layout | {"xaxis": _axis("speed-up", type="log", ticksuffix="×"), "mark": 1, "showlegend": True},
    )


def _accuracy(done: Sequence[Result]) -> Chart:
    metric = quality_metric(done) or Metric("", "")
    values = [result.figures[metric.name] for result in done if metric.name in result.figures]
    span = [min(values) - ACCURACY_MARGIN, max(values) + ACCURACY_MARGIN] if metric.unit == "%" else None
    return Chart(
        "Accuracy against speed",
        "Each figure comes from the very workload that was timed.",
        _points(done, adjusted_rate, lambda r: r.figures.get(metric.name)) if values and len(done) > 1 else [],
        {"xaxis": _axis("samples/s", rangemode="tozero"), "yaxis": _axis(_text(metric.heading), range=span)},
    )


def _distributions(done: Sequence[Result]) -> Chart:
    rows, layout, cut = _rows(done, done)
    shares = {"lowerfence": 0, "q1": 0.25, "median": 0.5, "q3": 0.75, "upperfence": 1}
    boxes = {
        name: [100 * (float(np.quantile(r.final.calls_ms, share)) / r.final.latency_ms.estimate - 1) for r in rows]
        for name, share in shares.items()
    }
    return Chart(
        "Latency distributions",
        f"The box holds the middle half of a job's calls, and the whiskers all of them.{cut}",
        [{"type": "box", "orientation": "h", "colour": 0, "y": list(range(len(rows))), "hoverinfo": "x", **boxes}],
        layout | {"xaxis": _axis("against the job's median", ticksuffix="%", hoverformat="+.1f"), "showlegend": False},
    )


def _layers(done: Sequence[Result]) -> Chart:
    zeroed = [result for result in done if result.settings["prune"] and (result.stages[-1].sparsity or 0) > 0.001]
    distinct = [results[0] for results in grouped(zeroed, lambda result: tuple(result.layers)).values()]
    traces = [
        {
            "name": _text(f"{r.settings['model']} {r.settings['prune_method']} {r.settings['prune']:g}"),
            "colour": index,
            "mode": "lines+markers",
            "x": list(range(1, len(r.layers) + 1)),
            "y": [100 * layer.zeros / layer.weights for layer in r.layers],
            "hovertext": [f"{_text(x.name)}<br>{x.zeros:,} of {x.weights:,} are zero" for x in r.layers],
        }
        for index, r in enumerate(distinct[:MAX_SERIES])
    ]
    return Chart(
        "Sparsity by layer",
        "The measured share of zeros in each prunable weight.",
        traces,
        {
            "xaxis": _axis("layer, from input to output"),
            "yaxis": _axis("zeros, %", range=[-3, 103]),
            "showlegend": True,
        },
    )
