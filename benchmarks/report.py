"""How long the report of 200 made-up jobs takes to load and draw."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.table import Targets
from pipeline.driver.report.files import write_report
from pipeline.driver.tracking.commands import export_commands
from tests.support.browser import chromium_page
from tests.support.results import decided
from tests.support.sweeps import many_cells


def load_seconds(page_file: Path) -> float:
    with chromium_page() as page:
        start = time.monotonic()
        page.goto(page_file.as_uri())
        page.wait_for_selector("body[data-drawn]")
        return time.monotonic() - start


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        page_file = write_report(decided(many_cells()), "Sweep", Path(folder), export_commands(None, {}))[0]
        seconds = median(load_seconds(page_file) for _ in range(5))
    targets = Targets()
    targets.add("a report of 200 jobs, in a new browser", f"{seconds:.1f} s", "under 3", seconds < 3)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
