import csv
import re
import shutil
from dataclasses import replace

import pytest
from rich.cells import cell_len
from rich.console import Console

from pipeline.core.results.result import Finding, Layer, Speedup, StageResult
from pipeline.driver.report.charts.reasons import reason_charts, steadiness_charts
from pipeline.driver.report.conclusion import conclusion
from pipeline.driver.report.files import write_report
from pipeline.driver.report.stage_gains import optimising_gains
from pipeline.driver.report.terminal import print_results
from pipeline.driver.tracking.commands import export_commands
from tests.support import sweeps
from tests.support.browser import chromium_page
from tests.support.results import decided, made_up
from tests.support.sweeps import job, one_machine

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
    return decided([*results, replace(results[0], id="0", outcome="failed", reason="It broke.", timings={}, stages=[])])


def test_the_conclusion_does_not_crown_a_ruined_model():
    said = conclusion(sweep())
    assert said["Chip, 2 cores"][0].startswith("Ship batch_size=8: 500 samples/s")
    assert "80.0 points" in said["Chip, 2 cores"][-1] and "1 failed" in said[""][0]


def test_one_slow_call_does_not_flatten_the_distributions_and_flat_sparsity_is_not_drawn():
    steady = made_up("steady", 10, settings={"prune": 0.5})
    timing = replace(steady.final, turns_ms=[*steady.final.turns_ms[:8], [5000.0]])
    about = decided([replace(steady, timings={"setup": timing})])
    (chart,) = [*reason_charts(about), *steadiness_charts(about)]
    assert (
        chart.id == "spread" and chart.layout["xaxis"]["range"][1] < 10 and "5,000 ms" in chart.data[0]["hovertext"][0]
    )


def printed(results):
    console = Console(width=80, record=True)
    print_results(console, decided(results))
    return console.export_text()


def test_the_terminal_names_every_row_and_says_what_does_not_vary():
    jobs = [replace(job(size, "openvino", "int8"), name=f"batch_size={size} quantization=static") for size in (1, 8)]
    text = printed(jobs)
    assert text.count(" static ") == 2 and "All have runtime=openvino precision=int8." in text
    assert "The unoptimised model has top-1 88.0% on 5,000 samples." in text


@pytest.mark.parametrize(
    "more", ["", " prune_method=feedforward+layers recovery=finetune quantization=dynamic", " model=" + "模型" * 40]
)
def test_no_name_takes_two_rows(more):
    lines = printed([replace(one, name=one.name + more) for one in one_machine()]).splitlines()
    rows = lines[next(at for at, line in enumerate(lines) if line.startswith("──")) + 1 :][:9]
    assert all(re.search(r"\d\.\d\s*$", row) and cell_len(row) <= 80 for row in rows)


def test_names_stay_text_in_csv_and_markdown(tmp_path):
    write_report(sweep(), "Sweep", tmp_path, export_commands(None, {}))
    rows = list(csv.DictReader((tmp_path / "results.csv").open()))
    assert (rows[1]["model"], rows[1]["latency_ms"], rows[-1]["latency_ms"]) == (f"'{NASTY}", "4.5", "")
    assert r"\<img src=x onerror=alert(1)\>\|\*é\*" in (tmp_path / "report.md").read_text()


def test_a_sweep_in_which_nothing_ran_has_a_report(tmp_path):
    assert (
        "It broke."
        in write_report(decided(sweep().results[-1:]), "Sweep", tmp_path, export_commands(None, {}))[0].read_text()
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(18, 22, 29)")])
def test_the_page_draws_offline_in_a_narrow_sandbox(tmp_path, scheme, background):
    html, trouble = write_report(sweep(), "Sweep", tmp_path, export_commands(None, {}))[0].read_text(), []
    with chromium_page(color_scheme=scheme) as page:
        for event in ("pageerror", "dialog", "request"):
            page.on(event, lambda what: trouble.append(what))
        page.set_content('<iframe sandbox="allow-scripts" width="600" height="800"></iframe>')
        page.evaluate("html => { document.querySelector('iframe').srcdoc = html }", html)
        frame = page.frame_locator("iframe")
        frame.locator("body[data-drawn]").wait_for()
        body = frame.locator("body")
        assert body.evaluate("body => getComputedStyle(body).backgroundColor") == background
        assert body.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
        assert NASTY in frame.locator("h1").inner_text() and not frame.locator("img").count()
        assert "<img" in frame.locator(".legend").first.inner_text()
        assert "Which machine?" in frame.locator("h2").all_text_contents()
    assert not trouble


def test_the_gains_of_runtime_and_precision_are_told_apart_and_multiply_to_the_speedup():
    results = sweeps.one_machine()
    (int8,) = (result for result in results if result.name == "batch_size=8 prune=0 runtime=openvino precision=int8")
    gains = {name: gain.estimate for name, gain in optimising_gains(int8, results)}
    in_fp32, in_int8 = (sweeps.GAINS["openvino", precision] for precision in ("default", "int8"))
    assert gains == pytest.approx({"runtime": in_fp32, "precision": in_int8 / in_fp32}, rel=0.02)
    assert [name for name, _ in optimising_gains(int8)] == ["runtime and precision"]
