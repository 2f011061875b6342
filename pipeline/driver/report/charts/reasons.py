"""Charts of why the figures are as they are: stages, batch sizes, the calls' spread, and the layers' zeros."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from pipeline.core.results.formatting import number
from pipeline.core.results.interval import Interval
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.report.charts.chart import (
    MAX_SERIES,
    Chart,
    Styles,
    Trace,
    axis,
    bars,
    cut_words,
    first_of_each,
    speed_axis,
    text,
)
from pipeline.driver.report.decided import Decided, Row
from pipeline.driver.report.figures import ratio_words
from pipeline.driver.report.names import shortened
from pipeline.driver.report.stage_gains import optimising_gains, placing_gains

# The distributions' axis opens on at most this many times a typical whisker, however far one job's reaches.
WIDEST_WHISKER = 3


def reason_charts(decided: Decided) -> list[Chart]:
    """Return those of this module's charts that have something to show, in the page's order."""
    rows = [row for row in decided.rows() if row.job.latency_ms]
    if not rows:
        return []
    styles = Styles(rows)
    charts = [
        _stage_gains_chart(rows, styles),
        _placing_chart(rows, styles),
        _scaling_chart(rows, styles),
        _layers_chart(rows),
    ]
    return [chart for chart in charts if chart.data]


def steadiness_charts(decided: Decided) -> list[Chart]:
    """Return the chart of the calls' spread. Calls on inputs of several lengths differ by those, and are left out."""
    rows = [row for row in decided.rows() if row.job.latency_ms]
    of_one_length = [row for row in rows if len(set(row.result.final.lengths)) < 2]
    return [_distributions_chart(of_one_length, Styles(rows))] if of_one_length else []


def _stage_gains_chart(rows: Sequence[Row], styles: Styles) -> Chart:
    results = [row.result for row in rows]
    return _gains_chart(
        "stages",
        "What each optimisation gained",
        "The gains of a job multiply to about its speed-up in the table. 1× is no change.",
        [(row, optimising_gains(row.result, results)) for row in rows],
        styles,
    )


def _placing_chart(rows: Sequence[Row], styles: Styles) -> Chart:
    """Return the chart of what moving to a GPU gained. Without one, the chart of batch sizes says it all."""
    on_a_gpu = [row for row in rows if row.result.final.device != "cpu"]
    one_of_each_size = grouped(on_a_gpu, lambda row: (row.machine, row.job.batch_size)).values()
    return _gains_chart(
        "placing",
        "What the GPU and the batch gained",
        "These gains are for each sample of the original model. The speed-ups in the table come on top of them.",
        [(row, placing_gains(row.result)) for row, *_ in one_of_each_size],
        styles,
    )


def _gains_chart(
    id_: str, title: str, caption: str, gains: Sequence[tuple[Row, list[tuple[str, Interval]]]], styles: Styles
) -> Chart:
    """Return a chart with a line for each row that has any gains, and a point for each of those."""
    gains_by_id = {row.result.id: of_row for row, of_row in gains}
    shown, layout, cut = styles.rows([row for row, of_row in gains if of_row])
    stages = list(dict.fromkeys(stage for row in shown for stage, _ in gains_by_id[row.result.id]))
    traces: list[Trace] = []
    for place, row in enumerate(shown):
        for stage, gain in gains_by_id[row.result.id]:
            index = stages.index(stage)
            # The stages are spread over the height of their row, so that their bars do not overlap.
            offset = 0.6 * ((index + 0.5) / len(stages) - 0.5)
            traces.append(
                {
                    "series": styles.on_machine(stage, row),
                    "colour": styles.machines.index(row.machine) if len(styles.machines) > 1 else index,
                    "shape": index,
                    "x": [gain.estimate],
                    "y": [place + offset],
                    "error_x": bars([gain]),
                    "hovertext": [styles.hover(row, f"{stage}: {ratio_words(gain)}")],
                }
            )
    return Chart(
        id_,
        title,
        caption + cut,
        traces,
        layout | {"xaxis": axis("speed-up", type="log", ticksuffix="×")},
        [{"x": 1, "label": ""}],
    )


def _scaling_chart(rows: Sequence[Row], styles: Styles) -> Chart:
    """Return the chart of throughput against batch size, with a line for jobs that differ only in batch size."""

    def size(row: Row) -> Interval:
        batch_size = row.result.final.batch_size
        return Interval(batch_size, batch_size, batch_size)

    families = grouped(rows, lambda row: (row.machine, shortened(row.job.name)))
    # A line needs at least two jobs, and no two of them at the same batch size.
    lines = [family for family in families.values() if len(set(map(size, family))) == len(family) > 1]
    by_machine = grouped(lines, lambda family: family[0].machine).values()
    shown = first_of_each(by_machine, MAX_SERIES)
    traces = [
        trace | {"joined": True}
        for family in shown
        for trace in styles.points(family, ("batch size", size), ("samples/s", lambda row: row.job.throughput))
    ]
    drawn = [row for family in shown for row in family]
    cut = cut_words(len(shown), len(lines))
    return Chart(
        "scaling",
        "Throughput against batch size",
        f"Where a line flattens, a larger batch only adds latency.{cut}",
        traces,
        {
            "xaxis": axis("batch size", type="log", tickvals=sorted({size(row).estimate for row in drawn})),
            "yaxis": speed_axis("samples/s", [row.job.throughput for row in drawn]),
        },
    )


def _distributions_chart(rows: Sequence[Row], styles: Styles) -> Chart:
    """Return the chart of how each job's calls spread around their median, in percent."""
    shown, layout, cut = styles.rows(rows)
    traces: list[Trace] = []
    reaches = []
    for place, row in enumerate(shown):
        times = np.percentile(row.result.final.calls_ms, [5, 25, 50, 75, 95, 100], method="lower").tolist()
        median_ms = times[2]
        slowest_ms = times[5]
        p5, p25, _, p75, p95, _ = (100 * (ms / median_ms - 1) for ms in times)
        hover = styles.hover(
            row,
            f"median {number(median_ms)} ms, slowest {number(slowest_ms)} ms",
            f"middle half: {p25:+.1f}% to {p75:+.1f}%",
            f"middle 90%: {p5:+.1f}% to {p95:+.1f}%",
        )
        point = styles.by_machine(row) | {"x": [0], "y": [place], "hovertext": [hover]}
        whiskers = bars([Interval(0, p5, p95)])
        box = bars([Interval(0, p25, p75)]) | {"thickness": 9, "width": 0}
        traces += [point | {"error_x": whiskers}, point | {"error_x": box}]
        reaches.append((-p5, p95))
    left, right = (_axis_reach(side) for side in zip(*reaches, strict=True))
    return Chart(
        "spread",
        "How steady the calls were",
        f"The bar holds the middle half of a job's calls, and the whiskers 90%. Zoom out for any that is cut.{cut}",
        traces,
        layout | {"xaxis": axis("against the job's median", ticksuffix="%", range=[-left, right])},
    )


def _axis_reach(whiskers: Sequence[float]) -> float:
    """Return how many percent the axis spans on the side of these whiskers: at least one, plus a margin."""
    longest_shown = min(max(whiskers), WIDEST_WHISKER * median(whiskers))
    return 1.08 * max(longest_shown, 1)


def _layers_chart(rows: Sequence[Row]) -> Chart:
    """Return the chart of the share of zeros in each layer of the pruned models."""
    pruned = [row.result for row in rows if row.result.settings["prune"]]
    traces: list[Trace] = []
    for layers, (result, *_) in grouped(pruned, lambda result: tuple(result.layers)).items():
        shares = [100 * layer.zeros / layer.weights for layer in layers]
        # A flat line would only repeat the `prune` setting.
        if shares and max(shares) - min(shares) > 1 and len(traces) < MAX_SERIES:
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
