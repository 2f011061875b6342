"""Charts of what else could be shipped: quality, speed and latency against each other."""

from collections.abc import Sequence

from pipeline.analysis.cells import grouped
from pipeline.report.charts.chart import Chart, Styles, Trace, axis, bars, figure_words, speed_axis
from pipeline.report.decision import Alternative, Decision, all_alternatives, speed_heading
from pipeline.report.figures import quality_metric
from pipeline.results.formatting import number
from pipeline.results.interval import Interval
from pipeline.results.metrics import Metric

# An axis of accuracy reaches this many points past its data, so that a trifle does not fill the chart.
ACCURACY_MARGIN = 1
MOST_CURVES = 6


def alternative_charts(decisions: Sequence[Decision]) -> list[Chart]:
    """Those that have something to show, in the page's order."""
    everyone, speed = all_alternatives(decisions), speed_heading(decisions)
    styles, is_under_load = Styles(everyone), any(decision.is_under_load for decision in decisions)
    charts: list[Chart | None] = [_load(decisions, styles)]
    if len(everyone) > 1:
        trade_offs = [_quality(everyone, styles, speed), None if is_under_load else _latency(everyone, styles)]
        charts += trade_offs if any(trade_offs) else [_speeds(everyone, styles, speed)]
    return [chart for chart in charts if chart and chart.data]


def pareto_front(some: Sequence[Alternative]) -> list[Alternative]:
    """Of those that can ship, the ones that no other beats in both latency and throughput, by rising latency."""
    front: list[Alternative] = []
    for one in sorted(some, key=lambda one: (one.candidate.latency_ms.estimate, -one.candidate.throughput.estimate)):
        is_ahead = not front or one.candidate.throughput.estimate > front[-1].candidate.throughput.estimate
        if is_ahead and one.status != "cannot ship":
            front.append(one)
    return front


def _score(one: Alternative, metric: Metric) -> Interval | None:
    """With the interval of its drop."""
    loss, value = one.candidate.loss, one.candidate.result.figures.get(metric.name)
    if value is None:
        return None
    if (drop := loss.drops.get(metric.name)) is None or not (loss.changes and drop.has_direction):
        return Interval(value, value, value)
    worse, better = drop.amount.high - drop.amount.estimate, drop.amount.estimate - drop.amount.low
    below, above = (worse, better) if drop.better == "higher" else (better, worse)
    return Interval(value, value - below, value + above)


def _quality(everyone: Sequence[Alternative], styles: Styles, speed: str) -> Chart | None:
    metric = quality_metric([one.candidate.result for one in everyone])
    if metric is None or not any(one.candidate.loss.changes for one in everyone):
        return None
    scores = [score for one in everyone if one.speed and (score := _score(one, metric))]
    if len(scores) < 2:
        return None
    span = [min(s.low for s in scores), max(s.high for s in scores)]
    margin = max(ACCURACY_MARGIN, (span[1] - span[0]) / 12)
    up = axis(metric.heading, **({"range": [span[0] - margin, span[1] + margin]} if metric.unit == "%" else {}))
    before = {drop.before for one in everyone if (drop := one.candidate.loss.drops.get(metric.name))}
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


def _latency(everyone: Sequence[Alternative], styles: Styles) -> Chart | None:
    if len({one.candidate.result.final.samples_at_once for one in everyone}) < 2:  # one would be the other's inverse
        return None
    fronts = [pareto_front(here) for here in grouped(everyone, lambda one: one.machine).values()]
    lines = [
        {
            "guide": True,
            "x": [a.candidate.latency_ms.estimate for a in f],
            "y": [a.candidate.throughput.estimate for a in f],
        }
        for f in fronts
    ]
    across, up = "ms per batch", "samples/s"
    points = styles.points(everyone, (across, lambda one: one.candidate.latency_ms), (up, lambda one: one.speed))
    return Chart(
        "latency",
        "Throughput against latency",
        "Up and to the left is better. The dotted line joins those that can ship, and that no other beats in both.",
        [*lines, *points],
        {"xaxis": axis(across, type="log"), "yaxis": speed_axis(up, [one.speed for one in everyone])},
    )


def _speeds(everyone: Sequence[Alternative], styles: Styles, title: str) -> Chart:
    rows, layout, cut = styles.rows([one for one in everyone if one.speed])
    traces = [
        styles.by_machine(one)
        | {"x": [speed.estimate], "y": [row], "error_x": bars([speed]), "statuses": [one.status]}
        | {"hovertext": [styles.hover(one, figure_words(title, speed))]}
        for row, one in enumerate(rows)
        if (speed := one.speed)
    ]
    layout |= {"xaxis": speed_axis(title, [one.speed for one in rows])}
    return Chart("speed", "The speed of each", f"Bars show how sure each is.{cut}", traces, layout)


def _load(decisions: Sequence[Decision], styles: Styles) -> Chart:
    served = [[one for one in decision.alternatives if one.candidate.serving] for decision in decisions]
    shown = [one for here in served for one in here[: max(MOST_CURVES // len(served), 1)]]
    traces: list[Trace] = []
    for index, one in enumerate(shown):
        runs = sorted(one.candidate.serving.runs if one.candidate.serving else (), key=lambda run: run.rate)
        colour = styles.machines.index(one.machine) if len(decisions) > 1 else index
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
    limits = {decision.advice.limits.max_latency_ms for decision in decisions if decision.is_under_load} - {None}
    rates = {rate for decision in decisions if isinstance(rate := decision.advice.limits.rate, int | float)}
    cut = f" It shows the best {len(shown)} of {total}." if (total := sum(map(len, served))) > len(shown) else ""
    return Chart(
        "load",
        "Latency against the rate of requests",
        f"Solid lines are p99 and dashed ones p50, from a request's arrival. Each point is one run.{cut}",
        traces,
        {"xaxis": axis("requests/s", type="log"), "yaxis": axis("latency, ms", type="log")},
        [*({"y": ms, "label": f"limit, {ms:g} ms"} for ms in limits), *({"x": r, "label": f"{r:g}/s"} for r in rates)],
    )
