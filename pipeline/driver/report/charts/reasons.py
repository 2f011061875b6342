"""Charts of why the figures are as they are: stages, batch sizes, the calls' spread, and the layers' zeros."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from pipeline.core.results.formatting import number
from pipeline.core.results.interval import Interval
from pipeline.core.results.result import Speedup
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.report.charts.chart import MAX_SERIES, Chart, Styles, Trace, axis, bars, speed_axis, text
from pipeline.driver.report.decided import Decided, Row
from pipeline.driver.report.figures import speedup_words
from pipeline.driver.report.names import shortened

# The distributions' axis opens on at most this many times a typical whisker, however far one job's reaches.
WIDEST_WHISKER = 3


def reason_charts(decided: Decided) -> list[Chart]:
    """Those that have something to show, in the page's order."""
    everyone = [row for row in decided.rows() if row.job.latency_ms]
    makers = (_stage_gains, _scaling, _distributions, _layers) if everyone else ()
    return [chart for make in makers if (chart := make(everyone, Styles(everyone))).data]


def _steps(one: Row) -> list[tuple[str, Speedup]]:
    stages = [] if one.result.was_too_busy else one.result.stages
    return [(s.name, s.step_speedup) for s in stages if s.step_speedup and s.step_speedup.verdict != "unchanged"]


def _stage_gains(everyone: Sequence[Row], styles: Styles) -> Chart:
    rows, layout, cut = styles.rows([one for one in everyone if _steps(one)])
    stages = list(dict.fromkeys(stage for one in rows for stage, _ in _steps(one)))
    traces = [
        {
            "series": styles.on_machine(stage, one),
            "colour": styles.machines.index(one.machine) if styles.machines[1:] else stages.index(stage),
            "shape": stages.index(stage),
            "x": [gain.estimate],
            "y": [row + 0.6 * ((stages.index(stage) + 0.5) / len(stages) - 0.5)],
            "error_x": bars([gain]),
            "hovertext": [styles.hover(one, f"{stage}: {speedup_words(gain)}, {gain.verdict}")],
        }
        for row, one in enumerate(rows)
        for stage, gain in _steps(one)
    ]
    return Chart(
        "stages",
        "What each stage gained",
        f"Its speed-up per sample over the stage before it, with the 95% interval; 1× is no change.{cut}",
        traces,
        layout | {"xaxis": axis("speed-up", type="log", ticksuffix="×")},
        [{"x": 1, "label": ""}],
    )


def _scaling(everyone: Sequence[Row], styles: Styles) -> Chart:
    def size(one: Row) -> Interval:
        return Interval(*[one.result.final.batch_size] * 3)

    families = grouped(everyone, lambda one: (one.machine, shortened(one.job.name)))
    lines = [family for family in families.values() if len(set(map(size, family))) == len(family) > 1]
    by_machine = grouped(lines, lambda family: family[0].machine).values()
    shown = [family for here in by_machine for family in here[: max(MAX_SERIES // len(by_machine), 1)]]
    traces = [
        trace | {"joined": True}
        for family in shown
        for trace in styles.points(family, ("batch size", size), ("samples/s", lambda one: one.job.throughput))
    ]
    drawn = [one for family in shown for one in family]
    cut = f" It shows the best {len(shown)} of {len(lines)}." if len(shown) < len(lines) else ""
    return Chart(
        "scaling",
        "Throughput against batch size",
        f"Where a line flattens, a larger batch only adds latency.{cut}",
        traces,
        {
            "xaxis": axis("batch size", type="log", tickvals=sorted({size(one).estimate for one in drawn})),
            "yaxis": speed_axis("samples/s", [one.job.throughput for one in drawn]),
        },
    )


def _distributions(everyone: Sequence[Row], styles: Styles) -> Chart:
    rows, layout, cut = styles.rows(everyone)
    traces: list[Trace] = []
    reaches = []
    for row, one in enumerate(rows):
        times = np.percentile(one.result.final.calls_ms, [5, 25, 50, 75, 95, 100], method="lower").tolist()
        low, lower, _, upper, high, _ = (100 * (ms / times[2] - 1) for ms in times)
        hover = styles.hover(
            one,
            f"median {number(times[2])} ms, slowest {number(times[5])} ms",
            f"middle half: {lower:+.1f}% to {upper:+.1f}%",
            f"middle 90%: {low:+.1f}% to {high:+.1f}%",
        )
        place = styles.by_machine(one) | {"x": [0], "y": [row], "hovertext": [hover]}
        traces += [place | {"error_x": bars([Interval(0, low, high)])}]
        traces += [place | {"error_x": bars([Interval(0, lower, upper)]) | {"thickness": 9, "width": 0}}]
        reaches.append((-low, high))
    left, right = (1.08 * max(min(max(side), WIDEST_WHISKER * median(side)), 1) for side in zip(*reaches, strict=True))
    return Chart(
        "spread",
        "How steady the calls were",
        f"The bar holds the middle half of a job's calls, and the whiskers 90%. Zoom out for any that is cut.{cut}",
        traces,
        layout | {"xaxis": axis("against the job's median", ticksuffix="%", range=[-left, right])},
    )


def _layers(everyone: Sequence[Row], styles: Styles) -> Chart:
    pruned = [one.result for one in everyone if one.result.settings["prune"]]
    traces: list[Trace] = []
    for layers, (result, *_) in grouped(pruned, lambda result: tuple(result.layers)).items():
        shares = [100 * layer.zeros / layer.weights for layer in layers]
        if shares and max(shares) - min(shares) > 1 and len(traces) < MAX_SERIES:  # a flat line only repeats `prune`
            name = f"{result.settings['model']}, {result.settings['prune_method']} {result.settings['prune']:g}"
            hovers = [
                f"{text(layer.name)}<br>layer {place}: {share:.1f}% of {layer.weights:,} weights are zero"
                for place, (layer, share) in enumerate(zip(layers, shares, strict=True), 1)
            ]
            style = {"series": name, "colour": len(traces), "shape": len(traces), "joined": True}
            traces.append(style | {"x": list(range(1, len(shares) + 1)), "y": shares, "hovertext": hovers})
    return Chart(
        "layers",
        "Sparsity by layer",
        "The measured share of zeros in each prunable weight.",
        traces,
        {"xaxis": axis("layer, from input to output"), "yaxis": axis("zeros, %", range=[-3, 103])},
    )
