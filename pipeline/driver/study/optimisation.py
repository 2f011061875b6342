"""A search as the driver runs it: ask for trials, run them in the time that is left, and race the finalists."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from pipeline.core.errors import UserError
from pipeline.core.results.profile import Profile, Refusal
from pipeline.core.results.result import Result
from pipeline.core.settings.naming import name_by
from pipeline.core.settings.values import written_values
from pipeline.core.stats.location import calls_needed
from pipeline.driver.analysis.configuration import Configuration
from pipeline.driver.analysis.standings import configurations_by_machine
from pipeline.driver.config.grid import JobSpec
from pipeline.driver.config.search_space import TrialComposer
from pipeline.driver.decision.decide import decide
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.races import confirming_races
from pipeline.driver.decision.record import Decision, Search
from pipeline.driver.processes.workers import call_in_worker
from pipeline.driver.report.search import best_so_far, trial_words
from pipeline.driver.search.budget import Budget
from pipeline.driver.search.load_step import load_seconds, load_stage, run_seconds, without_load
from pipeline.driver.search.pruning_step import SECONDS
from pipeline.driver.search.scoring import MOST_RACED, with_original
from pipeline.driver.search.space import Values
from pipeline.driver.search.steps import search
from pipeline.driver.search.trials import Trial, Trials
from pipeline.driver.study.loop import Planned, Study
from pipeline.driver.study.preflight import Content, check_cells, check_plug_ins
from pipeline.driver.study.races import RacePlan

# No one conversion may take more than this share of the time, or it could leave none for a better one.
CONVERSION_SHARE = 0.45
# The most that is kept for the trials under load.
LOAD_SHARE = 0.4
# A queue takes longer to show its length than rounds take to show a ratio.
LOAD_EFFORT = 3


@dataclass(kw_only=True)
class Optimisation(Study):
    """`prepare` comes first, since the limits can be read only once the model's metrics are known."""

    composer: TrialComposer
    seconds: float
    started: float  # on the monotonic clock
    _cells: list[JobSpec] = field(default_factory=list)  # by index
    _data: dict[str, int] = field(default_factory=dict)
    _said_best: str | None = None

    def prepare(self) -> Profile:
        """Check the settings, the model and the data. Raises UserError for what is wrong."""
        self.watcher.started("checking")
        first = {
            key: values[0] for key, values in self.composer.space.given.items() if key in ("input_shape", "threads")
        }
        settings = self.composer.grid(first | {"batch_size": 1}).specs[0].settings
        (self._content,) = check_cells([settings], self.launcher.is_local, self.watcher.step)
        here = settings if self.launcher.is_local else replace(settings, device="cpu")

        def fill(entry: Path) -> None:
            found = call_in_worker(
                "pipeline.worker.profile:profile",
                here,
                self.grid.sweep,
                log=Path(os.devnull),
                on_message=self.watcher.step,
                timeout_seconds=here.timeout_seconds,
            )
            (entry / "profile.json").write_bytes(msgspec.json.encode(found))

        # Kept, since a resumed search must plan the same trials as before.
        key = (self._content.digest if self._content else self.id, written_values(here.plain()))
        cache = settings.project.cache.of(self._content.identity) if self._content else settings.project.cache
        profile = msgspec.json.decode((cache.entry("profiles", key, fill) / "profile.json").read_bytes(), type=Profile)
        self._budget = self._fitted(Budget(self.seconds, profile, self.started))
        return profile

    def aim_at(self, limits: Limits) -> None:
        """Set what `run` searches for."""
        self._limits = limits
        if limits.rate:
            wanted = max(min(load_seconds(limits), LOAD_SHARE * self.seconds), 1.2 * run_seconds(limits))
            self._budget = replace(self._budget, load_seconds=wanted)
            limits = without_load(limits)
        self._trials = Trials(self.composer.space, self._budget, limits)

    def run(self) -> None:
        engines = self._usable_engines()
        try:
            with self.launcher.session():
                under_load = load_stage(self._trials, self._limits) if self._limits.rate else ()
                for stage in chain(search(self._trials, engines), under_load):
                    for together in [[trial] for trial in stage] if self.launcher.is_local else [stage]:
                        self._run_trials(together)
                if not self._limits.rate:
                    self._race_the_best()
        except KeyboardInterrupt:
            self._conclude()
            raise
        self._conclude()

    def _decide(self) -> Decision:
        ended = self._trials.ended
        steps = {trial.result.id: trial.stage for trial in ended if trial.result}
        short_of_time = list(dict.fromkeys(trial.stage for trial in ended if trial.was_out_of_time))
        return decide(self.results, self.races, self._limits, Search(steps=steps, short_of_time=short_of_time))

    def _kept(self, result: Result) -> Result:
        """A search has few jobs, and a limit on a percentile needs all of their calls."""
        return result

    def _fitted(self, budget: Budget) -> Budget:
        """With no more evaluation samples than there is time for."""
        profile, most = budget.profile, budget.most_eval_samples
        if profile.eval_samples > most and not self.composer.is_fixed("data.limit"):
            self.watcher.warn(
                f"There is time to score {most:,} of the {profile.eval_samples:,} samples of data.eval. "
                "Raise --minutes, or set data.limit."
            )
            self._data["data.limit"] = most
            profile = replace(profile, eval_samples=most, calibration_samples=min(profile.calibration_samples, most))
        given = self.grid.specs[0].settings.data.holdout if self.composer.is_fixed("data.holdout") else None
        budget = replace(budget, profile=profile, given_holdout=given)
        self._data["data.holdout"] = budget.holdout
        return budget

    def _usable_engines(self) -> list[Values]:
        engines = self.composer.space.engines(self._budget.profile)
        refusals: list[Refusal | None] = [None] * len(engines)
        if engines and self.launcher.is_local:
            base = self.grid.specs[0].settings
            cells = [replace(base, **{k: v for k, v in engine.items() if "." not in k}) for engine in engines]
            refusals = call_in_worker("pipeline.worker.profile:refusals", cells, log=Path(os.devnull))
        usable = [engine for engine, refusal in zip(engines, refusals, strict=True) if refusal is None]
        refused = {engine["runtime"]: refusal for engine, refusal in zip(engines, refusals, strict=True) if refusal}
        if not usable:
            why = (
                refusals[-1].message
                if refusals and refusals[-1]
                else "Static int8 needs samples. Set data.calibration."
            )
            raise UserError(f"Nothing that was asked for can run here. {why}")
        runnable = {engine["runtime"] for engine in usable}
        for runtime, refusal in refused.items():
            if runtime not in runnable and (refusal.is_not_installed or "runtime" in self.composer.space.given):
                self.watcher.say(f"runtime={runtime} is not tried. {refusal.message}")
        return usable

    def _run_trials(self, trials: Sequence[Trial]) -> None:
        by_index, planned = {}, []
        for trial in trials:
            try:
                cell, job = self._planned(trial)
            except UserError as error:  # the user's fixed keys rule it out, as `stages` without pruning does
                if not self._trials.ended:
                    raise
                self.watcher.say(f"A trial of {trial.stage} was left out. {error}")
                self._trials.leave_out(trial)
                continue
            by_index[job.index] = trial
            if reused := self._finished([(cell, job)]) if cell.settings.resume else None:
                self._reuse(*reused[0])
                self.watcher.say(f"{self._title(job.index, job.name)}: finished already")
            elif job.seconds > self._budget.timing(trial.batch_size) / 2:
                planned.append((cell, job))
            else:
                self._trials.leave_out(trial, was_out_of_time=True)
        leader = self._trials.leader
        try:
            self._run_jobs(planned)
        finally:
            for result in (result for result in self.results if result.index in by_index):
                self._trials.tell(by_index[result.index], result)
        if self._trials.leader is not leader:
            self._say_the_best()

    def _say_the_best(self) -> None:
        leader = self._trials.leader
        if leader is None or "scenario" in leader.values:
            return
        for on in decide(self.results, self.races, self._trials.limits).machines[:1]:
            if on.winner and on.winner.name != self._said_best:
                self._said_best = on.winner.name
                self.watcher.say(best_so_far(on.winner, self._budget.left))

    def _planned(self, trial: Trial) -> Planned:
        own: dict[str, Any] = {"screening": not trial.is_finalist, **self._data}
        is_under_load = "scenario" in trial.values
        own["measure.max_seconds"] = self._budget.rounds_seconds * (LOAD_EFFORT if is_under_load else 1)
        if percentile := self._trials.limits.percentile:
            own["measure.min_calls"] = min(calls_needed(percentile), self._budget.affordable_calls(trial.values))
        if SECONDS in trial.values and (timeout := self.grid.specs[0].settings.timeout_seconds):
            own[SECONDS] = min(trial.values[SECONDS], timeout / 2)
        self._cells.append(cell := self.composer.grid({**trial.values, **own}).specs[0])
        content = None
        if self._content and (plug_ins := check_plug_ins(cell.settings)) is not None:
            content = Content(self._content.digest, self._content.identity, plug_ins)
        given = self.composer.space.given
        unsaid = [key for key in ("input_shape", "threads") if len(given.get(key, ())) == 1]
        unsaid += [key for key in trial.values if key.startswith("stage.") and key not in given]
        unsaid += ["scenario", "latency_limit_ms"]
        if trial.is_finalist:
            unsaid.append("screening")
        keys = (
            key for key in dict.fromkeys(("batch_size", "runtime", *trial.values, "screening")) if key not in unsaid
        )
        name = name_by(keys, written_values(cell.settings.plain()))
        seconds = self._trials.seconds_for(trial)
        if self._trials.is_new_conversion(trial):
            seconds = min(seconds, CONVERSION_SHARE * self.seconds)
        job = self._job(cell, content, len(self._cells) - 1, name)
        # A search that ends late is better than one that ends with nothing.
        is_needed = not self._trials.ended or (
            trial.is_finalist and not self._trials.leader and not any(t.is_finalist for t in self._trials.ended)
        )
        is_needed |= is_under_load and not any("scenario" in ended.values for ended in self._trials.ended)
        cutoffs = replace(self._trials.cutoffs(trial), seconds=seconds)
        return cell, replace(job, cutoffs=cutoffs, seconds=math.inf if is_needed else seconds)

    def _configurations(self) -> list[Configuration]:
        """Return those of the first trial's machine, with every race so far."""
        return next(iter(configurations_by_machine(self.results, self.races).values()), [])

    def _race_the_best(self) -> None:
        """Without the time for it, the answer says that the best were not raced."""
        if not self._configurations():
            return
        calls = calls_needed(self._limits.percentile) if self._limits.percentile else 0
        for best in confirming_races(self._configurations, self._limits, MOST_RACED):
            results = [entrant.result for entrant in with_original(best, self._configurations(), self._limits)]
            seconds = self._budget.left - self._budget.export(results[0].final.batch_size)
            if seconds < self._budget.race(1) / 2:
                return
            self.watcher.say(f"Racing {len(results)} {'job' if len(results) == 1 else 'jobs'}")
            plan = RacePlan(results=results, min_calls=calls, confirms=True, seconds=seconds)
            if not self._race(plan, [self._cells[result.index] for result in results]).timings:
                return

    def _conclude(self) -> None:
        if self.results:
            self._sum_up(f"Search {self.id}")

    def _title(self, index: int, name: str) -> str:
        return f"[{index + 1}] {trial_words(name)}"
