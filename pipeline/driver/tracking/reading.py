"""Results out of a store. The store does the filtering, so a sweep costs the same whatever else is there."""

import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.core.errors import UserError, one_line
from pipeline.core.results.race import Race, race_file, read_race
from pipeline.core.results.result import Result
from pipeline.core.results.result_file import RESULT_FILE, read_result
from pipeline.driver.analysis.grouping import named_together
from pipeline.driver.decision.record import DECISION_FILE, Decision, read_decision
from pipeline.driver.tracking.store import Store, literal, store_errors

# Users can give these words in place of a sweep's id.
LATEST = "latest"
PREVIOUS = "previous"
ALL = "all"
# This tag marks a run that was ended without its result, because its upload was cut short.
CUT_SHORT = "upload_cut_short"
# This tag marks a summary run that has a decision.json.
DECIDED_TAG = "decided"
# This prefix and a race's id make up a tag on the run of each of the race's entrants.
RACE_TAG = "race."


def reuse_tag(sweep: str) -> str:
    """Return the tag that marks a run which this later, resumed sweep counts as its own."""
    return f"reused_by.{sweep}"


def newest_sweep_with(run: Any) -> str:
    """Return the latest sweep that counts the run as its own."""
    prefix = reuse_tag("")
    reusers = [tag.removeprefix(prefix) for tag in run.data.tags if tag.startswith(prefix)]
    return max(reusers, default=run.data.tags["sweep"])


def runs_of(store: Store, sweep: str) -> list[Any]:
    """Return a sweep's summary run, its jobs' runs, and the runs that it reuses."""
    reused = store.search({reuse_tag(sweep): "true"}) if re.fullmatch(r"[\w-]+", sweep) else []
    return [*store.search({"sweep": sweep}), *reused]


def run_ids_of(store: Store, sweep: str) -> dict[str, str]:
    """Return the ids of the runs of a sweep's jobs, by result id."""
    return {
        run.data.tags["result_id"]: run.info.run_id for run in runs_of(store, sweep) if "result_id" in run.data.tags
    }


@dataclass
class Reader:
    """A reader of stored results. It keeps the run of each result that it has read, and the races of those runs."""

    store: Store
    warn: Callable[[str], None]
    # This wraps the runs that are being read, to show progress.
    track: Callable[[Sequence[Any]], Iterable[Any]] = iter
    # This holds the run of each result that has been read, by result id.
    runs: dict[str, Any] = field(default_factory=dict)
    races: list[Race] = field(default_factory=list)

    @property
    def run_ids(self) -> dict[str, str]:
        return {result_id: run.info.run_id for result_id, run in self.runs.items()}

    def sweep_id(self, name: str) -> str:
        """Return the id that `latest` or `previous` stands for, or any other name as it is."""
        if name not in (LATEST, PREVIOUS):
            return name
        newest = self._newest_sweep("")
        return newest if name == LATEST else self._newest_sweep(f"tags.sweep != {literal(newest)}")

    def sweeps(self, names: Sequence[str]) -> list[Result]:
        """Return the results of these sweeps, in order. A run that cannot be read is left out with a warning."""
        runs = self.store.search({"kind": "job"}) if ALL in names else self._job_runs(names)
        results = {}
        for run in self.track(runs):
            if result := self.result_or_warn(run):
                results[result.id] = result
        if not results:
            raise UserError("None of these runs has a result that can be read. Choose another --sweep.")
        current = _without_superseded(list(results.values()))
        return named_together(sorted(current, key=lambda result: (result.sweep, result.index)))

    def decision(self, sweep: str) -> Decision | None:
        """Return the decision that is stored with the sweep, or None if it has none.

        Raises UserError if it cannot be read, since other limits than its own could name another job.
        """
        for summary in self.store.search({"kind": "summary", "sweep": sweep, DECIDED_TAG: "true"}, limit=1):
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    return read_decision(Path(self._download(summary, DECISION_FILE, scratch)))
                except Exception as error:
                    cause = one_line(error).replace(f"{scratch}/", "")
                    raise UserError(
                        f"The decision of sweep {sweep} is lost: {cause} "
                        "Run sync on the sweep's folder, or give the limits again, such as --max-drop 1."
                    ) from None
        return None

    def run(self, run_id: str) -> Result | None:
        """Return the result of this run, or None if the text does not have the form of a run id.

        Raises UserError if there is no such run, it is not a job's, or its result cannot be read.
        """
        if not re.fullmatch(r"[0-9a-f]{32}", run_id):
            return None
        with store_errors(self.store.location):
            try:
                run = self.store.client.get_run(run_id)
            except Exception as error:
                if getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST":
                    raise UserError(f"{self.store.location} has no run {run_id}. Check the id.") from None
                raise
        if run.data.tags.get("kind") != "job":
            raise UserError(f"Run {run_id} is not a job's. Give the id of a run whose tag kind is job.")
        return self._read_result(run)

    def result_or_warn(self, run: Any) -> Result | None:
        """Return the run's result, or None after a warning that says why it cannot be read."""
        try:
            return self._read_result(run)
        except UserError as error:
            self.warn(f"{error} It is left out.")
            return None

    def _job_runs(self, names: Sequence[str]) -> list[Any]:
        """Return the runs of these sweeps' jobs, except those cut short. Raises UserError for an unknown sweep."""
        runs = []
        for name in names:
            sweep = self.sweep_id(name)
            found = runs_of(self.store, sweep)
            if not found:
                raise UserError(
                    f"There is no sweep or run {sweep} in this experiment. The latest sweep is {self.sweep_id(LATEST)}."
                )
            runs += [run for run in found if run.data.tags.get("kind") == "job" and CUT_SHORT not in run.data.tags]
        return runs

    def _read_result(self, run: Any) -> Result:
        """Download the run's result and return it, and remember the run and its races. Raises UserError on failure."""
        run_id = run.info.run_id
        if run.info.status == "RUNNING":
            raise UserError(f"Run {run_id} is not fully uploaded; `sync` or resume=true completes it.")
        with tempfile.TemporaryDirectory() as scratch:
            try:
                result = read_result(self._download(run, RESULT_FILE, scratch))
            except Exception as error:
                cause = one_line(error).replace(f"{scratch}/", "")
                raise UserError(f"The result of run {run_id} cannot be read ({cause}).") from None
        self.read_races(run)
        self.runs[result.id] = run
        return result

    def read_races(self, run: Any) -> None:
        """Add to `races` those of this run that have not been read yet."""
        ids = {tag.removeprefix(RACE_TAG) for tag in run.data.tags if tag.startswith(RACE_TAG)}
        for race_id in sorted(ids - {race.id for race in self.races}):
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    self.races.append(read_race(Path(self._download(run, race_file(race_id), scratch))))
            except Exception as error:
                self.warn(f"A race of run {run.info.run_id} is left out. {one_line(error)}")

    def _download(self, run: Any, name: str, folder: str) -> str:
        """Download one of the run's artifacts into the folder, and return its path."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        # The client would first fetch the run again, which doubles the time.
        files = get_artifact_repository(run.info.artifact_uri, tracking_uri=self.store.location.uri)
        return files.download_artifacts(name, folder)

    def _newest_sweep(self, also: str) -> str:
        """Return the sweep of the newest run that passes the MLflow filter `also`, which may be empty."""
        runs = self.store.search({}, also=also or "tags.sweep != ''", limit=1)
        if not runs:
            raise UserError(
                f"This experiment has no {'earlier ' if also else ''}sweep. Run one, or check --experiment."
            )
        return runs[0].data.tags["sweep"]


def _without_superseded(results: list[Result]) -> list[Result]:
    """Return the results without the unsuccessful attempts at a job that a later attempt replaced.

    A resumed sweep keeps those in the store, but what counts is how each job ended.
    """
    by_start = sorted(results, key=lambda result: result.started_at)
    last_attempts = {(result.sweep, result.index): result for result in by_start}
    return [
        result
        for result in results
        if (result.outcome == "done" and not result.was_too_busy) or last_attempts[result.sweep, result.index] is result
    ]
