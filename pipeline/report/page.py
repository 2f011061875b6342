"""The report as one HTML page that needs nothing else."""

import time
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import jinja2

from pipeline.analysis.cells import grouped
from pipeline.analysis.standings import Standings
from pipeline.report import tables
from pipeline.report.charts import charts
from pipeline.report.text import machine, remarks, unfinished_jobs, which


def page(standings: Standings, title: str, sentences: dict[str, list[str]]) -> str:
    """The page's HTML, with its script and styles inside it."""
    results, done = standings.results, standings.done
    machines = grouped(done, machine)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return templates.get_template("report.html").render(
        title=title,
        models=", ".join(dict.fromkeys(str(result.settings.get("model")) for result in results)),
        jobs=len(results),
        date=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(max(result.ended_at for result in results))),
        conclusion=sentences,
        gate=tables.gate_table(done),
        results={name: tables.results_table(standings.rows(name)) for name in machines},
        side_by_side=tables.machines_table(done) if len(machines) > 1 else None,
        charts=[asdict(chart) for chart in charts(done)],
        clocks={name: table for name, here in machines.items() if (table := tables.clocks_table(here)).rows},
        only_cpu=all(result.final.device == "cpu" for result in done),
        remarks=[(kind, words, which(some, results)) for kind, words, some in remarks(done)] + unfinished_jobs(results),
        hardware=tables.hardware_table(done),
        plotly=_plotly_script(),
    )


def _plotly_script() -> str:
    """Read from its package, whose import would only cost time."""
    package = find_spec("plotly")
    assert package and package.origin
    return (Path(package.origin).parent / "package_data/plotly.min.js").read_text(encoding="utf-8")
