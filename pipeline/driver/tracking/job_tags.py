"""Adding to a sweep's runs what is known only once all have ended: the decision's figures and tags, and the races."""

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.core.results.race import Race, write_race
from pipeline.driver.report import flat
from pipeline.driver.report.decided import DECISION_TAGS, Decided, decision_figures
from pipeline.driver.tracking.reading import RACE_TAG
from pipeline.driver.tracking.store import Store, store_errors
from pipeline.driver.tracking.upload import MAX_VALUE_LENGTH, safe_key


def log_decision(store: Store, decided: Decided, runs: Mapping[str, Any]) -> None:
    """Log the races, and each job's status and adjusted figures where they have changed. `runs` goes by result id."""
    from mlflow.entities import Metric, RunTag

    for race in decided.races:
        log_race(store, race, runs)
    now = int(1000 * time.time())
    jobs = {result_id: row.job for row in decided.rows() for result_id in row.job.result_ids}
    for result in decided.results:
        if result.id not in runs:
            continue
        run = runs[result.id]
        names = decision_figures(result, jobs[result.id]) if result.id in jobs else {}
        figures = {safe_key(name): value for name, value in flat.metrics(result).items() if name in names}
        facts = {name: result.facts[name][:MAX_VALUE_LENGTH] for name in DECISION_TAGS if name in result.facts}
        metrics = [Metric(key, value, now, 0) for key, value in figures.items() if run.data.metrics.get(key) != value]
        tags = [RunTag(key, value) for key, value in facts.items() if run.data.tags.get(key) != value]
        with store_errors(store.location):
            if metrics or tags:
                store.client.log_batch(run.info.run_id, metrics=metrics, tags=tags, synchronous=True)
            if "search.dropped" in run.data.tags and facts["decision"] == "ship":
                store.client.delete_tag(run.info.run_id, "search.dropped")
            if "winner" in run.data.tags and facts["decision"] != "ship":
                store.client.delete_tag(run.info.run_id, "winner")


def log_race(store: Store, race: Race, runs: Mapping[str, Any]) -> None:
    """Log the race on each entrant's run that lacks it, so that any sweep which includes the run has the race too."""
    entered = [runs[entrant.result_id] for entrant in race.entrants if entrant.result_id in runs]
    with store_errors(store.location), tempfile.TemporaryDirectory() as scratch:
        for run in entered:
            if RACE_TAG + race.id not in run.data.tags:
                store.client.log_artifact(run.info.run_id, str(write_race(race, Path(scratch))))
                store.client.set_tag(run.info.run_id, RACE_TAG + race.id, "true")
