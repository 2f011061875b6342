"""Charts of what else could be shipped: quality, speed and latency against each other."""

from collections.abc import Sequence

from pipeline.core.results.formatting import number
from pipeline.core.results.interval import Interval
from pipeline.core.results.metrics import Metric
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.report.charts.chart import (
    Chart,
    Styles,
    Trace,
    axis,
    bars,
    cut_words,
    figure_words,
    first_of_each,
    speed_axis,
)
from pipeline.driver.report.decided import Decided, Row
from pipeline.driver.report.figures import quality_metric

# An axis of accuracy reaches this many points past its data, so that a trifle does not fill the chart.
ACCURACY_MARGIN = 1
# The chart of runs under load shows at most this many jobs, since each takes two lines.
MOST_CURVES = 6


def alternative_charts(decided: Decided) -> list[Chart]:
    """Return those of this module's charts that have something to show, in the page's order."""
    rows = [row for row in decided.rows() if row.job.latency_ms]
    styles = Styles(rows)
    charts: list[Chart | None] = [_load_chart(decided, rows, styles)]
    if len(rows) > 1:
        quality = _quality_chart(rows, styles, decided.speed_heading)
        latency = None if decided.is_under_load else _latency_chart(rows, styles)
        if quality or latency:
            charts += [quality, latency]
        else:
            charts.append(_speeds_chart(rows, styles, decided.speed_heading))
    return [chart for chart in charts if chart and chart.data]


def pareto_front(rows: Sequence[Row]) -> list[tuple[float, float]]:
    """Return the latency and throughput of each row that can ship and that no other beats in both, quickest first."""
    points = [
        (row.job.latency_ms.estimate, row.job.throughput.estimate)
        for row in rows
        if row.job.is_fit and row.job.latency_ms and row.job.throughput
    ]
    front: list[tuple[float, float]] = []
    for latency, throughput in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or throughput > front[-1][1]:
            front.append((latency, throughput))
    return front


def _score(row: Row, metric: Metric) -> Interval | None:
    """Return the row's score, with the interval of its change."""
    value = row.result.figures.get(metric.name)
    score = row.job.loss.scores.get(metric.name)
    if value is None:
        return None
    if score is None or score.change is None:
        return Interval(value, value, value)
    low, high = score.before + score.change.low, score.before + score.change.high
    if metric.is_share:
        low, high = max(low, 0), min(high, 100)
    return Interval(value, low, high)


def _quality_chart(rows: Sequence[Row], styles: Styles, speed_title: str) -> Chart | None:
    """Return the chart of quality against speed, or None if no job changes the model or fewer than two have both."""
    metric = quality_metric([row.result for row in rows])
    if metric is None or not any(row.job.loss.changes for row in rows):
        return None
    scores_or_none = [_score(row, metric) for row in rows if row.speed]
    scores = [score for score in scores_or_none if score]
    if len(scores) < 2:
        return None
    y_axis = axis(metric.heading)
    if metric.unit == "%":
        lowest = min(score.low for score in scores)
        highest = max(score.high for score in scores)
        margin = max(ACCURACY_MARGIN, (highest - lowest) / 12)
        y_axis["range"] = [lowest - margin, highest + margin]
        # The axis has room for a whole mark at either end, and no tick beyond what the metric can reach.
        if lowest >= 0:
            y_axis["range"][0] = max(lowest - margin, -margin / 4)
        if metric.better == "higher":
            y_axis["range"][1] = min(highest + margin, 100 + (100 - y_axis["range"][0]) / 30)
    before = {row.job.loss.scores[metric.name].before for row in rows if metric.name in row.job.loss.scores}
    unscored = ""
    if len(scores) < len(rows):
        unscored = f" Only {len(scores)} of the {len(rows)} configurations were scored; the table has them all."
    return Chart(
        "quality",
        "Quality against speed",
        f"The bars are 95% intervals: of the speed, and of the change in quality.{unscored}",
        styles.points(rows, (speed_title, lambda row: row.speed), (metric.heading, lambda row: _score(row, metric))),
        {"xaxis": speed_axis(speed_title, [row.speed for row in rows]), "yaxis": y_axis},
        [{"y": before.pop(), "label": "unoptimised"}] if len(before) == 1 else [],
    )


def _latency_chart(rows: Sequence[Row], styles: Styles) -> Chart | None:
    """Return the chart of throughput against latency, with each machine's Pareto front.

    Return None if all jobs take as many samples at once, since one axis would then be the other's inverse.
    """
    if len({row.result.final.samples_at_once for row in rows}) < 2:
        return None
    fronts = [pareto_front(on_machine) for on_machine in grouped(rows, lambda row: row.machine).values()]
    lines = [{"guide": True, "x": [x for x, _ in front], "y": [y for _, y in front]} for front in fronts]
    x_title = "ms per batch"
    y_title = "samples/s"
    points = styles.points(rows, (x_title, lambda row: row.job.latency_ms), (y_title, lambda row: row.speed))
    return Chart(
        "latency",
        "Throughput against latency",
        "Up and to the left is better. The dotted line joins those that can ship, and that no other beats in both.",
        [*lines, *points],
        {"xaxis": axis(x_title, type="log"), "yaxis": speed_axis(y_title, [row.speed for row in rows])},
    )


def _speeds_chart(rows: Sequence[Row], styles: Styles, title: str) -> Chart:
    """Return the chart of each job's speed alone, for when there is no trade-off to show."""
    shown, layout, cut = styles.rows([row for row in rows if row.speed])
    traces = []
    for place, row in enumerate(shown):
        speed = row.speed
        assert speed
        point = {
            "x": [speed.estimate],
            "y": [place],
            "error_x": bars([speed]),
            "statuses": [row.job.status],
            "hovertext": [styles.hover(row, figure_words(title, speed))],
        }
        traces.append(styles.by_machine(row) | point)
    layout |= {"xaxis": speed_axis(title, [row.speed for row in shown])}
    return Chart("speed", "The speed of each", f"The bars are 95% intervals.{cut}", traces, layout)


def _load_chart(decided: Decided, rows: Sequence[Row], styles: Styles) -> Chart:
    """Return the chart of p99 and p50 latency against the rate of requests, for the jobs that ran under load."""
    served = [row for row in rows if row.result.server]
    shown = first_of_each(grouped(served, lambda row: row.machine).values(), MOST_CURVES)
    traces: list[Trace] = []
    for index, row in enumerate(shown):
        servers = [decided.result(result_id).server for result_id in row.job.result_ids]
        runs = [run for server in servers if server for run in server.runs]
        if not runs:
            continue
        runs.sort(key=lambda run: run.rate)
        colour = styles.machines.index(row.machine) if len(styles.machines) > 1 else index
        curves = {"p99": [run.latency_p99_ms for run in runs], "p50": [run.latency_p50_ms for run in runs]}
        for name, times in curves.items():
            hovers = []
            for run, ms in zip(runs, times, strict=True):
                at_least = "at least " if run.overloaded else ""
                hovers.append(styles.hover(row, f"{name}: {at_least}{number(ms)} ms at {number(run.rate)} requests/s"))
            style = {
                "series": styles.name(row),
                "colour": colour,
                "shape": index,
                "joined": True,
                "faint": name == "p50",
            }
            traces.append(style | {"x": [run.rate for run in runs], "y": times, "hovertext": hovers})
    limits = decided.decision.limits
    guides = []
    if limits.rate and limits.max_latency_ms:
        guides.append({"y": limits.max_latency_ms, "label": f"limit, {limits.max_latency_ms:g} ms"})
    if isinstance(limits.rate, int | float):
        guides.append({"x": limits.rate, "label": f"{limits.rate:g}/s"})
    cut = cut_words(len(shown), len(served))
    return Chart(
        "load",
        "Latency against the rate of requests",
        f"Solid lines are p99 and dashed ones p50, from a request's arrival. Each point is one run.{cut}",
        traces,
        {"xaxis": axis("requests/s", type="log"), "yaxis": axis("latency, ms", type="log")},
        guides,
    )
