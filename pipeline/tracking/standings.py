"""Adding to a sweep's runs what is known only once all have ended: the adjusted figures, and the races."""

import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pipeline.analysis.standings import Standings, standings_of
from pipeline.report import flat
from pipeline.results.race import Race, write_race
from pipeline.tracking.reading import RACE_TAG, Reader
from pipeline.tracking.store import Store, store_errors
from pipeline.tracking.view import VIEW_TAG, view_state

# On a summary run, once its sweep's runs have their adjusted figures.
ADJUSTED_TAG = "adjusted"
# Reading a sweep takes a while, so only this many are brought up to date unasked.
NEWEST_SWEEPS = 20
_LATE_TAGS = ("machine", "raced", "search.stage", "search.dropped")


def log_standings(store: Store, standings: Standings, runs: Mapping[str, Any]) -> None:
    """Log the adjusted figures and the races, where they have changed. `runs` goes by result id."""
    from mlflow.entities import Metric, RunTag

    for race in standings.races:
        log_race(store, race, runs)
    now = int(1000 * time.time())
    for result in (result for result in standings.results if result.id in runs):
        run = runs[result.id]
        figures = {key: value for key, value in flat.metrics(result).items() if key.startswith("adjusted.")}
        facts = {key: value for key, value in result.facts.items() if key in _LATE_TAGS}
        metrics = [Metric(key, value, now, 0) for key, value in figures.items() if run.data.metrics.get(key) != value]
        tags = [RunTag(key, value) for key, value in facts.items() if run.data.tags.get(key) != value]
        if metrics or tags:
            with store_errors(store.location):
                store.client.log_batch(run.info.run_id, metrics=metrics, tags=tags, synchronous=True)


def log_race(store: Store, race: Race, runs: Mapping[str, Any]) -> None:
    """On the run of each entrant, so that whichever sweeps are read with that run have the race too."""
    entered = [runs[entrant.result_id] for entrant in race.entrants if entrant.result_id in runs]
    with store_errors(store.location), tempfile.TemporaryDirectory() as scratch:
        for run in (run for run in entered if RACE_TAG + race.id not in run.data.tags):
            store.client.log_artifact(run.info.run_id, str(write_race(race, Path(scratch))))
            store.client.set_tag(run.info.run_id, RACE_TAG + race.id, "true")


def bring_up_to_date(store: Store, warn: Callable[[str], None]) -> None:
    """Give the newest sweeps their adjusted figures where they lack them, and the runs table its columns."""
    for summary in store.search({"kind": "summary"}, limit=NEWEST_SWEEPS):
        if ADJUSTED_TAG not in summary.data.tags:
            reader = Reader(store, warn)
            results = reader.sweeps([summary.data.tags["sweep"]])
            log_standings(store, standings_of(results, reader.races), reader.runs)
            with store_errors(store.location):
                store.client.set_tag(summary.info.run_id, ADJUSTED_TAG, "true")
    with store_errors(store.location):
        if store.client.get_experiment(store.experiment_id).tags.get(VIEW_TAG) != view_state():
            store.client.set_experiment_tag(store.experiment_id, VIEW_TAG, view_state())
