"""What a job costs beyond its measuring, and whether the driver's memory stays flat, over 200 jobs."""

import sys
import tempfile
from statistics import median

from benchmarks.product import timed, tiny_model
from benchmarks.table import Targets

JOBS = 200


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        cost = timed(folder, "-m", *tiny_model(folder), f"repeat=range({JOBS})")
    targets, tenth = Targets(), len(cost.driver_mb) // 10
    each = cost.seconds / JOBS
    targets.add("a job, its measuring and audit included", f"{each:.2f} s", "under 2 s", each < 2)
    early, late = median(cost.driver_mb[tenth : 2 * tenth]), median(cost.driver_mb[-tenth:])
    measured = f"{late / early:.3f} ({early:.0f} MB, then {late:.0f} MB)"
    targets.add("the driver's memory, last tenth over second", measured, "at most 1.05", late <= 1.05 * early)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
