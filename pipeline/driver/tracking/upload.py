"""One result becomes one MLflow run, however often it is uploaded."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pipeline.core.cache import digest
from pipeline.core.results.result import Result
from pipeline.core.results.result_file import RESULT_FILE, encode_result
from pipeline.driver.report import flat
from pipeline.driver.report.markdown import job_description
from pipeline.driver.tracking.reading import CUT_SHORT, Reader, reuse_tag
from pipeline.driver.tracking.store import Store, store_errors

ARTIFACTS = ("config.yaml", "job.log", "trace.json", "operators.csv")
# Keys and run names are cut to this length, which MLflow accepts.
MAX_KEY_LENGTH = 250
# The values of tags and params are cut to this length, which MLflow accepts.
MAX_VALUE_LENGTH = 5000
# Of a longer job.log, the store gets the start and the end.
MAX_LOG_BYTES = 1_000_000
T = TypeVar("T")


def upload(store: Store, result: Result, folder: Path | None, mend: bool = False) -> bool:
    """Make the result a run. Returns False if the store has it already; an upload that was cut short is completed.

    With `mend`, a run whose stored result cannot be read gets its files again.
    """
    from mlflow.entities import ViewType

    with store_errors(store.location):
        # Deleted runs count too, so that a sync does not bring back what someone removed.
        query = f"tags.result_id = '{re.sub(r'[^0-9a-zA-Z]', '', result.id)}'"
        runs = store.client.search_runs([store.experiment_id], query, ViewType.ALL, max_results=1)
        if runs and (not _is_cut_short(runs[0]) or runs[0].info.lifecycle_stage == "deleted"):
            is_damaged = (
                mend and runs[0].info.lifecycle_stage != "deleted" and not _has_its_result(store, runs[0], result)
            )
            if is_damaged:
                _log_files(store, runs[0].info.run_id, result, folder)
            return is_damaged
        run = runs[0] if runs else _create_run(store, result)
        if CUT_SHORT in run.data.tags:
            store.client.update_run(run.info.run_id, "RUNNING")
            store.client.set_tag(run.info.run_id, "outcome", result.outcome)
            store.client.delete_tag(run.info.run_id, CUT_SHORT)
        _log_figures(store, run.info.run_id, result)
        _log_files(store, run.info.run_id, result, folder)
        if result.interrupted:
            status = "KILLED"
        elif result.outcome == "failed":
            status = "FAILED"
        else:
            status = "FINISHED"
        store.client.set_terminated(run.info.run_id, status, int(1000 * result.ended_at))
    return True


def _has_its_result(store: Store, run: Any, result: Result) -> bool:
    stored = Reader(store, lambda warning: None).result_or_warn(run)
    return stored is not None and stored.id == result.id


def _is_cut_short(run: Any) -> bool:
    return run.info.status == "RUNNING" or CUT_SHORT in run.data.tags


def settle(store: Store, run: Any) -> None:
    """End a run whose upload was cut short, and whose result is not at hand to complete it."""
    with store_errors(store.location):
        store.client.set_tag(run.info.run_id, "outcome", "failed")
        store.client.set_tag(run.info.run_id, CUT_SHORT, "true")
        store.client.set_terminated(run.info.run_id, "KILLED")


def mark_reused(store: Store, result: Result, sweep: str) -> None:
    """Tag the result's run as part of a later sweep too."""
    for run in store.search({"result_id": result.id}):
        with store_errors(store.location):
            store.client.set_tag(run.info.run_id, reuse_tag(sweep), "true")


def _create_run(store: Store, result: Result) -> Any:
    tags = flat.tags(result) | {
        "mlflow.note.content": job_description(result),
        "mlflow.source.git.commit": result.versions.get("git_commit", ""),
        "mlflow.source.name": "python -m pipeline",
    }
    tags = {key: value[:MAX_VALUE_LENGTH] for key, value in _with_safe_keys(tags).items() if value}
    return store.client.create_run(
        store.experiment_id, int(1000 * result.started_at), tags, result.name[:MAX_KEY_LENGTH]
    )


def _log_figures(store: Store, run_id: str, result: Result) -> None:
    from mlflow.entities import Metric, Param

    now = int(1000 * result.ended_at)
    metrics = [Metric(key, value, now, 0) for key, value in _with_safe_keys(flat.metrics(result)).items()]
    # Sparsity is one series with a step for each layer. result.json names the layers.
    metrics += [
        Metric("layer.sparsity", layer.zeros / layer.weights, now, step) for step, layer in enumerate(result.layers)
    ]
    metrics += [Metric("recovery.loss", loss, now, step) for step, loss in result.curve]
    params = [Param(key, value[:MAX_VALUE_LENGTH]) for key, value in _with_safe_keys(flat.params(result)).items()]
    store.client.log_batch(run_id, metrics=metrics, params=params, synchronous=True)


def _log_files(store: Store, run_id: str, result: Result, folder: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / RESULT_FILE).write_bytes(encode_result(result))
        store.client.log_artifact(run_id, str(Path(scratch) / RESULT_FILE))
        if not folder:
            return
        for name in ARTIFACTS:
            file = folder / name
            if file.is_file() and file.stat().st_size:
                if file.suffix == ".log":
                    file = _shortened_log(file, Path(scratch))
                store.client.log_artifact(run_id, str(file))


def _shortened_log(log: Path, scratch: Path) -> Path:
    """Return the log if it is short enough, or else a copy in `scratch` with its middle left out."""
    cut = log.stat().st_size - MAX_LOG_BYTES
    if cut <= 0:
        return log
    with log.open("rb") as file:
        start = file.read(MAX_LOG_BYTES // 2)
        file.seek(cut, os.SEEK_CUR)
        gap = f"\n[{cut:,} bytes are left out here; the job's folder has them]\n".encode()
        (scratch / log.name).write_bytes(start + gap + file.read())
    return scratch / log.name


def _with_safe_keys(values: Mapping[str, T]) -> dict[str, T]:
    """Return the values under keys that MLflow accepts.

    Where two keys would become one, each that has to change gets a hash of itself, so that neither is lost.
    """
    uses = Counter(map(safe_key, values))
    renamed = {}
    for key, value in values.items():
        safe = safe_key(key)
        if safe != key and uses[safe] > 1:
            if len(key) > 240:  # The hash needs room within MAX_KEY_LENGTH.
                safe = safe[:-8]
            safe = f"{safe}_{digest(key)[:6]}"
        renamed[safe] = value
    return renamed


def safe_key(key: str) -> str:
    """Return the key as MLflow accepts it. MLflow allows few characters, and reads a key with a slash as a path."""
    return re.sub(r"[^\w\-. ]", "_", key).lstrip(".")[:MAX_KEY_LENGTH] or "_"
