"""`python -m pipeline [-m] [key=value ...]`: one job, or a sweep."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.core.cache_bound import bounded_cache
from pipeline.core.files import relative
from pipeline.core.progress import Step
from pipeline.core.results.result import Result
from pipeline.driver.cli import exit_codes
from pipeline.driver.cli.display import Display, out
from pipeline.driver.cli.main import COMMANDS
from pipeline.driver.cli.options import discreet
from pipeline.driver.config.flags import config_asked_for, help_asked_for, hydra_parser, refuse_unsupported
from pipeline.driver.config.grid import Composer
from pipeline.driver.config.launcher import Launcher
from pipeline.driver.config.settings_file import with_keys_of
from pipeline.driver.processes.workers import fork_server
from pipeline.driver.tracking.commands import command_line, store_words
from pipeline.driver.tracking.location import locate
from pipeline.driver.tracking.store import open_store
from pipeline.driver.tracking.view import runs_link

if TYPE_CHECKING:
    from pipeline.driver.report.decided import Decided
    from pipeline.driver.study.loop import Study


def main(arguments: list[str]) -> int:
    """Run the job or sweep, print its table, and return the exit code that docs/reference.md gives."""
    parser = discreet(hydra_parser())
    args = parser.parse_intermixed_args(arguments)
    refuse_unsupported(args)
    if text := help_asked_for(args, parser, COMMANDS):
        print(text)
        return exit_codes.DONE
    args.overrides = with_keys_of(args)
    config_folder = Path(args.config_dir).expanduser().absolute() if args.config_dir else None
    composer = Composer(args.config_name or "config", config_folder)
    if text := config_asked_for(args, composer):
        print(text, end="")
        return exit_codes.DONE
    display = Display()
    grid = composer.grid(args.overrides, args.multirun, display.say)
    location = locate(grid.tracking.uri) if grid.tracking.enabled else None
    launcher = Launcher(composer, grid)

    with fork_server(any(spec.settings.model.startswith("hf/") for spec in grid.specs)):
        # These bring SciPy and Jinja, which --help and a wrong setting must not wait for.
        from pipeline.driver.report.terminal import print_results
        from pipeline.driver.study.result_writer import DiskTrouble, ResultWriter
        from pipeline.driver.study.sweep import Sweep

        job_count = len(grid.specs)
        display.say(f"Starting {job_count} job{'s' if job_count > 1 else ''} ({grid.sweep})")
        display.step(Step("opening the store"))
        try:
            store = open_store(location, grid.tracking.experiment, create=True) if location else None
        finally:
            display.clear()
        announce = once(display, partial(print_results, out))
        sweep = Sweep(grid, launcher, ResultWriter(store, display.warn), display, grid.sweep, announce=announce)
        trouble = None
        try:
            with bounded_cache(grid.specs[0].settings):
                sweep.run()
        except DiskTrouble as error:
            trouble = str(error)
        except OSError as error:
            trouble = f"{error.filename or launcher.folder} cannot be written: {error.strerror}."
        except KeyboardInterrupt:
            display.say("Interrupted. The same command with resume=true runs what is left.")
            raise
        finally:
            display.clear()
            if sweep.results:
                decided = sweep.decided()
                announce(decided)
                say_where(sweep, can_export=any(on.winner for on in decided.decision.machines))
    if trouble:
        display.say(
            f"Error: {trouble} Free some space or mend the folder; the same command with resume=true runs what is left."
        )
    return exit_codes.FAILED if trouble or sweep.writer.pending_uploads else _exit_code(sweep.results)


def once(display: Display, show: "Callable[[Decided], None]") -> "Callable[[Decided], None]":
    """Return a function that shows the first decision that it is given, and ignores any later one."""
    is_shown = False

    def announce(decided: "Decided") -> None:
        nonlocal is_shown
        if not is_shown:
            is_shown = True
            display.clear()
            out.print()
            show(decided)

    return announce


def _exit_code(results: list[Result]) -> int:
    """Return the exit code for these results. A failed job counts before a regression, and that before noise."""
    outcomes = {result.outcome for result in results}
    gates = {result.gate for result in results}
    if "failed" in outcomes or "done" not in outcomes:
        return exit_codes.FAILED
    if "regression" in gates:
        return exit_codes.NOT_GOOD_ENOUGH
    return exit_codes.TOO_NOISY if "undecided" in gates else exit_codes.DONE


def say_where(sweep: "Study", can_export: bool = False) -> None:
    """Print where the report is, and how to open the runs."""
    folder = relative(sweep.launcher.folder)
    store = sweep.writer.store
    lines = []
    flags = store_words(store) if store else []
    if store and can_export and not sweep.writer.pending_uploads:
        lines.append(f"To export it: {command_line('export', *flags)}")
    if store and len(sweep.results) > 1 and not sweep.decided().decision.search and not sweep.writer.pending_uploads:
        lines.append(f"To see why the others lost, or set limits: {command_line('recommend', *flags)}")
    lines.append(f"Report: {relative(sweep.report)}" if sweep.report else f"Results: {folder}")
    if missing := len(sweep.writer.pending_uploads):
        lines.append(
            f"The store lacks {missing} of the results. Once it works, run: {command_line('sync', folder, *flags)}"
        )
    elif store and store.location.is_server:
        lines.append(f"Open in MLflow: {runs_link(str(store.location), store.experiment_id)}")
    elif store:
        lines.append(f"Open in MLflow: {command_line('ui', *flags)}")
    out.print("\n" + "\n".join(lines), soft_wrap=True)
