"""Writing an export's folder and telling of it, for `export` and `optimize`."""

import functools
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.cli.display import Display, out, relative
from pipeline.errors import UserError
from pipeline.processes.workers import call_in_worker
from pipeline.report import flat
from pipeline.report.load import manifest_entry
from pipeline.report.names import full_name
from pipeline.results.formatting import number
from pipeline.results.race import Race
from pipeline.results.result import Result
from pipeline.study.exports import checked_export

MANIFEST_FORMAT = 1


def check_output(folder: Path) -> None:
    """Raise UserError unless the folder is new or empty, and can be written."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{relative(folder)} is there already. Remove it, or give another --output.")
    try:
        tempfile.TemporaryFile(dir=next(parent for parent in folder.parents if parent.exists())).close()
    except OSError as error:
        raise UserError(f"{relative(folder)} cannot be written: {error.strerror}. Give another --output.") from None


def write_export(
    result: Result, run_id: str, adjusted: Mapping[str, float], races: Sequence[Race], folder: Path
) -> dict[str, Any]:
    """Returns the manifest. The folder appears whole and checked, or not at all.

    `adjusted` are the job's figures on its sweep's scale, among any others.
    """
    check_output(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    display = Display()
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export-") as scratch:
        (partial := Path(scratch, "model")).mkdir()
        timeout = result.settings.get("timeout_seconds")
        call = functools.partial(
            call_in_worker, log=Path(os.devnull), on_message=display.message, timeout_seconds=timeout
        )
        try:
            written = checked_export(result, partial, call)
        finally:
            display.clear()
        manifest = {
            "format_version": MANIFEST_FORMAT,
            "run_id": run_id,
            "name": result.name,
            "fit_to_ship": result.facts.get("fit_to_ship") != "false",
            **written,
            "streams": result.final.streams,
            "server": manifest_entry(result),
            "settings": flat.settings(result),
            "figures": flat.metrics(result)
            | {key: adjusted[key] for key in sorted(adjusted) if key.startswith("adjusted.")},
            "races": [
                flat.race_summary(race)
                for race in sorted(races, key=lambda race: race.ended_at)
                if result.id in race.timings
            ],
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


def print_export(result: Result, folder: Path, manifest: dict[str, Any], said_ms: float | None = None) -> None:
    """What the folder holds and needs, and how its check went. `said_ms` is the latency that the user was just told."""
    check, held = manifest["check"], dict.fromkeys("".join(name.partition("/")[:2]) for name in manifest["files"])
    measured_ms = said_ms or manifest["figures"].get("adjusted.latency_ms", result.final.latency_ms.estimate)
    out.print(f"Wrote {full_name(result)} to {relative(folder)}", soft_wrap=True)
    out.print(
        f"It holds {', '.join(held)} and manifest.json, "
        f"and needs {' and '.join(manifest['requirements'])}. "
        f"In a new process its outputs differ from the measured model's by {check['relative_error']:.2g}, and a "
        f"batch takes {number(check['latency_ms'])} ms ({number(measured_ms)} ms as measured)."
    )
    if server := manifest["server"]:
        threads = f"{server['streams']} thread{'s' * (server['streams'] > 1)}"
        out.print(f"Serve it from {threads}, each taking the requests that wait, up to {server['largest_batch']}.")
    elif manifest["streams"] > 1:
        out.print(f"For the measured throughput, call it from {manifest['streams']} threads at once.")
    if raw := manifest["raw"]:
        takes = "texts" if raw["takes"] == "text" else f"{raw['takes']} files"
        out.print(f"load(raw=True) takes {takes}, and also needs {', '.join(raw['requirements'])}.")
