"""A sweep's own run, which holds its report."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pipeline.analysis.standings import Standings
from pipeline.report.conclusion import conclusion
from pipeline.report.markdown import escape
from pipeline.search.outcome import Outcome
from pipeline.tracking.reading import runs_of
from pipeline.tracking.standings import ADJUSTED_TAG, log_standings
from pipeline.tracking.store import Store, store_errors
from pipeline.tracking.upload import MAX_VALUE_LENGTH


def attach_summary(
    store: Store,
    sweep: str,
    standings: Standings,
    files: Sequence[Path],
    resumed: bool = False,
    search: Outcome | None = None,
) -> None:
    """Give the sweep its one summary run with these files, and its jobs' runs their adjusted figures."""
    from mlflow.entities import Metric, RunTag

    results = standings.results
    log_standings(store, standings, {run.data.tags.get("result_id"): run for run in runs_of(store, sweep)})
    tags = {"kind": "summary", "sweep": sweep}
    existing = store.search(tags, limit=1)
    with store_errors(store.location):
        # The newest run decides which sweep is the latest, so one that is only synced keeps its own time.
        started_ms = int(1000 * (time.time() if resumed else max(result.ended_at for result in results)))
        run = (
            existing[0]
            if existing
            else store.client.create_run(store.experiment_id, started_ms, tags, f"summary {sweep}")
        )
        counts, now = Counter(result.outcome for result in results), int(1000 * time.time())
        metrics = [Metric(f"jobs.{outcome}", counts[outcome], now, 0) for outcome in ("done", "skipped", "failed")]
        description = RunTag("mlflow.note.content", _description(store, run.info.run_id, standings, search))
        store.client.log_batch(
            run.info.run_id, metrics, tags=[RunTag(ADJUSTED_TAG, "true"), description], synchronous=True
        )
        for file in files:
            store.client.log_artifact(run.info.run_id, str(file))
        store.client.set_terminated(run.info.run_id, "FINISHED", run.info.start_time)


def _description(store: Store, run_id: str, standings: Standings, search: Outcome | None) -> str:
    """As Markdown: each machine's answer, and the way to the report."""
    report = f"#/experiments/{store.experiment_id}/runs/{run_id}/artifacts/report.html"
    pointer = f"\n\nThe figures and doubts are in [report.html]({report}), under Artifacts."
    answers = (
        f"**On {escape(name)}.** " * bool(name) + escape(" ".join(said[: 2 if search else 1]))
        for name, said in conclusion(standings, search).items()
    )
    return "\n\n".join(answers)[: MAX_VALUE_LENGTH - len(pointer)] + pointer
