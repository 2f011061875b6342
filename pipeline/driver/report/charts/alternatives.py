"""Charts of what else could be shipped: quality, speed and latency against each other."""

from collections.abc import Sequence

from pipeline.core.results.formatting import number
from pipeline.core.results.interval import Interval
from pipeline.core.results.metrics import Metric
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.report.charts.chart import Chart, Styles, Trace, axis, bars, figure_words, speed_axis
from pipeline.driver.report.decided import Decided, Row
from pipeline.driver.report.figures import quality_metric

# An axis of accuracy reaches this many points past its data, so that a trifle does not fill the chart.
ACCURACY_MARGIN = 1
MOST_CURVES = 6


def alternative_charts(decided: Decided) -> list[Chart]:
    """Those that have something to show, in the page's order."""
    everyone, speed = [row for row in decided.rows() if row.job.latency_ms], decided.speed_heading
    styles, is_under_load = Styles(everyone), decided.is_under_load
    charts: list[Chart | None] = [_load(decided, everyone, styles)]
    if len(everyone) > 1:
        trade_offs = [_quality(everyone, styles, speed), None if is_under_load else _latency(everyone, styles)]
        charts += trade_offs if any(trade_offs) else [_speeds(everyone, styles, speed)]
    return [chart for chart in charts if chart and chart.data]


def pareto_front(some: Sequence[Row]) -> list[tuple[float, float]]:
    """Return the latency and throughput of each row that can ship and that no other beats in both, quickest first."""
    points = [
        (one.job.latency_ms.estimate, one.job.throughput.estimate)
        for one in some
        if one.job.is_fit and one.job.latency_ms and one.job.throughput
    ]
    front: list[tuple[float, float]] = []
    for latency, throughput in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or throughput > front[-1][1]:
            front.append((latency, throughput))
    return front


def _score(one: Row, metric: Metric) -> Interval | None:
    """Return the row's score, with the interval of its change."""
    value, score = one.result.figures.get(metric.name), one.job.loss.scores.get(metric.name)
    if value is None:
        return None
    if score is None or score.change is None:
        return Interval(value, value, value)
    return Interval(value, score.before + score.change.low, score.before + score.change.high)


def _quality(everyone: Sequence[Row], styles: Styles, speed: str) -> Chart | None:
    metric = quality_metric([one.result for one in everyone])
    if metric is None or not any(one.job.loss.changes for one in everyone):
        return None
    scores = [score for one in everyone if one.speed and (score := _score(one, metric))]
    if len(scores) < 2:
        return None
    span = [min(s.low for s in scores), max(s.high for s in scores)]
    margin = max(ACCURACY_MARGIN, (span[1] - span[0]) / 12)
    up = axis(metric.heading, **({"range": [span[0] - margin, span[1] + margin]} if metric.unit == "%" else {}))
    before = {one.job.loss.scores[metric.name].before for one in everyone if metric.name in one.job.loss.scores}
    unscored = f" {len(everyone) - len(scores)} that lack a figure are in the table only." * (
        len(scores) < len(everyone)
    )
    return Chart(
        "quality",
        "Quality against speed",
        f"Bars show how sure each is; for quality, the 95% interval of its change.{unscored}",
        styles.points(everyone, (speed, lambda one: one.speed), (metric.heading, lambda one: _score(one, metric))),
        {"xaxis": speed_axis(speed, [one.speed for one in everyone]), "yaxis": up},
        [{"y": before.pop(), "label": "unoptimised"}] if len(before) == 1 else [],
    )


def _latency(everyone: Sequence[Row], styles: Styles) -> Chart | None:
    if len({one.result.final.samples_at_once for one in everyone}) < 2:  # one would be the other's inverse
        return None
    fronts = [pareto_front(here) for here in grouped(everyone, lambda one: one.machine).values()]
    lines = [{"guide": True, "x": [x for x, _ in front], "y": [y for _, y in front]} for front in fronts]
    across, up = "ms per batch", "samples/s"
    points = styles.points(everyone, (across, lambda one: one.job.latency_ms), (up, lambda one: one.speed))
    return Chart(
        "latency",
        "Throughput against latency",
        "Up and to the left is better. The dotted line joins those that can ship, and that no other beats in both.",
        [*lines, *points],
        {"xaxis": axis(across, type="log"), "yaxis": speed_axis(up, [one.speed for one in everyone])},
    )


def _speeds(everyone: Sequence[Row], styles: Styles, title: str) -> Chart:
    rows, layout, cut = styles.rows([one for one in everyone if one.speed])
    traces = [
        styles.by_machine(one)
        | {"x": [speed.estimate], "y": [row], "error_x": bars([speed]), "statuses": [one.job.status]}
        | {"hovertext": [styles.hover(one, figure_words(title, speed))]}
        for row, one in enumerate(rows)
        if (speed := one.speed)
    ]
    layout |= {"xaxis": speed_axis(title, [one.speed for one in rows])}
    return Chart("speed", "The speed of each", f"Bars show how sure each is.{cut}", traces, layout)


def _load(decided: Decided, everyone: Sequence[Row], styles: Styles) -> Chart:
    served = list(grouped((one for one in everyone if one.result.server), lambda one: one.machine).values())
    shown = [one for here in served for one in here[: max(MOST_CURVES // len(served), 1)]]
    traces: list[Trace] = []
    for index, one in enumerate(shown):
        servers = [decided.result(id_).server for id_ in one.job.result_ids]
        runs = sorted((run for server in servers if server for run in server.runs), key=lambda run: run.rate)
        colour = styles.machines.index(one.machine) if len(styles.machines) > 1 else index
        for name, times in (("p99", [r.latency_p99_ms for r in runs]), ("p50", [r.latency_p50_ms for r in runs])):
            hovers = [
                styles.hover(
                    one, f"{name}: {'at least ' * run.overloaded}{number(ms)} ms at {number(run.rate)} requests/s"
                )
                for run, ms in zip(runs, times, strict=True)
            ]
            style = {
                "series": styles.name(one),
                "colour": colour,
                "shape": index,
                "joined": True,
                "faint": name == "p50",
            }
            traces += [style | {"x": [run.rate for run in runs], "y": times, "hovertext": hovers}] * bool(runs)
    limits, guides = decided.decision.limits, []
    if limits.rate and limits.max_latency_ms:
        guides.append({"y": limits.max_latency_ms, "label": f"limit, {limits.max_latency_ms:g} ms"})
    if isinstance(limits.rate, int | float):
        guides.append({"x": limits.rate, "label": f"{limits.rate:g}/s"})
    cut = f" It shows the best {len(shown)} of {total}." if (total := sum(map(len, served))) > len(shown) else ""
    return Chart(
        "load",
        "Latency against the rate of requests",
        f"Solid lines are p99 and dashed ones p50, from a request's arrival. Each point is one run.{cut}",
        traces,
        {"xaxis": axis("requests/s", type="log"), "yaxis": axis("latency, ms", type="log")},
        guides,
    )
