"""Write the model that a run measured, with a manifest and a few lines that run it without this package."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.limits import Limits, non_timing_violations
from pipeline.analysis.standings import standings_of
from pipeline.cli import exit_codes, options
from pipeline.cli.display import Display, out, relative, warn
from pipeline.errors import UserError, did_you_mean
from pipeline.processes.workers import call_in_worker, fork_server
from pipeline.report import flat
from pipeline.report.text import full_name
from pipeline.results.formatting import number
from pipeline.results.result import Result
from pipeline.tracking.reading import Reader
from pipeline.tracking.registry import register

MANIFEST_FORMAT = 1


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
        manifest = _write(result, run_id, _standing(reader, result), folder)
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
    check, held = manifest["check"], dict.fromkeys("".join(name.partition("/")[:2]) for name in manifest["files"])
    measured_ms = manifest["figures"].get("adjusted.latency_ms", result.final.latency_ms.estimate)
    out.print(f"Wrote {full_name(result)} to {relative(folder)}", soft_wrap=True)
    out.print(
        f"It holds {', '.join(held)} and manifest.json, "
        f"and needs {' and '.join(manifest['requirements'])}. "
        f"In a new process its outputs differ from the measured model's by {check['relative_error']:.2g}, and a "
        f"batch takes {number(check['latency_ms'])} ms ({number(measured_ms)} ms in the sweep)."
    )
    if raw := manifest["raw"]:
        takes = "texts" if raw["takes"] == "text" else f"{raw['takes']} files"
        out.print(f"load(raw=True) takes {takes}, and also needs {', '.join(raw['requirements'])}.")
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


def _standing(reader: Reader, result: Result) -> dict[str, Any]:
    """What the manifest says of the job's figures, with those that its sweep added to the run."""
    logged = reader.runs[result.id].data.metrics
    races = [race for race in sorted(reader.races, key=lambda race: race.ended_at) if result.id in race.timings]
    return {
        "figures": flat.metrics(result) | {key: logged[key] for key in sorted(logged) if key.startswith("adjusted.")},
        "races": [flat.race_summary(race) for race in races],
    }


def _write(result: Result, run_id: str, standing: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The folder appears whole and checked, or not at all."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{relative(folder)} is there already. Remove it, or give another --output.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    display = Display()
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export-") as scratch:
        (partial := Path(scratch, "model")).mkdir()
        try:
            written = call_in_worker(
                "pipeline.worker.export:export", result, partial, log=Path(os.devnull), on_message=display.message
            )
        finally:
            display.clear()
        manifest = {
            "format_version": MANIFEST_FORMAT,
            "run_id": run_id,
            "name": result.name,
            "fit_to_ship": result.facts.get("fit_to_ship") != "false",
            **written,
            "settings": flat.settings(result),
            **standing,
            "facts": result.facts,
            "hardware": result.hardware,
            "versions": result.versions,
        }
        (partial / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
        if folder.exists():
            for file in partial.iterdir():  # it may be someone's working directory, so it stays
                file.rename(folder / file.name)
        else:
            partial.rename(folder)
    return manifest
