"""Runs every check, whatever fails, and keeps the report up to date as it goes."""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks import gpu_check
from benchmarks.gpu_check.checks import Checks
from pipeline import Unsupported
from pipeline.core.errors import one_line
from pipeline.core.redaction import redact
from pipeline.driver.processes.workers import fork_server

LOG_LINES = 40


def main() -> int:
    parser = argparse.ArgumentParser(description=gpu_check.__doc__)
    parser.add_argument("--device", default="cuda", help="default: %(default)s; cpu tries the check itself")
    parser.add_argument("--core", action="store_true", help="leave out the slowest engines, the tests and the sweep")
    parser.add_argument("--only", default="", metavar="WORD", help="of the checks after the first three")
    parser.add_argument("--output", type=Path, default=Path("gpu-check.md"), help="default: %(default)s")
    args, outcomes, logs = parser.parse_args(), Counter(), []
    lines = [
        f"# Check of device={args.device}",
        "",
        "| check | outcome | seconds | seen |",
        "| --- | --- | --- | --- |",
    ]
    with tempfile.TemporaryDirectory() as folder, fork_server():
        checks = Checks(args.device, Path(folder))
        for number, (name, check) in enumerate([*checks.core(), *([] if args.core else checks.more())]):
            if number > 2 and args.only not in name:
                continue
            checks.log.write_text("")
            start = time.monotonic()
            try:
                outcome, seen = "passed", check()
            except Unsupported as reason:
                outcome, seen = "skipped", str(reason)
            except Exception as error:
                outcome, seen = "FAILED", one_line(error)
                log = checks.log.read_text(errors="replace").splitlines()[-LOG_LINES:]
                logs += ["", f"## {name}", "", *(f"    {line}" for line in log)]
            outcomes[outcome] += 1
            print(f"{outcome:8}{name}: {seen}", flush=True)
            lines.append(
                f"| {name} | {outcome} | {time.monotonic() - start:.0f} | {' '.join(seen.replace('|', '/').split())} |"
            )
            args.output.write_text(redact("\n".join([*lines, *logs, ""])), encoding="utf-8")
            if number == 0 and outcome == "FAILED":  # there is no device, so all others would say the same
                break
    print(f"{', '.join(f'{count} {outcome}' for outcome, count in outcomes.items())}. The report is {args.output}")
    return 1 if outcomes["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
