"""`python -m pipeline [-m] [key=value ...]`: one job, or a sweep."""

import shlex
from pathlib import Path

from pipeline.cli import exit_codes
from pipeline.cli.display import Display, out, relative
from pipeline.cli.hydra_flags import hydra_parser, refuse_unsupported, show
from pipeline.redaction import redact
from pipeline.report.terminal import print_results
from pipeline.settings import TrackingSettings
from pipeline.sweep.driver import Sweep
from pipeline.sweep.grid import Composer
from pipeline.sweep.launch import Launcher
from pipeline.sweep.workers import fork_server
from pipeline.tracking.location import locate
from pipeline.tracking.store import open_store
from pipeline.tracking.view import runs_link


def main(arguments: list[str]) -> int:
    parser = hydra_parser()
    args = parser.parse_intermixed_args(arguments)
    refuse_unsupported(args)
    config_folder = Path(args.config_dir).expanduser().absolute() if args.config_dir else None
    composer = Composer(args.config_name or "config", config_folder)
    if show(args, parser, composer):
        return exit_codes.DONE
    grid = composer.grid(args.overrides, args.multirun)
    location = locate(grid.tracking.uri) if grid.tracking.enabled else None
    launcher, display = Launcher(composer, grid), Display()

    with fork_server():
        jobs = len(grid.cells)
        display.say(f"Starting {jobs} job{'s' if jobs > 1 else ''} ({grid.sweep})")
        store = open_store(location, grid.tracking.experiment, create=True) if location else None
        sweep = Sweep(grid, launcher, store, display)
        try:
            sweep.run()
        finally:
            display.clear()
            if sweep.results:
                out.print()
                print_results(out, sweep.results)
                _say_where(sweep)
    outcomes = {result.outcome for result in sweep.results}
    return exit_codes.DONE if "done" in outcomes and "failed" not in outcomes else exit_codes.FAILED


def _say_where(sweep: Sweep) -> None:
    lines = [f"Results: {relative(sweep.launcher.folder)}"]
    if (store := sweep.store) and store.location.is_server:
        lines.append(f"Open in MLflow: {runs_link(str(store.location), store.experiment_id)}")
    elif store:
        command = ["python", "-m", "pipeline", "ui"]
        if not store.location.is_default:
            command += ["--tracking-uri", redact(store.location.uri)]
        if (experiment := sweep.grid.tracking.experiment) != TrackingSettings.experiment:
            command += ["--experiment", experiment]
        lines.append(f"Open in MLflow: {shlex.join(command)}")
    out.print("\n" + "\n".join(lines), soft_wrap=True)
