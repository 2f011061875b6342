"""Does reading one sweep cost the same in a large store as in a small one, and is a large sweep read whole?"""

import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.product import command, sweep, tiny_model
from benchmarks.table import Targets
from pipeline import Result
from pipeline.driver.tracking.location import locate
from pipeline.driver.tracking.store import open_store
from pipeline.driver.tracking.upload import upload

SMALL, LARGE, LONG_SWEEP, SWEEP = 100, 10_000, 1200, 20


def fill(file: Path, result: Result, runs: int, a_sweep: int) -> None:
    store = open_store(locate(str(file)), "inference", create=True)
    for n in range(runs):
        own = {"id": uuid.uuid4().hex, "sweep": f"s{n // a_sweep}", "index": n, "started_at": result.started_at + n}
        upload(store, replace(result, **own), None)


def multiply(file: Path, times: int) -> None:
    """Older copies of every run, with their tags, params and metrics, made in SQL since uploading takes minutes."""
    with closing(sqlite3.connect(file)) as database, database:
        for table in ("runs", "tags", "params", "metrics", "latest_metrics"):
            database.execute(f"create temp table original as select * from {table}")
            for copy in range(1, times):
                changed = {
                    "run_uuid": f"printf('%04d', {copy}) || substr(run_uuid, 5)",
                    "start_time": "start_time - 9999999",
                }
                if table == "tags":
                    changed["value"] = f"case when key in ('sweep', 'result_id') then value || '-{copy}' else value end"
                columns = [changed.get(row[1], row[1]) for row in database.execute(f"pragma table_info({table})")]
                database.execute(f"insert into {table} select {', '.join(columns)} from original")
            database.execute("drop table original")


def report(file: Path) -> tuple[float, int]:
    start = time.perf_counter()
    printed = subprocess.check_output(command("report", "--tracking-uri", file, "--json"), cwd=file.parent)
    return time.perf_counter() - start, len(json.loads(printed)["results"])


def main() -> int:
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        (result,) = sweep(folder, *tiny_model(folder))
        small, large, long = (Path(folder, f"{name}.db") for name in ("small", "large", "long"))
        fill(small, result, SMALL, SWEEP)
        multiply(shutil.copy(small, large), LARGE // SMALL)
        trials = [(report(small), report(large)) for _ in range(5)]
        assert {count for pair in trials for _, count in pair} == {SWEEP}
        few, many = (median(seconds for seconds, _ in side) for side in zip(*trials, strict=True))
        measured = f"{many / few:.2f} ({few:.2f} s, then {many:.2f} s)"
        targets.add("`report` on one sweep, 10,000 runs over 100", measured, "at most 1.5", many <= 1.5 * few)
        fill(long, result, LONG_SWEEP, LONG_SWEEP)
        seconds, count = report(long)
        targets.add("runs read of a 1,200-run sweep", f"{count:,} in {seconds:.0f} s", "all", count == LONG_SWEEP)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
