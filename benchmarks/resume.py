"""After SIGKILL at 20 random moments, does resuming give each cell exactly once?"""

import random
import subprocess
import sys
import tempfile
import time
from collections import Counter

from benchmarks.product import command, tiny_model
from benchmarks.table import Targets
from pipeline.driver.tracking.location import locate
from pipeline.driver.tracking.store import open_store

KILLS, CELLS = 20, 60


def main() -> int:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        quick = ("stages=[setup,batching]", f"repeat=range({CELLS})", "resume=true")
        sweep = command("-m", *tiny_model(folder), *quick)
        for kill in range(KILLS):
            with subprocess.Popen(sweep, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as driver:
                # A quarter fall in start-up, where the store is made; the rest among jobs and uploads.
                in_start_up = kill % 4 == 0
                next(line for line in driver.stderr if in_start_up or line.startswith(b"Resuming"))
                time.sleep(rng.uniform(0, 6 if in_start_up else 1))
                assert driver.poll() is None, "the sweep ended before it could be killed"
                driver.kill()
        subprocess.run(sweep, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        runs = open_store(locate(f"{folder}/mlflow.db"), "inference", create=False).search({"kind": "job"})
    counts = Counter(run.data.params.get("repeat") for run in runs if run.info.status == "FINISHED")
    once, targets = sum(count == 1 for count in counts.values()), Targets()
    targets.add("cells with exactly one finished run", f"{once} of {CELLS}", "all", once == CELLS)
    targets.add("other runs", str(len(runs) - once), "0", len(runs) == once)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
