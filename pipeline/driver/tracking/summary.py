"""A sweep's own run, which holds its report."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.core.errors import UserError
from pipeline.core.results.race import Race
from pipeline.driver.decision.decide import is_current, up_to_date
from pipeline.driver.decision.record import Decision
from pipeline.driver.report.answer import answer, doubts
from pipeline.driver.report.conclusion import about_the_sweep
from pipeline.driver.report.decided import Decided
from pipeline.driver.report.files import write_report
from pipeline.driver.report.table import escape_markdown
from pipeline.driver.tracking.commands import export_commands
from pipeline.driver.tracking.job_tags import log_decision
from pipeline.driver.tracking.machine_labels import label_machines
from pipeline.driver.tracking.reading import DECIDED_TAG, Reader, runs_of
from pipeline.driver.tracking.store import Store, save_view, store_errors
from pipeline.driver.tracking.upload import MAX_VALUE_LENGTH

# This tag marks a summary run once its sweep's runs have their adjusted figures.
ADJUSTED_TAG = "adjusted"


def sum_up_again(
    store: Store,
    sweep: str,
    warn: Callable[[str], None],
    races: Sequence[Race] = (),
    on_disk: Sequence[Decision] = (),
    folder: Path | None = None,
) -> None:
    """Bring a stored sweep's decision, report and tags up to date with its runs and these further races.

    The limits stay those of the store's decision, unless one of those `on_disk` is newer or the store has none.
    With a `folder`, the report and the decision are written there too.
    """
    reader = Reader(store, warn)
    results = reader.sweeps([sweep])
    races = [*reader.races, *races]
    known = list(on_disk)
    try:
        if in_store := reader.decision(sweep):
            known.insert(0, in_store)
    except UserError:
        if not on_disk:  # A decision on disk makes up for the store's damaged file.
            raise
    stored = max(known, key=lambda one: (is_current(one, results, races), len(one.result_ids)), default=None)
    decided = Decided.of(replace(up_to_date(stored, results, races), sweep=sweep), results, races)
    with tempfile.TemporaryDirectory() as scratch:
        title = f"{'Search' if decided.decision.search else 'Sweep'} {sweep}"
        files = write_report(decided, title, folder or Path(scratch), export_commands(store, reader.run_ids))
        attach_summary(store, sweep, decided, files)


def attach_summary(store: Store, sweep: str, decided: Decided, files: Sequence[Path], resumed: bool = False) -> None:
    """Give the sweep its one summary run with these files, and its jobs' runs the decision's figures and tags."""
    from mlflow.entities import Metric, RunTag

    results = decided.results
    runs = {run.data.tags.get("result_id"): run for run in runs_of(store, sweep)}
    log_decision(store, decided, runs)
    label_machines(store, list(runs.values()))
    tags = {"kind": "summary", "sweep": sweep}
    existing = store.search(tags, limit=1)
    with store_errors(store.location):
        # The newest run decides which sweep is the latest, so one that is only synced keeps its own time.
        started_ms = int(1000 * (time.time() if resumed else max(result.ended_at for result in results)))
        if existing:
            run = existing[0]
        else:
            run = store.client.create_run(store.experiment_id, started_ms, tags, _name(decided, sweep))
        counts = Counter(result.outcome for result in results)
        now = int(1000 * time.time())
        metrics = [Metric(f"jobs.{outcome}", counts[outcome], now, 0) for outcome in ("done", "skipped", "failed")]
        for file in files:
            store.client.log_artifact(run.info.run_id, str(file))
        description = RunTag("mlflow.note.content", _description(store, run.info.run_id, decided, runs))
        marks = [RunTag(ADJUSTED_TAG, "true"), RunTag(DECIDED_TAG, "true")]
        store.client.log_batch(run.info.run_id, metrics, tags=[*marks, description], synchronous=True)
        store.client.set_terminated(run.info.run_id, "FINISHED", run.info.start_time)
    save_view(store)


def _name(decided: Decided, sweep: str) -> str:
    """Return the summary run's name, which says what it holds and what that is about."""
    if decided.decision.search:
        kind = "search"
    elif len(decided.results) > 1:
        kind = "sweep"
    else:
        kind = "job"
    models = dict.fromkeys(Path(str(result.settings.get("model"))).name for result in decided.results)
    return f"Report of a {kind}: {', '.join(models)[:150]} ({sweep})"


def _description(store: Store, run_id: str, decided: Decided, runs: Mapping[str, Any]) -> str:
    """Return links to the report and to each winner, and then each machine's answer and doubts, as Markdown."""
    runs_page = f"#/experiments/{store.experiment_id}/runs"
    links = [f"[Open the report]({runs_page}/{run_id}/artifacts/report.html)"]
    for on in decided.decision.machines:
        if on.winner and on.winner.result_id in runs:
            where = f" on {escape_markdown(on.machine)}" if len(decided.decision.machines) > 1 else ""
            links.append(f"[Open the winner{where}]({runs_page}/{runs[on.winner.result_id].info.run_id})")
    paragraphs = [" · ".join(links)]
    for on_machine in decided.decision.machines:
        machine = escape_markdown(on_machine.machine)
        paragraphs.append(f"**On {machine}.** {escape_markdown(answer(on_machine, decided.decision.limits))}")
        paragraphs += map(escape_markdown, doubts(on_machine))
    paragraphs += map(escape_markdown, about_the_sweep(decided.results))
    return "\n\n".join(paragraphs)[:MAX_VALUE_LENGTH]
