"""What all charts share: series and their legend, intervals, hovers and axes."""

import html
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pipeline.core.results.formatting import number
from pipeline.core.results.interval import Interval
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.report.cards import span_words
from pipeline.driver.report.decided import Row
from pipeline.driver.report.names import shortened
from pipeline.driver.report.sentences import status_words

# Past these, a chart is harder to read than the table.
MAX_SERIES, MAX_ROWS = 8, 24
ROW_PX, LABEL_CHARACTERS = 26, 24
Trace = dict[str, Any]
Figure = Callable[[Row], Interval | None]


@dataclass(frozen=True)
class Chart:
    """Beside Plotly's own keys, a trace has `colour` and `shape` by number, and `series` if the legend lists it."""

    id: str
    title: str
    caption: str
    data: list[Trace]
    layout: dict[str, Any]
    guides: list[dict[str, Any]] = field(default_factory=list)  # dotted lines, each with `x` or `y`, and a `label`


def text(words: str, width: int = 44) -> str:
    """Plotly reads tags in its texts, and does not wrap them."""
    return "<br>".join(html.escape(line, quote=False) for line in textwrap.wrap(words, width))


def axis(title: str, **options: Any) -> dict[str, Any]:
    """An axis with this title."""
    return {"title": {"text": text(title)}, **options}


def speed_axis(title: str, figures: Sequence[Interval | None]) -> dict[str, Any]:
    """Logarithmic, unless the figures lie so close together that an axis from zero shows them as well."""
    values = [figure.estimate for figure in figures if figure]
    is_wide = values and max(values) > 4 * min(values)
    return axis(title, type="log") if is_wide else axis(title, rangemode="tozero")


def bars(figures: Sequence[Interval]) -> dict[str, Any]:
    """Error bars for these intervals."""
    return {"array": [f.high - f.estimate for f in figures], "arrayminus": [f.estimate - f.low for f in figures]}


def figure_words(title: str, figure: Interval) -> str:
    """A line of a hover."""
    return f"{title}: {number(figure.estimate)}" + (f" ({span_words(figure)})" if figure.high > figure.low else "")


class Styles:
    """Colour tells the machine where there are several, and else the kind of configuration; shape always does."""

    def __init__(self, everyone: Sequence[Row]) -> None:
        self.machines = list(grouped(everyone, lambda one: one.machine))
        kinds: list[Callable[[Row], str]] = [
            lambda one: shortened(one.job.name) or one.result.settings["runtime"],
            lambda one: " ".join(one.result.settings[k] for k in ("runtime", "precision")).removesuffix(" default"),
            lambda one: one.result.settings["runtime"],
        ]
        most = max(MAX_SERIES // max(len(self.machines), 1), 3)
        self.kind = next((kind for kind in kinds if len(grouped(everyone, kind)) <= most), kinds[-1])
        self._kinds = list(grouped(everyone, self.kind))

    def name(self, one: Row) -> str:
        """With its machine, if there are several."""
        return self.on_machine(one.label, one)

    def on_machine(self, words: str, one: Row) -> str:
        return f"{words} · {one.machine}" if len(self.machines) > 1 else words

    def series(self, one: Row) -> str:
        return self.on_machine(self.kind(one), one)

    def of(self, one: Row) -> Trace:
        """The legend's entry, colour and shape of its series."""
        shape = self._kinds.index(self.kind(one))
        colour = self.machines.index(one.machine) if len(self.machines) > 1 else shape
        return {"series": self.series(one), "colour": colour, "shape": shape}

    def hover(self, one: Row, *lines: str) -> str:
        verdict = status_words(one.job) if one.job.status == "rejected" else one.job.status
        return f"<b>{text(self.name(one))}</b><br>" + "<br>".join(map(text, (*lines, verdict)))

    def points(self, some: Sequence[Row], x: tuple[str, Figure], y: tuple[str, Figure]) -> list[Trace]:
        """Those that have both figures, with their intervals. Each figure comes with its title, for the hover."""
        placed = [(one, across, up) for one in some if (across := x[1](one)) and (up := y[1](one))]
        traces = []
        for series in grouped(placed, lambda point: self.series(point[0])).values():
            members, xs, ys = zip(*sorted(series, key=lambda point: point[1].estimate), strict=True)
            hovers = [
                self.hover(one, figure_words(y[0], up), figure_words(x[0], across))
                for one, across, up in zip(members, xs, ys, strict=True)
            ]
            traces.append(
                self.of(members[0])
                | {"x": [f.estimate for f in xs], "y": [f.estimate for f in ys], "hovertext": hovers}
                | {"error_x": bars(xs), "error_y": bars(ys), "statuses": [one.job.status for one in members]}
            )
        return traces

    def rows(self, some: Sequence[Row]) -> tuple[list[Row], dict[str, Any], str]:
        """Those that a chart with a row each has room for, its layout, and what its caption must add."""
        by_machine = grouped(some, lambda one: one.machine).values()
        rows = [one for here in by_machine for one in here[: max(MAX_ROWS // len(by_machine), 1)]]
        ticks = [text(one.label, LABEL_CHARACTERS) for one in rows]
        lines = max((tick.count("<br>") + 1 for tick in ticks), default=1)
        places = {"tickvals": list(range(len(rows))), "ticktext": ticks, "range": [len(rows) - 0.5, -0.5]}
        layout = {"yaxis": places | {"showgrid": False}, "height": 90 + max(ROW_PX, 15 * lines + 6) * len(rows)}
        return rows, layout, f" It shows the best {len(rows)} of {len(some)}." if len(rows) < len(some) else ""

    def by_machine(self, one: Row) -> Trace:
        """For a chart whose rows name the configurations."""
        return {"colour": self.machines.index(one.machine), "shape": 0} | (
            {"series": one.machine} if self.machines[1:] else {}
        )
