"""The table of trials that `optimize` prints."""

import re

from rich.console import Console

from pipeline.analysis.limits import Limits
from pipeline.analysis.recommend import confirm
from pipeline.analysis.standings import standings_of
from pipeline.report.search import print_search
from pipeline.search.outcome import Outcome
from tests.support.results import EXACT, paired, race_of


def test_rows_compare_although_the_race_met_a_faster_machine():
    results = [
        paired(f"runtime={name}", gain=gain, load=2, settings={"runtime": name}, figures=EXACT)
        for name, gain in (("openvino", 4), ("compile", 2))
    ]
    race, console = race_of([(results[0], 1)]), Console(record=True, width=120)
    (field,) = standings_of(results).machines.values()
    advice = confirm(field[:1], Limits(), "throughput", lambda finalists: race)
    print_search(console, standings_of(results, [race]), Outcome(advice, {}, []))
    rows = re.findall(r"^(\w+) +([\d.]+) +[\d.]+×", console.export_text(), re.MULTILINE)
    assert {name: round(float(ms), 1) for name, ms in rows} == {"openvino": 1, "compile": 2}
