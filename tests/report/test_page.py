"""The report in a browser."""

import re
import shutil

import pytest

from pipeline.driver.decision.decide import decide
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.record import Search
from pipeline.driver.report.decided import Decided
from pipeline.driver.report.files import write_report
from pipeline.driver.tracking.commands import export_commands
from tests.support import sweeps
from tests.support.browser import chromium_page
from tests.support.results import decided

pytestmark = [
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium"),
    pytest.mark.xdist_group("page"),
]
ANSWERS = {
    "one_machine": "batch_size=8 runtime=openvino precision=int8",
    "two_machines": "batch_size=8 runtime=openvino precision=int8",
    "namesakes": "batch_size=8 runtime=openvino precision=int8",
    "on_a_gpu": "batch_size=256 runtime=tensorrt precision=int8",
    "many_cells": "batch_size=16 prune=0.5 runtime=openvino precision=int8",
}
ALL_IS_IN_VIEW = """() => [...document.querySelectorAll("td, .legend > *")].every((item) => {
  const box = item.getBoundingClientRect();
  return box.left >= 0 && box.right <= innerWidth && item.scrollWidth <= item.clientWidth + 1;
})"""
NO_TICKS_OVERLAP = """() => [...document.querySelectorAll(".xaxislayer-above")].every((axis) => {
  const boxes = [...axis.querySelectorAll(".xtick text")].map((tick) => tick.getBoundingClientRect());
  return boxes.sort((a, b) => a.left - b.left).every((box, at) => !at || boxes[at - 1].right <= box.left);
})"""


@pytest.fixture(scope="module")
def browser():
    with chromium_page() as page:
        yield page


@pytest.fixture
def opened(browser, tmp_path):
    trouble = []

    def open_(name, width=1280, scheme="light"):
        about = decided(getattr(sweeps, name)()) if isinstance(name, str) else name
        file = write_report(about, "Sweep", tmp_path, export_commands(None, {}))[0]
        browser.emulate_media(color_scheme=scheme)
        browser.set_viewport_size({"width": width, "height": 800})
        browser.goto(file.as_uri())
        browser.wait_for_selector("body[data-drawn]")
        return browser

    browser.on("pageerror", listener := lambda error: trouble.append(error))
    yield open_
    browser.remove_listener("pageerror", listener)
    assert not trouble


def column(page, number):
    return page.locator(f"#results tbody tr:visible td:nth-child({number}) > span").all_inner_texts()


@pytest.mark.parametrize("name", ANSWERS)
def test_the_answer_comes_first_and_the_rest_sorts_zooms_and_hovers(opened, name):
    page = opened(name)
    assert page.locator(".card h2").first.inner_text() == f"Ship {ANSWERS[name]}"

    for is_falling in (True, False):
        page.locator("#results").get_by_role("button", name="Samples/s").click()
        speeds = [float(text.replace(",", "")) for text in column(page, 3)]
        assert speeds == sorted(speeds, reverse=is_falling) and len(speeds) >= 9
    page.fill("#filter", "batch 1 int8")
    assert column(page, 1) and all(re.match(r"batch 1, .*int8", text) for text in column(page, 1))

    chart = page.locator("#chart-quality .chart")
    chart.scroll_into_view_if_needed()
    best = max(
        (point.bounding_box() for point in chart.locator(".point").all()), key=lambda box: box["width"] + box["x"] / 1e4
    )
    page.mouse.move(best["x"] + best["width"] / 2, best["y"] + best["height"] / 2)
    hover = chart.locator(".hovertext").text_content()
    assert re.search(r"top-1, %: 87\.\d \(.*samples/s: [\d,]+ \(.*ship$", hover)
    assert ("cores" in hover) == (name in ("two_machines", "namesakes"))

    def span():
        return chart.evaluate("chart => chart.layout.xaxis.range[1] - chart.layout.xaxis.range[0]")

    whole, area = span(), chart.locator(".nsewdrag").bounding_box()
    page.mouse.move(area["x"] + 0.3 * area["width"], area["y"] + 40)
    page.mouse.down()
    page.mouse.move(area["x"] + 0.6 * area["width"], area["y"] + 200, steps=4)
    page.mouse.up()
    page.wait_for_function(
        "most => { const [a, b] = document.querySelector('.chart').layout.xaxis.range; return b - a < most }",
        arg=whole / 2,
    )
    assert span() == pytest.approx(0.3 * whole, rel=0.1)


@pytest.mark.parametrize(
    ("name", "width", "scheme"),
    [
        ("one_machine", 400, "light"),
        ("namesakes", 400, "dark"),
        ("on_a_gpu", 1280, "dark"),
        ("under_load", 1280, "light"),
    ],
)
def test_nothing_is_hidden_and_charts_keep_their_size(opened, name, width, scheme):
    page = opened(name, width, scheme)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    tiles = page.locator(".tiles").first.bounding_box()
    assert tiles["y"] + tiles["height"] < 800
    assert page.evaluate(ALL_IS_IN_VIEW) and page.evaluate(NO_TICKS_OVERLAP)
    for figure in page.locator("figure").all():
        drawing = figure.locator(".main-svg").first
        height = drawing.bounding_box()["height"]
        assert height > 110
        buttons = [figure.locator(f"[data-title='{title}']") for title in ("Zoom in", "Reset axes")]
        for button in (*figure.locator(".legend button").all()[:1], *buttons):
            button.dispatch_event("click")
            page.evaluate("() => new Promise(requestAnimationFrame)")
            assert drawing.bounding_box()["height"] == pytest.approx(height, abs=1)


def test_the_filter_takes_the_pages_own_words(opened):
    page = opened("one_machine")
    for words, count in (("precision=int8", 3), ("ship", 1), ("batch_size=1 runtime=eager", 1), ("rejected", 1)):
        page.fill("#filter", words)
        assert len(column(page, 1)) == count, words


def test_a_winner_under_its_twin_is_still_hovered_as_the_winner(opened):
    results = sweeps.one_machine()
    twin = sweeps.job(8, "openvino", "int8", 0.01, gain=0.995 * sweeps.GAINS["openvino", "int8"])
    chart = opened(decided([*results, twin])).locator("#chart-quality .chart")
    chart.scroll_into_view_if_needed()
    best = max((point.bounding_box() for point in chart.locator(".point").all()), key=lambda box: box["width"])
    chart.page.mouse.move(best["x"] + best["width"] / 2, best["y"] + best["height"] / 2)
    assert re.match(r"batch 8, openvino int8top-1.*?ship", chart.locator(".hovertext").text_content())


def test_a_search_lists_its_steps_and_its_export(opened):
    results = sweeps.one_machine()
    search = Search(steps={result.id: "finalists" for result in results}, short_of_time=[], exported_to="<shipped>")
    page = opened(Decided.of(decide(results, [], Limits(), search), results))
    assert "exported to <shipped>" in page.inner_text(".card")
    assert page.locator("#steps tbody tr").count() == 9 and "score on the evaluation data" in page.inner_text("#steps")


def test_each_machine_has_its_own_ratio_findings_and_skips(opened):
    page = opened("two_machines")
    assert set(page.locator("#machines td:nth-child(3) > span").all_inner_texts()) == {"2.50×"}
    assert set(page.locator("#machines td:nth-child(2) > span").all_inner_texts()) == {"Chip, 2 cores"}
    assert "Chip, 2 cores is the fastest" in page.inner_text("#conclusion") and "unpaired" in page.inner_text(
        "#conclusion"
    )
    assert ["12%" in doubt for doubt in page.locator(".doubts").all_inner_texts()] == [True, False]
    old, new, skip = page.locator(".remarks li").all_inner_texts()
    assert "41%" in old and "on Old Chip" in old and "on Chip" in new and "on Old Chip" in skip


def test_what_cannot_ship_is_marked_and_off_the_front(opened):
    page = opened("one_machine")
    assert "prune=0.6 runtime=openvino precision=int8: it loses 57.0 points of top-1" in page.inner_text(".card")
    front, *points = page.locator("#chart-latency .chart").evaluate("chart => chart.data")
    crossed = [
        x for trace in points for x, sign in zip(trace["x"], trace["marker"]["symbol"], strict=True) if sign == "x-thin"
    ]
    assert front["x"] == pytest.approx([15 / 6, 50 / 6], rel=0.02) and crossed == pytest.approx([50 / 9.6], rel=0.02)
    page.check("#shippable")
    assert "31.0" not in column(page, 2) and page.inner_text("#count") == "8 of 9"


def test_a_server_sweep_plots_its_latencies_against_the_rate_with_the_limit(opened):
    page = opened("under_load")
    assert "a headroom of 8.0× (7.6–9.4) over 50/s" in page.inner_text(".card")
    chart = page.locator("#chart-load .chart")
    p99, p50 = chart.evaluate("chart => chart.data")[:2]
    assert (p99["x"], p99["y"], p50["y"][-1]) == ([50, 300, 400, 450], [14, 70, 95, 600], 150)
    assert "limit, 100 ms" in chart.text_content()
