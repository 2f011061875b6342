"""Search for the fastest configuration within your limits, in the time that you give, and export it."""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.core.cache_bound import bounded_cache, remove_large_unused
from pipeline.core.errors import UserError
from pipeline.core.results.profile import Profile
from pipeline.core.settings.scenarios import Server
from pipeline.driver.cli import exit_codes, options
from pipeline.driver.cli.display import Display, out, warn
from pipeline.driver.cli.exporting import export_job, print_export
from pipeline.driver.cli.limit_flags import add_limit_flags, check_limit_flags, check_objective, limits_of
from pipeline.driver.cli.sweep import once, say_where
from pipeline.driver.config.grid import Composer
from pipeline.driver.config.launcher import Launcher
from pipeline.driver.config.search_space import TrialComposer
from pipeline.driver.config.settings_file import add_config_flag, with_keys_of
from pipeline.driver.decision.limits import HEADLINE, Limits
from pipeline.driver.processes.child import Crash
from pipeline.driver.processes.workers import fork_server
from pipeline.driver.report.advice import decision_json
from pipeline.driver.report.decided import Decided
from pipeline.driver.report.search import print_search
from pipeline.driver.search.load_step import run_seconds
from pipeline.driver.study.optimisation import Optimisation
from pipeline.driver.study.result_writer import DiskTrouble, ResultWriter
from pipeline.driver.tracking.commands import export_commands
from pipeline.driver.tracking.location import locate
from pipeline.driver.tracking.reading import run_ids_of
from pipeline.driver.tracking.store import open_store
from pipeline.export.folder import DEFAULT_PARENT, check_output

# If one run under load takes more than this share of --minutes, too little time is left to search.
MAX_LOAD_RUN_SHARE = 0.7


def main(arguments: list[str]) -> int:
    """Search, export the winner, and return the exit code.

    It is 3 if nothing meets the limits, and 1 if nothing could be measured or some results could not be uploaded.
    """
    started = time.monotonic()
    args = _parse(arguments)
    display = Display()
    composer = Composer("config", args.config_dir.expanduser().absolute() if args.config_dir else None)
    trial_composer = TrialComposer(composer, with_keys_of(args))
    grid = trial_composer.base
    if args.output:
        check_output(args.output.expanduser().absolute())
    location = locate(grid.tracking.uri) if grid.tracking.enabled else None
    launcher = Launcher(composer, grid)

    settings = grid.specs[0].settings
    with fork_server(settings.model.startswith("hf/"), with_onnx=True), bounded_cache(settings):
        began = time.time()
        unit = "minute" if args.minutes == 1 else "minutes"
        display.say(f"Searching for up to {args.minutes:g} {unit} ({grid.sweep})")
        store = open_store(location, grid.tracking.experiment, create=True) if location else None
        writer = ResultWriter(store, display.warn)
        seconds = 60 * args.minutes
        search = Optimisation(
            grid, launcher, writer, display, grid.sweep, composer=trial_composer, seconds=seconds, started=started
        )
        if not args.json:
            search.announce = once(display, partial(print_search, out))
        try:
            search.aim_at(_checked_limits(args, search.prepare(), "batch_size" in trial_composer.space.given))
            search.run()
        except DiskTrouble as error:
            raise Crash(
                f"{error} Free some space or mend the folder; the same command with resume=true goes on."
            ) from None
        except KeyboardInterrupt:
            display.say("Interrupted. The same command with resume=true goes on.")
            _print_and_export(search, args, export=False)
            raise
        finally:
            display.clear()
        export_began = time.time()
        _print_and_export(search, args, export=True)
        # The export has just used all that the winner needs.
        if any(on.winner for on in search.decided().decision.machines[:1]):
            remove_large_unused(settings.project.cache.root, made_after=began, unused_since=export_began)
    decided = search.decided()
    if writer.pending_uploads or not decided.done:
        return exit_codes.FAILED
    return exit_codes.DONE if decided.decision.machines[0].winner else exit_codes.NOT_GOOD_ENOUGH


def _parse(arguments: list[str]) -> argparse.Namespace:
    """Return the parsed arguments. Raise UserError for flags that leave no search to run."""
    parser = options.command_parser("optimize", __doc__)
    parser.add_argument(
        "overrides", metavar="key=value", nargs="*", help="one value is fixed; a list is the set to choose from"
    )
    add_limit_flags(parser)
    parser.add_argument("--minutes", type=options.not_negative, default=10, help="for everything; default: %(default)s")
    parser.add_argument("--output", metavar="FOLDER", type=Path, help="a new or empty one; default: exports/RUN")
    add_config_flag(parser)
    parser.add_argument("--config-dir", metavar="FOLDER", type=Path, help="with stages of your own")
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_intermixed_args(arguments)
    check_limit_flags(args)
    if not args.minutes:
        raise UserError("--minutes must be above 0. Try --minutes 10.")
    if args.rate and args.max_latency_ms is None:
        raise UserError("--rate needs a limit for 99% of the requests. Add one, such as --max-latency-ms 100.")
    if args.rate:
        seconds = run_seconds(Limits(rate=args.rate))
        if seconds > MAX_LOAD_RUN_SHARE * 60 * args.minutes:
            raise UserError(
                f"A valid run at --rate {args.rate} takes about {seconds:,.0f} s, which leaves no time to search. "
                "Raise --minutes, or use --rate max."
            )
        Server().check_dependencies()
    return args


def _checked_limits(args: argparse.Namespace, profile: Profile, chooses_a_batch: bool) -> Limits:
    """Return the limits that the flags give. Raise UserError if one is for a metric that the task does not have."""
    metrics = profile.metrics
    limits = limits_of(args, metrics)
    if limits.bounds_tokens and not profile.generates:
        raise UserError("--max-first-token-ms and --min-tokens-per-second are for a model that generates. Drop them.")
    if profile.generates and limits.rate:
        raise UserError(
            "--rate is not for a model that generates, since continuous batching is a server's job. Drop it."
        )
    if profile.generates and not (limits.objective or chooses_a_batch):
        limits = replace(limits, objective="latency")
    names = [metric.name for metric in metrics]
    for name in limits.max_drop.keys() - {HEADLINE, *names}:
        fix = f"Choose from {', '.join(names)}." if names else "Set data.eval."
        raise UserError(f"--max-drop limits {name}, which this model and its data do not have. {fix}")
    if not metrics and not limits.allows_any_loss:
        warn("Without data.eval or data.calibration no loss can be measured, so only exact conversions can win.")
    check_objective(limits)
    return limits


def _print_and_export(search: Optimisation, args: argparse.Namespace, export: bool) -> None:
    """Print the search's answer, and export the winner if `export`. The answer is printed even if the export fails."""
    if not search.results:
        return
    decided = search.decided()
    store = search.writer.store
    winner = next((on.winner for on in decided.decision.machines), None)
    stored_run_ids = run_ids_of(store, search.id) if store and not search.writer.pending_uploads else {}
    run_ids = {result.id: result.id for result in search.results} | stored_run_ids
    exported: dict[str, Any] | None = None
    search.announce(decided)
    try:
        if winner and export:
            run_id = run_ids[winner.result_id]
            folder = (args.output or Path(DEFAULT_PARENT, run_id)).expanduser().absolute()
            # The folder exists if a resumed search has come to the same answer.
            if not args.output and folder.exists():
                folder = folder.with_name(f"{folder.name}-{search.id}")
            manifest = export_job(decided, winner.result_id, run_id, folder)
            exported = {"folder": str(folder), "manifest": manifest.plain()}
            for limit in manifest.contents.limits:
                warn(limit)
            if not args.json:
                out.print()
                print_export(winner, folder, manifest)
            search.note_export(folder)
        elif winner and store and not args.json:
            command = export_commands(store, stored_run_ids)(decided.result(winner.result_id))
            out.print(f"To ship it as it is: {command}", soft_wrap=True)
    except UserError as error:
        raise Crash(f"The best configuration cannot be exported. {error}") from None
    finally:
        if args.json:
            options.print_json(_search_json(search, decided, run_ids) | {"export": exported})
        else:
            say_where(search)


def _search_json(search: Optimisation, decided: Decided, run_ids: dict[str, str]) -> dict[str, Any]:
    """Return the decision as plain values, with the search's trials and the seconds that it took."""
    trials = [
        {
            "name": result.name,
            "run_id": run_ids[result.id],
            "stage": result.facts.get("search.stage"),
            "status": result.facts["decision"],
            "dropped": result.facts.get("search.dropped"),
        }
        for result in decided.results
    ]
    seconds = time.monotonic() - search.started
    return decision_json(decided, [search.id], run_ids) | {"trials": trials, "seconds": seconds}
