"""Upload result folders to a store. What the store has already is left alone."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TypeVar

from pipeline.core.errors import UserError
from pipeline.core.progress import Step
from pipeline.core.results.race import RACE_FILES, Race, read_race
from pipeline.core.results.result_file import RESULT_FILE, read_result
from pipeline.driver.cli import exit_codes
from pipeline.driver.cli.display import Display, out
from pipeline.driver.cli.options import add_uri_flag, command_parser, print_json
from pipeline.driver.decision.record import DECISION_FILE, Decision, read_decision
from pipeline.driver.tracking.location import locate
from pipeline.driver.tracking.reading import Reader
from pipeline.driver.tracking.store import Store, one_uploader, open_store
from pipeline.driver.tracking.summary import ADJUSTED_TAG, sum_up_again
from pipeline.driver.tracking.upload import mark_reused, upload

T = TypeVar("T")


def main(arguments: list[str]) -> int:
    """Upload what the store lacks, and return the exit code, which is 1 if a file could not be read."""
    parser = command_parser("sync", __doc__)
    parser.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="a result.json, or any folder above some")
    add_uri_flag(parser)
    parser.add_argument("--experiment", metavar="NAME", help="default: the one that each job was given")
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_args(arguments)
    files = list(dict.fromkeys(file for path in args.paths for file in _results_under(path.expanduser())))
    location = locate(args.tracking_uri)
    display = Display()
    store_of = cache(lambda experiment: open_store(location, experiment, create=True))
    counts: Counter[str] = Counter()
    # For each experiment and sweep, this tells whether it may have something new.
    sweeps: dict[tuple[str, str], bool] = {}
    unreadable: list[str] = []

    def read_all(files: Iterable[Path], read: Callable[[Path], T]) -> list[T]:
        """Return what the files hold. Warn of each that cannot be read, and add it to `unreadable`."""
        found = []
        for file in dict.fromkeys(files):
            try:
                found.append(read(file))
            except UserError as error:
                display.warn(str(error))
                unreadable.append(str(file))
        return found

    races = read_all((file for path in args.paths for file in path.expanduser().rglob(RACE_FILES)), read_race)
    decisions = read_all(_decisions_for(files, args.paths), read_decision)
    decided_ids = [(decision.sweep, decision.result_ids) for decision in decisions]
    raced_ids = {entrant.result_id for race in races for entrant in race.entrants}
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
            reusing_sweeps = {sweep for sweep, ids in decided_ids if sweep and result.id in ids} - {result.sweep}
            for sweep in reusing_sweeps:
                mark_reused(store_of(experiment), result, sweep)
            for sweep in (result.sweep, *reusing_sweeps):
                sweeps[experiment, sweep] = is_new or result.id in raced_ids or sweeps.get((experiment, sweep), False)
        for (experiment, sweep), has_news in sweeps.items():
            own_decisions = [decision for decision in decisions if decision.sweep == sweep]
            _sum_up(store_of(experiment), sweep, has_news, races, own_decisions, display)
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
    """Return the resolved result files at or below the path. Raise UserError if there are none."""
    if not path.exists():
        raise UserError(f"There is no {path}. Give a sweep's folder, such as multirun.")
    files = []
    if path.is_file():
        files.append(path)
    else:
        for folder, _, names in os.walk(path):
            files += [Path(folder, name) for name in names if name.lower() == RESULT_FILE]
    if not files:
        raise UserError(f"{path} holds no {RESULT_FILE}. Give a sweep's folder, such as multirun.")
    return (file.resolve() for file in sorted(files))


def _decisions_for(results: Sequence[Path], paths: Sequence[Path]) -> list[Path]:
    """Return the decisions under the paths, and those of the sweeps whose folders hold these results."""
    beside = {folder / DECISION_FILE for result in results for folder in result.parents[:2]}
    below = {file.resolve() for path in paths for file in path.expanduser().rglob(DECISION_FILE)}
    return sorted(file for file in beside | below if file.is_file())


def _sum_up(
    store: Store, sweep: str, has_news: bool, races: Sequence[Race], decisions: Sequence[Decision], display: Display
) -> None:
    """Write the sweep's summary again if the sweep has something new, or the store lacks its summary or decision."""
    try:
        summary = {"kind": "summary", "sweep": sweep, ADJUSTED_TAG: "true"}
        is_summed_up = store.search(summary, also="attributes.status = 'FINISHED'")
        if has_news or not is_summed_up or (decisions and not _has_its_decision(store, sweep, display)):
            sum_up_again(store, sweep, display.warn, races, decisions)
    except UserError as error:
        display.warn(f"Sweep {sweep} has no summary. {error}")


def _has_its_decision(store: Store, sweep: str, display: Display) -> bool:
    """Return whether the store holds a readable decision for the sweep."""
    try:
        return Reader(store, display.warn).decision(sweep) is not None
    except UserError:
        return False
