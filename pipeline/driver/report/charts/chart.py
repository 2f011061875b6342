"""What all charts share: series and their legend, intervals, hovers and axes."""

import html
import textwrap
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pipeline.core.results.formatting import number
from pipeline.core.results.interval import Interval
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.report.cards import span_words
from pipeline.driver.report.decided import Row
from pipeline.driver.report.names import shortened
from pipeline.driver.report.sentences import status_words

# Past these, a chart is harder to read than the table.
MAX_SERIES = 8
MAX_ROWS = 24
# A row of a chart is at least this high, which leaves room for a label of one line.
ROW_PX = 26
# A row's label wraps at this width, so that it leaves room for the plot.
LABEL_CHARACTERS = 24
T = TypeVar("T")
Trace = dict[str, Any]
# Such a function returns the figure that an axis shows for a row, or None if the row lacks it.
Figure = Callable[[Row], Interval | None]


@dataclass(frozen=True)
class Chart:
    """One chart of the page, with Plotly's traces and layout.

    Beside Plotly's own keys, a trace has `colour` and `shape` by number, and `series` if the legend lists it.
    """

    id: str
    title: str
    caption: str
    data: list[Trace]
    layout: dict[str, Any]
    # Guides are dotted lines. Each has `x` or `y`, and a `label`.
    guides: list[dict[str, Any]] = field(default_factory=list)


def text(words: str, width: int = 44) -> str:
    """Return the words escaped and wrapped, since Plotly reads tags in its texts and does not wrap them."""
    return "<br>".join(html.escape(line, quote=False) for line in textwrap.wrap(words, width))


def axis(title: str, **options: Any) -> dict[str, Any]:
    """Return the layout of an axis with this title and these options of Plotly's."""
    return {"title": {"text": text(title)}, **options}


def speed_axis(title: str, figures: Sequence[Interval | None]) -> dict[str, Any]:
    """Return a logarithmic axis, or one from zero if the figures lie so close together that it shows them as well."""
    values = [figure.estimate for figure in figures if figure]
    is_wide = values and max(values) > 4 * min(values)
    return axis(title, type="log") if is_wide else axis(title, rangemode="tozero")


def bars(figures: Sequence[Interval]) -> dict[str, Any]:
    """Return Plotly's error bars for these intervals."""
    return {
        "array": [figure.high - figure.estimate for figure in figures],
        "arrayminus": [figure.estimate - figure.low for figure in figures],
    }


def figure_words(title: str, figure: Interval) -> str:
    """Return a line of hover text that gives the figure, with its interval if that has any width."""
    words = f"{title}: {number(figure.estimate)}"
    return f"{words} ({span_words(figure)})" if figure.high > figure.low else words


def cut_words(shown: int, total: int) -> str:
    """Return the sentence that a caption gains if the chart has no room for everything, and otherwise nothing."""
    return f" It shows the best {shown} of {total}." if shown < total else ""


def first_of_each(groups: Collection[Sequence[T]], room: int) -> list[T]:
    """Return the first items of each group. The groups share the room equally, but each gets at least one place."""
    return [item for group in groups for item in group[: max(room // len(groups), 1)]]


class Styles:
    """The series, colour, shape and hover text of each row in a chart.

    Shape tells the kind of configuration. Colour tells the machine if there are several, and otherwise the kind too.
    """

    def __init__(self, rows: Sequence[Row]) -> None:
        self.machines = list(grouped(rows, lambda row: row.machine))
        # These ways to sort rows into kinds go from fine to coarse. The first that gives few enough series is used.
        kinds: list[Callable[[Row], str]] = [
            lambda row: shortened(row.job.name) or row.result.settings["runtime"],
            lambda row: " ".join(row.result.settings[key] for key in ("runtime", "precision")).removesuffix(" default"),
            lambda row: row.result.settings["runtime"],
        ]
        most_kinds = max(MAX_SERIES // max(len(self.machines), 1), 3)
        self.kind = next((kind for kind in kinds if len(grouped(rows, kind)) <= most_kinds), kinds[-1])
        self._kinds = list(grouped(rows, self.kind))

    def name(self, row: Row) -> str:
        """Return the row's label, with its machine if there are several."""
        return self.on_machine(row.label, row)

    def on_machine(self, words: str, row: Row) -> str:
        """Return the words, followed by the row's machine if there are several."""
        return f"{words} · {row.machine}" if len(self.machines) > 1 else words

    def series(self, row: Row) -> str:
        """Return the legend's entry for the row's kind and machine."""
        return self.on_machine(self.kind(row), row)

    def of(self, row: Row) -> Trace:
        """Return the legend's entry, the colour and the shape of the row's series."""
        shape = self._kinds.index(self.kind(row))
        colour = self.machines.index(row.machine) if len(self.machines) > 1 else shape
        return {"series": self.series(row), "colour": colour, "shape": shape}

    def hover(self, row: Row, *lines: str) -> str:
        """Return the row's hover text: its name, these lines and its status."""
        verdict = status_words(row.job) if row.job.status == "rejected" else row.job.status
        return f"<b>{text(self.name(row))}</b><br>" + "<br>".join(map(text, (*lines, verdict)))

    def points(self, rows: Sequence[Row], x: tuple[str, Figure], y: tuple[str, Figure]) -> list[Trace]:
        """Return a trace for each series, with a point and error bars for each row that has both figures.

        `x` and `y` are each a title for the hover text, and the function that returns a row's figure.
        """
        x_title, x_of = x
        y_title, y_of = y
        placed = []
        for row in rows:
            across = x_of(row)
            up = y_of(row) if across else None
            if across and up:
                placed.append((row, across, up))
        traces = []
        for series in grouped(placed, lambda point: self.series(point[0])).values():
            left_to_right = sorted(series, key=lambda point: point[1].estimate)
            members, xs, ys = zip(*left_to_right, strict=True)
            hovers = [
                self.hover(row, figure_words(y_title, up), figure_words(x_title, across))
                for row, across, up in left_to_right
            ]
            points = {
                "x": [figure.estimate for figure in xs],
                "y": [figure.estimate for figure in ys],
                "hovertext": hovers,
                "error_x": bars(xs),
                "error_y": bars(ys),
                "statuses": [row.job.status for row in members],
            }
            traces.append(self.of(members[0]) | points)
        return traces

    def rows(self, rows: Sequence[Row]) -> tuple[list[Row], dict[str, Any], str]:
        """Return the rows that fit a chart with a line for each, the chart's layout, and what its caption must add."""
        shown = first_of_each(grouped(rows, lambda row: row.machine).values(), MAX_ROWS)
        ticks = [text(row.label, LABEL_CHARACTERS) for row in shown]
        lines = max((tick.count("<br>") + 1 for tick in ticks), default=1)
        places = {"tickvals": list(range(len(shown))), "ticktext": ticks, "range": [len(shown) - 0.5, -0.5]}
        row_height = max(ROW_PX, 15 * lines + 6)
        layout = {"yaxis": places | {"showgrid": False, "fixedrange": True}, "height": 90 + row_height * len(shown)}
        return shown, layout, cut_words(len(shown), len(rows))

    def by_machine(self, row: Row) -> Trace:
        """Return a style that tells only the machine, for a chart whose axis already names the configurations."""
        style: Trace = {"colour": self.machines.index(row.machine), "shape": 0}
        if len(self.machines) > 1:
            style["series"] = row.machine
        return style
