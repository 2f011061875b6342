"""Writing an export's folder and telling of it, for `export` and `optimize`."""

import functools
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from pipeline.cli.display import Display, out, relative
from pipeline.decision.record import Judgement
from pipeline.errors import UserError
from pipeline.processes.workers import call_in_worker
from pipeline.report import flat
from pipeline.report.advice import job_json, limits_json
from pipeline.report.answer import answer, doubts, name_of
from pipeline.report.decided import Decided
from pipeline.report.load import manifest_entry
from pipeline.results.formatting import number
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


def write_export(decided: Decided, result_id: str, run_id: str, folder: Path) -> dict[str, Any]:
    """Export one finished job of a decision, and return the manifest. The folder appears whole and checked, or not."""
    result, limits = decided.result(result_id), decided.decision.limits
    job, on = decided.judgement_of(result_id)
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
            "fit_to_ship": job.is_fit and "damage" not in written,
            "decision": {
                **job_json(job),
                "status": result.facts["decision"],  # of several runs of the winner, only one is marked to ship
                "answer": answer(on, limits),
                "doubts": doubts(on) if job.status == "ship" else [],
                "limits": limits_json(limits),
            },
            **written,
            "streams": result.final.streams,
            "server": manifest_entry(result, job, limits),
            "settings": flat.settings(result),
            "figures": flat.metrics(result),
            "races": [flat.race_summary(race) for race in decided.races if race.timings.keys() & set(job.result_ids)],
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


def print_export(job: Judgement, folder: Path, manifest: dict[str, Any]) -> None:
    """Print what the folder holds and needs, and how its check went."""
    check, held = manifest["check"], dict.fromkeys("".join(name.partition("/")[:2]) for name in manifest["files"])
    as_measured = f" ({number(job.latency_ms.estimate)} ms as measured)" if job.latency_ms else ""
    out.print(f"Wrote {name_of(job)} to {relative(folder)}", soft_wrap=True)
    out.print(
        f"It holds {', '.join(held)} and manifest.json, "
        f"and needs {' and '.join(manifest['requirements'])}. "
        f"In a new process its outputs differ from the measured model's by {check['relative_error']:.2g}, and a "
        f"batch takes {number(check['latency_ms'])} ms{as_measured}."
    )
    if server := manifest["server"]:
        threads = f"{server['streams']} thread{'s' * (server['streams'] > 1)}"
        out.print(f"Serve it from {threads}, each taking the requests that wait, up to {server['largest_batch']}.")
    elif manifest["streams"] > 1:
        out.print(f"For the measured throughput, call it from {manifest['streams']} threads at once.")
    if raw := manifest["raw"]:
        takes = "texts" if raw["takes"] == "text" else f"{raw['takes']} files"
        out.print(f"load(raw=True) takes {takes}, and also needs {', '.join(raw['requirements'])}.")
