"""Write a sweep's report: one HTML page, CSV and Markdown."""

import re
from pathlib import Path

from pipeline.analysis.standings import standings_of
from pipeline.cli import exit_codes
from pipeline.cli.display import out, relative
from pipeline.cli.options import add_reading_flags, command_parser, print_json, reader_for, sweeps_of
from pipeline.report.conclusion import conclusion
from pipeline.report.files import row_of, write_report
from pipeline.tracking.commands import export_commands


def main(arguments: list[str]) -> int:
    """Write the report's files, and print its conclusion."""
    parser = command_parser("report", __doc__)
    add_reading_flags(parser)
    parser.add_argument("--output", metavar="FOLDER", type=Path, help="default: reports/SWEEP")
    args = parser.parse_args(arguments)
    reader = reader_for(args)
    sweeps = sweeps_of(args, reader)
    standings = standings_of(reader.sweeps(sweeps), reader.races)
    folder = args.output or Path("reports", re.sub(r"[^\w+-]", "_", "+".join(sweeps))[:100])
    title = "All sweeps" if sweeps == ["all"] else f"Sweep {', '.join(sweeps)}"
    files = write_report(
        standings, title, folder.expanduser().absolute(), export_commands(reader.store, reader.run_ids)
    )
    sentences = conclusion(standings)
    if args.json:
        run_ids = reader.run_ids
        rows = [{"run_id": run_ids[result.id]} | row_of(result) for result in standings.results]
        print_json({"sweeps": sweeps, "conclusion": sentences, "files": list(map(str, files)), "results": rows})
        return exit_codes.DONE
    for machine, said in sentences.items():
        if machine:
            out.print(f"On {machine}", style="bold")
        out.print("\n".join(said) + "\n")
    out.print("\n".join(f"Wrote {relative(file)}" for file in files), soft_wrap=True)
    return exit_codes.DONE
