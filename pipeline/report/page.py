"""The report as one HTML page that needs nothing else."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import jinja2

from pipeline.analysis.cells import grouped
from pipeline.analysis.standings import Standings
from pipeline.report import tables
from pipeline.report.advice import left_out
from pipeline.report.answer import RACED, race_words
from pipeline.report.cards import ExportCommand, card_of
from pipeline.report.charts.alternatives import alternative_charts
from pipeline.report.charts.reasons import reason_charts
from pipeline.report.conclusion import about_the_sweep
from pipeline.report.decision import Decision, all_alternatives
from pipeline.report.machines import fastest_machine, machines_table
from pipeline.report.names import machine
from pipeline.report.remarks import context_words, remarks, unfinished_jobs, which


def page(standings: Standings, title: str, decisions: Sequence[Decision], export_command: ExportCommand) -> str:
    """The page's HTML, with its script and styles inside it."""
    results, done, everyone = standings.results, standings.done, all_alternatives(decisions)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    alternatives, reasons = alternative_charts(decisions), reason_charts(decisions)
    # On a CPU the clocks are one and the same.
    accelerated = grouped((result for result in done if result.final.device != "cpu"), machine)
    races = race_words(standings.races, [one.candidate for one in everyone])
    return templates.get_template("report.html").render(
        title=title,
        models=", ".join(dict.fromkeys(str(result.settings.get("model")) for result in results)),
        jobs=len(results),
        under_load=any(decision.is_under_load for decision in decisions),
        date=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(max(result.ended_at for result in results))),
        about_all=about_the_sweep(standings),
        gate=tables.gate_table(done),
        cards=[card_of(decision, export_command) for decision in decisions],
        fastest_machine=fastest_machine(decisions),
        machines=machines_table(decisions) if len(decisions) > 1 else None,
        alternatives=alternatives,
        context=[*context_words(done), left_out(decisions[0].advice.limits)] if done else [],
        results=tables.results_table(decisions),
        statuses=[one.status for one in everyone],
        races=[f"{RACED} was timed again in a race.", *races] if races else [],
        reasons=reasons,
        charts={chart.id: asdict(chart) for chart in (*alternatives, *reasons)},
        clocks={name: table for name, here in accelerated.items() if (table := tables.clocks_table(here)).rows},
        remarks=[(kind, words, which(some, results)) for kind, words, some in remarks(done)] + unfinished_jobs(results),
        hardware=tables.hardware_table(done),
        plotly=_plotly_script(),
    )


def _plotly_script() -> str:
    """Read from its package, whose import would only cost time."""
    package = find_spec("plotly")
    assert package and package.origin
    return (Path(package.origin).parent / "package_data/plotly.min.js").read_text(encoding="utf-8")
