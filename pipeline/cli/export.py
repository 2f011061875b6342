"""Write the model that a run measured, with a manifest and a few lines that run it without this package."""

from pathlib import Path

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.limits import Limits, non_timing_violations
from pipeline.analysis.standings import standings_of
from pipeline.cli import exit_codes, options
from pipeline.cli.display import out, warn
from pipeline.cli.exporting import print_export, write_export
from pipeline.errors import UserError, did_you_mean
from pipeline.processes.workers import fork_server
from pipeline.report.names import full_name
from pipeline.results.result import Result
from pipeline.tracking.reading import Reader
from pipeline.tracking.registry import register


def main(arguments: list[str]) -> int:
    """Build the run's model again, write it, and register it if asked."""
    parser = options.command_parser("export", __doc__)
    parser.add_argument("run", metavar="RUN", help="a run's id, or a job's name in the sweep")
    parser.add_argument("--output", metavar="FOLDER", type=Path, help="a new or empty one; default: exports/RUN")
    parser.add_argument("--register", metavar="NAME", help="also log it to MLflow's registry under this name")
    options.add_reading_flags(parser)
    args = parser.parse_args(arguments)
    if args.register is not None and (not args.register.strip() or set(args.register) & set("/:")):
        raise UserError("--register needs a name without / or :, such as my-model.")
    with fork_server():
        reader = options.reader_for(args)
        result = reader.run(args.run) or _by_name(reader, args.run, options.sweeps_of(args, reader))
        if result.outcome != "done":
            raise UserError(f"That job was {result.outcome}, so there is no measured model. Choose another run.")
        run_id = reader.run_ids[result.id]
        folder = (args.output or Path("exports", run_id)).expanduser().absolute()
        manifest = write_export(result, run_id, reader.runs[result.id].data.metrics, reader.races, folder)
    if not manifest["fit_to_ship"]:
        warn("This int8 model was calibrated on random inputs, and is not fit to ship. Set data.calibration.")
    elif "damage" in manifest:
        warn(f"This conversion gives wrong answers: {manifest['damage']}. Measure it again before you ship it.")
    elif against := "; ".join(non_timing_violations(_alone(result), Limits())):
        warn(f"`recommend` would not name this model by default: {against}.")
    for limit in manifest["limits"]:
        warn(limit)
    uri = register(reader.store, run_id, folder, args.register, manifest["requirements"]) if args.register else None

    if args.json:
        options.print_json({"folder": str(folder), "registered": uri, "manifest": manifest})
        return exit_codes.DONE
    print_export(result, folder, manifest)
    if uri:
        out.print(f"Registered as {uri}", soft_wrap=True)
    return exit_codes.DONE


def _alone(result: Result) -> Candidate:
    ((candidate,),) = standings_of([result]).machines.values()
    return candidate


def _by_name(reader: Reader, name: str, sweeps: list[str]) -> Result:
    by_name = {words: result for result in reader.sweeps(sweeps) for words in (result.name, full_name(result))}
    if name not in by_name:
        hint = did_you_mean(name, by_name) or " `recommend` and MLflow's UI show the ids."
        raise UserError(f"{name} is neither a run's id nor the name of a job in sweep {', '.join(sweeps)}.{hint}")
    return by_name[name]
