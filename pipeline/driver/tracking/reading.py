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

LATEST, PREVIOUS, ALL = "latest", "previous", "all"
CUT_SHORT = "upload_cut_short"  # on a run that was settled without its result
DECIDED_TAG = "decided"  # on a summary run that has a decision.json
RACE_TAG = "race."  # and the race's id, on the run of each entrant


def reuse_tag(sweep: str) -> str:
    """The tag on a run that this later, resumed sweep counts as its own."""
    return f"reused_by.{sweep}"


def newest_sweep_with(run: Any) -> str:
    """Return the latest sweep that counts the run as its own."""
    prefix = reuse_tag("")
    reusers = [tag.removeprefix(prefix) for tag in run.data.tags if tag.startswith(prefix)]
    return max(reusers, default=run.data.tags["sweep"])


def runs_of(store: Store, sweep: str) -> list[Any]:
    """A sweep's summary run, its jobs' runs, and those that it reuses."""
    reused = store.search({reuse_tag(sweep): "true"}) if re.fullmatch(r"[\w-]+", sweep) else []
    return [*store.search({"sweep": sweep}), *reused]


def run_ids_of(store: Store, sweep: str) -> dict[str, str]:
    """By result id."""
    return {
        run.data.tags["result_id"]: run.info.run_id for run in runs_of(store, sweep) if "result_id" in run.data.tags
    }


@dataclass
class Reader:
    """It keeps the run of each result that it has read, and the races that those ran in."""

    store: Store
    warn: Callable[[str], None]
    track: Callable[[Sequence[Any]], Iterable[Any]] = iter  # shows how far the reading of these runs has come
    runs: dict[str, Any] = field(default_factory=dict)  # by result id
    races: list[Race] = field(default_factory=list)

    @property
    def run_ids(self) -> dict[str, str]:
        return {result_id: run.info.run_id for result_id, run in self.runs.items()}

    def sweep_id(self, name: str) -> str:
        """The id that `latest` or `previous` stands for; any other name as it is."""
        if name not in (LATEST, PREVIOUS):
            return name
        newest = self._newest_sweep("")
        return newest if name == LATEST else self._newest_sweep(f"tags.sweep != {literal(newest)}")

    def sweeps(self, names: Sequence[str]) -> list[Result]:
        """The results of these sweeps, in order. A run that cannot be read is left out with a warning."""
        runs: list[Any] = self.store.search({"kind": "job"}) if ALL in names else []
        for sweep in [] if ALL in names else map(self.sweep_id, names):
            if not (found := runs_of(self.store, sweep)):
                raise UserError(
                    f"There is no sweep or run {sweep} in this experiment. The latest sweep is {self.sweep_id(LATEST)}."
                )
            runs += [run for run in found if run.data.tags.get("kind") == "job" and CUT_SHORT not in run.data.tags]
        results = {result.id: result for run in self.track(runs) if (result := self.result_or_warn(run))}
        if not results:
            raise UserError("None of these runs has a result that can be read. Choose another --sweep.")
        return named_together(sorted(_without_superseded(list(results.values())), key=lambda r: (r.sweep, r.index)))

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
        """None if it is not the id of a run."""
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
        return self._result(run)

    def result_or_warn(self, run: Any) -> Result | None:
        """The run's result, or None after a warning that says why it cannot be read."""
        try:
            return self._result(run)
        except UserError as error:
            self.warn(f"{error} It is left out.")
            return None

    def _result(self, run: Any) -> Result:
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
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        # The client would first fetch the run again, which doubles the time.
        files = get_artifact_repository(run.info.artifact_uri, tracking_uri=self.store.location.uri)
        return files.download_artifacts(name, folder)

    def _newest_sweep(self, also: str) -> str:
        runs = self.store.search({}, also=also or "tags.sweep != ''", limit=1)
        if not runs:
            raise UserError(
                f"This experiment has no {'earlier ' if also else ''}sweep. Run one, or check --experiment."
            )
        return runs[0].data.tags["sweep"]


def _without_superseded(results: list[Result]) -> list[Result]:
    """A resumed sweep keeps the attempts that came to nothing in the store; what counts is how each job ended."""
    last = {(r.sweep, r.index): r for r in sorted(results, key=lambda result: result.started_at)}
    return [r for r in results if (r.outcome == "done" and not r.was_too_busy) or last[r.sweep, r.index] is r]
