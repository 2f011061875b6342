"""Exporting one job of a decision and telling of it, for `export` and `optimize`."""

import os
from functools import partial
from pathlib import Path

from pipeline.core.cache_bound import using_cache
from pipeline.core.files import relative
from pipeline.core.results.stored_settings import settings_of
from pipeline.driver.cli.display import Display, out
from pipeline.driver.decision.record import Judgement
from pipeline.driver.processes.workers import call_in_worker
from pipeline.driver.report import flat
from pipeline.driver.report.advice import job_json, limits_json
from pipeline.driver.report.answer import answer, doubts, name_of
from pipeline.driver.report.decided import Decided
from pipeline.driver.report.load import manifest_entry
from pipeline.export.folder import write_export
from pipeline.export.manifest import MANIFEST_FILE, Manifest, Promises
from pipeline.export.readme import speed_words


def export_job(decided: Decided, result_id: str, run_id: str, folder: Path, target: str | None = None) -> Manifest:
    """Export one finished job of a decision into the folder, and return its manifest."""
    result = decided.result(result_id)
    display = Display()
    timeout = result.settings["timeout_seconds"]
    call = partial(call_in_worker, log=Path(os.devnull), on_message=display.message, timeout_seconds=timeout)
    try:
        with using_cache(settings_of(result).project.cache.root):
            return write_export(result, _promises(decided, result_id, run_id), folder, call, target)
    finally:
        display.clear()


def print_export(job: Judgement, folder: Path, manifest: Manifest) -> None:
    """Print what the folder holds and needs, and how its check went."""
    contents = manifest.contents
    promises = manifest.promises
    # The files of a folder are listed once, as the folder's name with its slash.
    top_level = dict.fromkeys("".join(name.partition("/")[:2]) for name in contents.files)
    out.print(f"Wrote {name_of(job)} to {relative(folder)}", soft_wrap=True)
    error = manifest.check["relative_error"]
    outputs = f"outputs with a relative error of {error:.2g}" if error else "the same outputs as the measured model"
    out.print(
        f"It holds {', '.join(top_level)} and {MANIFEST_FILE}, and needs {', '.join(manifest.requirements)}. "
        f"Loaded in a new process, it gives {outputs}."
    )
    out.print(" ".join(speed_words(manifest)))
    if promises.server:
        threads = "1 thread" if promises.streams == 1 else f"{promises.streams} threads"
        out.print(f"Serve it from {threads}, each taking the requests that wait, up to {job.batch_size}.")
    elif promises.streams > 1:
        out.print(f"For the measured throughput, call it from {promises.streams} threads at once.")
    if contents.raw:
        takes = "texts" if contents.raw.takes == "text" else f"{contents.raw.takes} files"
        out.print(f"load(raw=True) takes {takes}; README.md shows how to call it.")
        if contents.raw.own_code:
            out.print(f"Of your own code, it holds only {'; '.join(contents.raw.own_code)}.")


def _promises(decided: Decided, result_id: str, run_id: str) -> Promises:
    """Return what the export's manifest says of the job: its decision, settings, figures, races and machine."""
    result = decided.result(result_id)
    limits = decided.decision.limits
    job, on = decided.judgement_of(result_id)
    decision = job_json(job) | {
        # Of several runs of the winner, only one is marked to ship.
        "status": result.facts["decision"],
        "answer": answer(on, limits),
        "doubts": doubts(on) if job.status == "ship" else [],
        "limits": limits_json(limits),
    }
    return Promises(
        run_id=run_id,
        name=result.name,
        fit_to_ship=job.is_fit,
        decision=decision,
        streams=result.final.streams,
        server=manifest_entry(result, job, limits),
        settings=flat.settings(result),
        figures=flat.metrics(result),
        races=[flat.race_summary(race) for race in decided.races if race.timings.keys() & set(job.result_ids)],
        facts=result.facts,
        hardware=result.hardware,
        versions=result.versions,
    )
