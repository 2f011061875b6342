import csv
import shutil
from dataclasses import replace

import pytest

from pipeline.analysis.standings import standings_of
from pipeline.report.charts import pareto_front
from pipeline.report.conclusion import conclusion
from pipeline.report.files import write_report
from pipeline.results.result import Finding, Layer, Speedup, StageResult
from tests.support.browser import chromium_page
from tests.support.results import made_up

NASTY = "=</script><img src=x onerror=alert(1)>|*é*"


def sweep():
    results, gain = [], Speedup(2, 1.9, 2.1, "faster")
    for cpu in ("Chip", "Other"):
        for size in (1, 8):
            dense = {"top1": 90.0, "top1_drop": 0.0}
            results.append(
                made_up(f"batch_size={size}", 8 + size, cpu=cpu, settings={"batch_size": size}, figures=dense)
            )
            pruned = made_up(
                f"{NASTY} batch_size={size}",
                4 + size / 2,
                cpu=cpu,
                settings={"batch_size": size, "prune": 0.5, "model": NASTY},
                figures={"top1": 10.0, "top1_drop": 80.0},
                layers=[Layer(NASTY, 10, 5)],
                findings=[Finding("drift", NASTY)],
                speedup=gain,
            )
            step = StageResult(name="pruning", timing="setup", sparsity=0.5, step_speedup=gain)
            results.append(replace(pruned, stages=[*pruned.stages, step]))
    return standings_of(
        [*results, replace(results[0], id="0", outcome="failed", reason="It broke.", timings={}, stages=[])]
    )


def test_the_conclusion_does_not_crown_a_ruined_model():
    said = conclusion(sweep())
    assert said["Chip, 2 cores"][0].startswith("Ship batch_size=8: 500 samples/s")
    assert "80.0 points" in said["Chip, 2 cores"][-1] and "1 failed" in said[""][0]


def test_the_pareto_front_leaves_out_what_is_beaten_in_both():
    jobs = [made_up(name, ms, settings={"batch_size": n}) for name, ms, n in [("a", 5, 1), ("b", 9, 1), ("c", 20, 8)]]
    assert [result.name for result in pareto_front(standings_of(jobs).results)] == ["a", "c"]


def test_names_stay_text_in_csv_and_markdown(tmp_path):
    write_report(sweep(), "Sweep", tmp_path)
    rows = list(csv.DictReader((tmp_path / "results.csv").open()))
    assert (rows[1]["model"], rows[1]["latency_ms"], rows[-1]["latency_ms"]) == (f"'{NASTY}", "4.5", "")
    assert r"\<img src=x onerror=alert(1)\>\|\*é\*" in (tmp_path / "report.md").read_text()


def test_a_sweep_in_which_nothing_ran_has_a_report(tmp_path):
    assert "It broke." in write_report(standings_of(sweep().results[-1:]), "Sweep", tmp_path)[0].read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(18, 22, 29)")])
def test_the_page_draws_offline_in_a_narrow_sandbox(tmp_path, scheme, background):
    html, trouble = write_report(sweep(), "Sweep", tmp_path)[0].read_text(), []
    with chromium_page(color_scheme=scheme) as page:
        for event in ("pageerror", "dialog", "request"):
            page.on(event, lambda what: trouble.append(what))
        page.set_content('<iframe sandbox="allow-scripts" width="600" height="800"></iframe>')
        page.evaluate("html => { document.querySelector('iframe').srcdoc = html }", html)
        frame = page.frame_locator("iframe")
        frame.locator(".chart").nth(5).locator(".point").first.wait_for()
        body = frame.locator("body")
        assert body.evaluate("body => getComputedStyle(body).backgroundColor") == background
        assert body.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
        assert NASTY in frame.locator("h1").inner_text() and not frame.locator("img").count()
        assert "<img" in frame.locator(".legendtext").all_text_contents()[2]
        assert "Machines side by side" in frame.locator("h2").all_text_contents()
    assert not trouble
