"""Write a sweep's report: one HTML page, CSV, Markdown and the decision."""

import re
from pathlib import Path

from pipeline.core.files import relative
from pipeline.driver.cli import exit_codes
from pipeline.driver.cli.deciding import Question
from pipeline.driver.cli.display import out
from pipeline.driver.cli.limit_flags import add_limit_flags, check_limit_flags
from pipeline.driver.cli.options import add_reading_flags, command_parser, print_json, reader_for, sweeps_of
from pipeline.driver.report.conclusion import conclusion
from pipeline.driver.report.files import row_of, write_report


def main(arguments: list[str]) -> int:
    """Write the report's files, and print its conclusion."""
    parser = command_parser("report", __doc__)
    add_reading_flags(parser)
    parser.add_argument("--output", metavar="FOLDER", type=Path, help="default: reports/SWEEP")
    add_limit_flags(parser)
    args = parser.parse_args(arguments)
    check_limit_flags(args)
    reader = reader_for(args)
    sweeps = sweeps_of(args, reader)
    question = Question.of(args, reader, sweeps)
    decided = question.decided()
    folder = args.output or Path("reports", re.sub(r"[^\w+-]", "_", "+".join(sweeps))[:100])
    kind = "Search" if decided.decision.search else "Sweep"
    title = "All sweeps" if sweeps == ["all"] else f"{kind} {', '.join(sweeps)}"
    files = write_report(decided, title, folder.expanduser().absolute(), question.export_command)
    sentences = conclusion(decided)
    if args.json:
        run_ids = reader.run_ids
        rows = [{"run_id": run_ids[result.id]} | row_of(result) for result in decided.results]
        print_json({"sweeps": sweeps, "conclusion": sentences, "files": list(map(str, files)), "results": rows})
        return exit_codes.DONE
    for machine, lines in sentences.items():
        if machine:
            out.print(f"On {machine}", style="bold")
        out.print("\n".join(lines) + "\n")
    out.print("\n".join(f"Wrote {relative(file)}" for file in files), soft_wrap=True)
    return exit_codes.DONE
