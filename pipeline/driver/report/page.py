"""The report as one HTML page that needs nothing else."""

import time
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import jinja2

from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.report import tables
from pipeline.driver.report.advice import left_out
from pipeline.driver.report.answer import RACED, legend, race_words
from pipeline.driver.report.cards import ExportCommand, card_of
from pipeline.driver.report.charts.alternatives import alternative_charts
from pipeline.driver.report.charts.reasons import reason_charts, steadiness_charts
from pipeline.driver.report.conclusion import about_the_sweep
from pipeline.driver.report.decided import Decided
from pipeline.driver.report.machines import fastest_machine, machines_table
from pipeline.driver.report.names import machine, settings_words
from pipeline.driver.report.remarks import context_words, remarks, unfinished_jobs, which_jobs
from pipeline.driver.report.search import steps_table


def page(decided: Decided, title: str, export_command: ExportCommand) -> str:
    """Return the page's HTML, with its script and styles inside it."""
    results = decided.results
    done = decided.done
    rows = decided.rows()
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    alternatives = alternative_charts(decided)
    reasons = reason_charts(decided)
    steadiness = steadiness_charts(decided)
    clocks = {
        name: (tables.clocks_caption(on_machine), tables.clocks_table(on_machine))
        for name, on_machine in grouped(done, machine).items()
    }
    search = decided.decision.search
    job_remarks = [(kind, words, which_jobs(concerned, results)) for kind, words, concerned in remarks(done)]
    races = race_words(decided.races, [row.job for row in rows])
    return templates.get_template("report.html").render(
        title=title,
        models=", ".join(dict.fromkeys(str(result.settings.get("model")) for result in results)),
        jobs=_count_words(len(results), len(rows)),
        exported_to=search and search.exported_to,
        steps=steps_table(decided),
        steadiness=steadiness,
        settings=[" ".join(settings_words(row.result)) for row in rows],
        under_load=decided.is_under_load,
        date=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(max(result.ended_at for result in results))),
        about_all=about_the_sweep(results),
        gate=tables.gate_table(done),
        cards=[card_of(decided, on, export_command) for on in decided.decision.machines],
        fastest_machine=fastest_machine(decided),
        machines=machines_table(decided) if len(decided.decision.machines) > 1 else None,
        alternatives=alternatives,
        context=[*context_words(done), left_out(decided.decision.limits)] if done else [],
        results=tables.results_table(decided, rows),
        statuses=[row.job.status for row in rows],
        races=[*legend(RACED), *races] if races else [],
        reasons=reasons,
        charts={chart.id: asdict(chart) for chart in (*alternatives, *reasons, *steadiness)},
        clocks={name: (caption, table) for name, (caption, table) in clocks.items() if table.rows},
        remarks=job_remarks + unfinished_jobs(results),
        hardware=tables.hardware_table(done),
        plotly=_plotly_script(),
    )


def _count_words(jobs: int, configurations: int) -> str:
    """Return the number of jobs, and that of the table's rows if some jobs were repeats or did not finish."""
    words = "1 job" if jobs == 1 else f"{jobs} jobs"
    if configurations in (0, jobs):
        return words
    return f"{words}, which measured {configurations} configuration{'' if configurations == 1 else 's'}"


def _plotly_script() -> str:
    """Return Plotly's JavaScript. It is read from the package's folder, since importing Plotly would only cost time."""
    package = find_spec("plotly")
    assert package and package.origin
    return (Path(package.origin).parent / "package_data/plotly.min.js").read_text(encoding="utf-8")
