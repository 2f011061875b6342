"""Upload result folders to a store. What the store has already is left alone."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from pipeline.analysis.standings import standings_of
from pipeline.cli import exit_codes
from pipeline.cli.display import Display, out
from pipeline.cli.options import add_uri_flag, command_parser, print_json
from pipeline.errors import UserError
from pipeline.progress import Step
from pipeline.report.files import write_report
from pipeline.results.race import RACE_FILES, Race, read_race
from pipeline.results.result import RESULT_FILE, read_result
from pipeline.tracking.commands import export_commands
from pipeline.tracking.location import locate
from pipeline.tracking.reading import Reader
from pipeline.tracking.standings import ADJUSTED_TAG
from pipeline.tracking.store import Store, one_uploader, open_store
from pipeline.tracking.summary import attach_summary
from pipeline.tracking.upload import upload


def main(arguments: list[str]) -> int:
    """Upload what the store lacks. Returns 1 if a file could not be read."""
    parser = command_parser("sync", __doc__)
    parser.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="a result.json, or any folder above some")
    add_uri_flag(parser)
    parser.add_argument("--experiment", metavar="NAME", help="default: the one that each job was given")
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_args(arguments)
    files = list(dict.fromkeys(file for path in args.paths for file in _results_under(path.expanduser())))
    location, display = locate(args.tracking_uri), Display()
    store_of = cache(lambda experiment: open_store(location, experiment, create=True))
    counts: Counter[str] = Counter()
    sweeps: dict[tuple[str, str], bool] = {}  # whether each may have something new
    unreadable = []
    races = []
    for file in dict.fromkeys(file for path in args.paths for file in path.expanduser().rglob(RACE_FILES)):
        try:
            races.append(read_race(file))
        except UserError as error:
            display.warn(str(error))
            unreadable.append(str(file))
    entrants = {entrant.result_id for race in races for entrant in race.entrants}
    with one_uploader(location, display.say), ExitStack() as stack:
        stack.callback(display.clear)
        for done, file in enumerate(files):
            display.step(Step("uploading", done, len(files)))
            try:
                result = read_result(file)
            except UserError as error:
                display.warn(str(error))
                unreadable.append(str(file))
                continue
            experiment = args.experiment or result.experiment
            is_new = upload(store_of(experiment), result, file.parent, mend=True)
            counts["uploaded" if is_new else "already_there"] += 1
            sweeps[experiment, result.sweep] = (
                is_new or result.id in entrants or sweeps.get((experiment, result.sweep), False)
            )
        for (experiment, sweep), has_news in sweeps.items():
            _sum_up(store_of(experiment), sweep, has_news, races, display)
    if args.json:
        print_json({"uploaded": counts["uploaded"], "already_there": counts["already_there"], "unreadable": unreadable})
    else:
        damaged = f", {len(unreadable)} could not be read" if unreadable else ""
        out.print(
            f"{location}: {counts['uploaded']} uploaded, {counts['already_there']} there already{damaged}.",
            soft_wrap=True,
        )
    return exit_codes.FAILED if unreadable else exit_codes.DONE


def _results_under(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise UserError(f"There is no {path}. Give a sweep's folder, such as multirun.")
    walked = (Path(folder, name) for folder, _, names in os.walk(path) for name in names if name.lower() == RESULT_FILE)
    if not (files := [path] if path.is_file() else sorted(walked)):
        raise UserError(f"{path} holds no {RESULT_FILE}. Give a sweep's folder, such as multirun.")
    return (file.resolve() for file in files)


def _sum_up(store: Store, sweep: str, has_news: bool, races: Sequence[Race], display: Display) -> None:
    try:
        summary = {"kind": "summary", "sweep": sweep, ADJUSTED_TAG: "true"}
        if has_news or not store.search(summary, also="attributes.status = 'FINISHED'"):
            reader = Reader(store, display.warn)
            standings = standings_of(reader.sweeps([sweep]), [*reader.races, *races])
            with tempfile.TemporaryDirectory() as scratch:
                files = write_report(standings, f"Sweep {sweep}", Path(scratch), export_commands(store, reader.run_ids))
                attach_summary(store, sweep, standings, files)
    except UserError as error:
        display.warn(f"Sweep {sweep} has no summary. {error}")
