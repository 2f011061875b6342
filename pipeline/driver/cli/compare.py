"""Compare two runs or two sweeps: what differs, and how much faster B is than A."""

from dataclasses import asdict

from pipeline.core.errors import UserError
from pipeline.core.results.formatting import number
from pipeline.core.results.result import Result
from pipeline.driver.analysis.compare import Comparison, Match, compare
from pipeline.driver.cli import exit_codes
from pipeline.driver.cli.display import out
from pipeline.driver.cli.options import add_reading_flags, command_parser, print_json, reader_for
from pipeline.driver.report.table import Column, Table
from pipeline.driver.report.terminal_table import print_table
from pipeline.driver.tracking.reading import Reader


def main(arguments: list[str]) -> int:
    """Print the comparison, and return the exit code, which is 1 if no job is on both sides."""
    parser = command_parser("compare", __doc__)
    for side in ("a", "b"):
        parser.add_argument(side, metavar=side.upper(), help="a run's id, a sweep's id, latest or previous")
    add_reading_flags(parser, sweep=False)
    args = parser.parse_args(arguments)
    reader = reader_for(args)
    comparison = compare(_finished_results(reader, args.a), _finished_results(reader, args.b))
    if args.json:
        print_json(asdict(comparison))
    else:
        _print_comparison(comparison)
    return exit_codes.DONE if comparison.matches else exit_codes.FAILED


def _finished_results(reader: Reader, name: str) -> list[Result]:
    """Return the finished jobs of the run or sweep of this name. Raise UserError if there are none."""
    run = reader.run(name)
    results = [run] if run else reader.sweeps([name])
    done = [result for result in results if result.outcome == "done"]
    if not done:
        raise UserError(f"{name} measured nothing ({results[0].reason}) Choose another.")
    return done


def _print_comparison(comparison: Comparison) -> None:
    """Print what differs between the two sides, the jobs that both have, and those that only one has."""
    if differences := comparison.differences:
        records = [{"differs": name, "A": in_a, "B": in_b} for name, (in_a, in_b) in differences.items()]
        print_table(out, Table.of_records(records))
    else:
        out.print("Settings, hardware and versions are the same.")
    if matches := comparison.matches:
        out.print()
        print_table(out, Table.of(_columns(matches), matches, keep_empty=True))
    else:
        out.print("No job is on both sides. To compare different jobs, give the ids of two runs.")
    for reason in dict.fromkeys(match.no_verdict_because for match in matches if match.no_verdict_because):
        out.print(f"No verdict: {reason}.")
    for side, jobs in (("A", comparison.only_in_a), ("B", comparison.only_in_b)):
        if jobs:
            out.print(f"Only in {side}: {'; '.join(jobs)}")


def _columns(matches: list[Match]) -> list[Column[Match]]:
    """Return the table's columns, with one for top-1 or else for quality if any job was scored."""
    columns: list[Column[Match]] = [
        Column("job", lambda match: match.cell, "name"),
        Column("A\nms", lambda match: number(match.latency_ms[0])),
        Column("B\nms", lambda match: number(match.latency_ms[1])),
        Column("B's speed-up\nper sample", _speedup_words),
        Column("verdict", lambda match: match.verdict or "none", "word"),
    ]
    if any(match.top1 != (None, None) for match in matches):
        columns.append(Column("top-1\nA, B", lambda match: ", ".join(map(number, match.top1))))
    elif any(match.quality != (None, None) for match in matches):
        columns.append(Column("quality\nA, B", lambda match: ", ".join(map(number, match.quality))))
    return columns


def _speedup_words(match: Match) -> str:
    """Return B's speed-up over A, with its interval only if the match has a verdict."""
    if match.speedup is None:
        return "–"
    interval = f" ({match.speedup_low:.2f}–{match.speedup_high:.2f})" if match.verdict else ""
    return f"{match.speedup:.2f}×{interval}"
