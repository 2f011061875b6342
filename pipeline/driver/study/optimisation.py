"""A search as the driver runs it: ask for trials, run them in the time that is left, and race the best."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from pipeline.core.errors import UserError
from pipeline.core.files import relative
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
from pipeline.driver.search.load_step import load_seconds, load_trials, run_seconds, without_load
from pipeline.driver.search.pruning_step import SECONDS
from pipeline.driver.search.scoring import MOST_RACED, with_original
from pipeline.driver.search.space import Values
from pipeline.driver.search.steps import search
from pipeline.driver.search.trials import Trial, Trials
from pipeline.driver.study.first_look import first_look
from pipeline.driver.study.loop import Planned, Study
from pipeline.driver.study.preflight import Content, check_jobs, check_plug_ins
from pipeline.driver.study.races import RacePlan

# No one conversion may take more than this share of the time, or it could leave none for a better one.
CONVERSION_SHARE = 0.45
# At most this share of the time is kept for the trials under load, unless one valid run needs more.
LOAD_SHARE = 0.4
# A queue takes longer to show its length than rounds take to show a ratio.
LOAD_EFFORT = 3


@dataclass(kw_only=True)
class Optimisation(Study):
    """The study of `optimize`. Call `prepare`, then `aim_at`, and then `run`.

    `prepare` comes first, since the limits can be read only once the model's metrics are known.
    """

    composer: TrialComposer
    seconds: float
    # The search began at this time on the monotonic clock.
    started: float
    # Each job's spec stands at the job's index.
    _specs: list[JobSpec] = field(default_factory=list)
    # Every trial gets these values of `data.*`, which fit the data to the time.
    _data_values: dict[str, int] = field(default_factory=dict)
    # This is the name of the job that was last announced as the best.
    _said_best: str | None = None

    def prepare(self) -> Profile:
        """Check the settings, the model and the data, and return the profile. Raises UserError for what is wrong."""
        self.watcher.started("checking")
        first = {
            key: values[0] for key, values in self.composer.space.given.items() if key in ("input_shape", "threads")
        }
        spec = self.composer.grid(first | {"batch_size": 1}).specs[0]
        (self._content,) = check_jobs([spec.settings], self.launcher.is_local, self.watcher.step)
        profile = first_look(spec, self._content, self.launcher, self.grid.sweep, self.watcher.step)
        self._budget = self._fit_data_to(Budget(self.seconds, profile, self.started))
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
                under_load = load_trials(self._trials, self._limits) if self._limits.rate else ()
                for step_trials in chain(search(self._trials, engines), under_load):
                    if self.launcher.is_local:
                        # Each trial is planned once the one before has ended, with the time that is then left.
                        for trial in step_trials:
                            self._run_trials([trial])
                    else:
                        self._run_trials(step_trials)
                if not self._limits.rate:
                    self._race_the_best()
        except KeyboardInterrupt:
            self._conclude()
            raise
        self._conclude()

    def note_export(self, folder: Path) -> None:
        """Have the stored decision and the report say where the winner was exported to."""
        decided = self.decided()
        assert decided.decision.search
        search = replace(decided.decision.search, exported_to=str(relative(folder)))
        self._decided = replace(decided, decision=replace(decided.decision, search=search))
        self._write_report(f"Search {self.id}")

    def _decide(self) -> Decision:
        ended = self._trials.ended
        steps = {trial.result.id: trial.step for trial in ended if trial.result}
        short_of_time = list(dict.fromkeys(trial.step for trial in ended if trial.was_out_of_time))
        profile = self._budget.profile
        is_narrowed = {"precision", "quantization", "prune"} & self.composer.space.given.keys()
        lacked_calibration = bool(profile.metrics) and not (
            profile.calibration_samples or is_narrowed or profile.generates
        )
        about = Search(steps=steps, short_of_time=short_of_time, lacked_calibration=lacked_calibration)
        return decide(self.results, self.races, self._limits, about)

    def _kept(self, result: Result) -> Result:
        """Return the whole result, since a search has few jobs and a limit on a percentile needs all their calls."""
        return result

    def _fit_data_to(self, budget: Budget) -> Budget:
        """Limit the evaluation data to what there is time for, size the holdout, and return the budget for both."""
        profile = budget.profile
        most = budget.most_eval_samples
        if profile.eval_samples > most and not self.composer.is_fixed("data.limit"):
            self.watcher.warn(
                f"To save time, a model that may have lost accuracy is scored on {most:,} of the "
                f"{profile.eval_samples:,} samples of data.eval. For more, raise --minutes or set data.limit."
            )
            self._data_values["data.limit"] = most
            profile = replace(profile, eval_samples=most, calibration_samples=min(profile.calibration_samples, most))
        given = self.grid.specs[0].settings.data.holdout if self.composer.is_fixed("data.holdout") else None
        budget = replace(budget, profile=profile, given_holdout=given)
        self._data_values["data.holdout"] = budget.holdout
        return budget

    def _usable_engines(self) -> list[Values]:
        """Return the engines that can run, as far as that is known. Raises UserError if there is none."""
        engines = self.composer.space.engines(self._budget.profile)
        refusals: list[Refusal | None] = [None] * len(engines)
        if engines and self.launcher.is_local:
            base = self.grid.specs[0].settings
            all_settings = []
            for engine in engines:
                top_level = {key: value for key, value in engine.items() if "." not in key}
                all_settings.append(replace(base, **top_level))
            generates = self._budget.profile.generates
            refusals = call_in_worker("pipeline.worker.profile:refusals", all_settings, generates, log=Path(os.devnull))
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
        """Run the trials, or reuse their earlier results, and record how each ended or why it was left out."""
        by_index: dict[int, Trial] = {}
        planned: list[Planned] = []
        for trial in trials:
            try:
                spec, job = self._planned(trial)
            except UserError as error:
                # The user's fixed keys rule the trial out, as `stages` without pruning does.
                if not self._trials.ended:
                    raise
                self.watcher.say(f"A trial of {trial.step} was left out. {error}")
                self._trials.leave_out(trial)
                continue
            by_index[job.index] = trial
            reused = self._finished_already([(spec, job)]) if spec.settings.resume else []
            if reused:
                self._reuse(*reused[0])
                self.watcher.say(f"{self._title(job.index, job.name)}: finished already")
            elif self._budget.is_worth_starting(job.seconds, trial.batch_size):
                planned.append((spec, job))
            else:
                self._trials.leave_out(trial, was_out_of_time=True)
        leader = self._trials.leader
        try:
            self._run_jobs(planned)
        finally:
            for result in self.results:
                if result.index in by_index:
                    self._trials.tell(by_index[result.index], result)
        if self._trials.leader is not leader:
            self._say_the_best()

    def _say_the_best(self) -> None:
        """Announce the best job so far, unless it was announced already or the leader ran under load."""
        leader = self._trials.leader
        if leader is None or "scenario" in leader.values:
            return
        for machine in decide(self.results, self.races, self._trials.limits).machines[:1]:
            if machine.winner and machine.winner.name != self._said_best:
                self._said_best = machine.winner.name
                self.watcher.say(best_so_far(machine.winner, self._budget.left))

    def _planned(self, trial: Trial) -> Planned:
        """Return the trial's spec and job, with its time limit. Raises UserError if its settings are wrong."""
        own: dict[str, Any] = {"screening": not trial.is_scored, **self._data_values}
        is_under_load = "scenario" in trial.values
        own["measure.max_seconds"] = self._budget.rounds_seconds * (LOAD_EFFORT if is_under_load else 1)
        if percentile := self._trials.limits.percentile:
            own["measure.min_calls"] = min(calls_needed(percentile), self._budget.affordable_calls(trial.values))
        timeout = self.grid.specs[0].settings.timeout_seconds
        if SECONDS in trial.values and timeout:
            own[SECONDS] = min(trial.values[SECONDS], timeout / 2)
        spec = self.composer.grid({**trial.values, **own}).specs[0]
        self._specs.append(spec)
        content = None
        if self._content:
            plug_ins = check_plug_ins(spec.settings)
            if plug_ins is not None:
                content = Content(self._content.digest, self._content.identity, plug_ins)
        name = self._name_of(trial, spec)
        seconds = self._trials.seconds_for(trial)
        if self._trials.is_new_conversion(trial):
            seconds = min(seconds, CONVERSION_SHARE * self.seconds)
        job = self._job(spec, content, len(self._specs) - 1, name)
        job_seconds = math.inf if self._must_finish(trial) else seconds
        cutoffs = replace(self._trials.cutoffs(trial), seconds=seconds)
        return spec, replace(job, cutoffs=cutoffs, seconds=job_seconds)

    def _name_of(self, trial: Trial, spec: JobSpec) -> str:
        """Return the name of the trial's job, without the keys that do not help to tell it from the others."""
        given = self.composer.space.given
        omitted = [key for key in ("input_shape", "threads") if len(given.get(key, ())) == 1]
        omitted += [key for key in trial.values if key.startswith("stage.") and key not in given]
        omitted += ["scenario", "latency_limit_ms"]
        if trial.is_scored:
            omitted.append("screening")
        keys = dict.fromkeys(("batch_size", "runtime", *trial.values, "screening"))
        return name_by((key for key in keys if key not in omitted), written_values(spec.settings.plain()))

    def _must_finish(self, trial: Trial) -> bool:
        """Return whether the trial may overrun the time, since ending late is better than ending with nothing."""
        ended = self._trials.ended
        if not ended:
            return True
        if trial.is_scored and not self._trials.leader and not any(other.is_scored for other in ended):
            return True
        return "scenario" in trial.values and not any("scenario" in other.values for other in ended)

    def _configurations(self) -> list[Configuration]:
        """Return the configurations on the first trial's machine, with every race so far."""
        return next(iter(configurations_by_machine(self.results, self.races).values()), [])

    def _race_the_best(self) -> None:
        """Race the best jobs to confirm the winner, for as long as there is time."""
        if not self._configurations():
            return
        calls = calls_needed(self._limits.percentile) if self._limits.percentile else 0
        for best in confirming_races(self._configurations, self._limits, MOST_RACED):
            raced = with_original(best, self._configurations(), self._limits)
            results = [configuration.result for configuration in raced]
            seconds = self._budget.left - self._budget.export(results[0].final.batch_size)
            if seconds < self._budget.race(1) / 2:
                return
            self.watcher.say("Timing the best job again" if len(results) == 1 else "Timing the best jobs side by side")
            plan = RacePlan(results=results, min_calls=calls, confirms=True, seconds=seconds)
            if not self._race(plan, [self._specs[result.index] for result in results]).timings:
                return

    def _conclude(self) -> None:
        if self.results:
            self._sum_up(f"Search {self.id}")

    def _title(self, index: int, name: str) -> str:
        return f"[{index + 1}] {trial_words(name)}"
