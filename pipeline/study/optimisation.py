"""A search as the driver runs it: ask for trials, run them in the time that is left, and race the finalists."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from pipeline.analysis.candidates import Candidate
from pipeline.analysis.cells import cell_of, name_by
from pipeline.analysis.limits import Limits
from pipeline.analysis.recommend import Advice, Objective, confirm, not_surely_beaten, recommend
from pipeline.analysis.standings import Standings
from pipeline.config.grid import Cell
from pipeline.config.search_space import TrialComposer
from pipeline.errors import NOT_INSTALLED, UserError
from pipeline.processes.workers import call_in_worker
from pipeline.report.search import best_so_far, trial_words
from pipeline.results.profile import Profile
from pipeline.results.race import Race
from pipeline.results.result import Result
from pipeline.search.budget import OUT_OF_TIME, Budget
from pipeline.search.load_stage import load_seconds, load_stage, run_seconds, without_load
from pipeline.search.outcome import Outcome, entrants, outcome_of
from pipeline.search.pruning_stage import SECONDS
from pipeline.search.space import Values
from pipeline.search.stages import search
from pipeline.search.trials import Trial, Trials
from pipeline.stats.location import calls_needed
from pipeline.study.loop import Planned, Study
from pipeline.study.preflight import Content, check_cells, check_plug_ins
from pipeline.study.races import Heat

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
    outcome: Outcome | None = None
    _cells: list[Cell] = field(default_factory=list)  # by index
    _data: dict[str, int] = field(default_factory=dict)

    def prepare(self) -> Profile:
        """Check the settings, the model and the data. Raises UserError for what is wrong."""
        self.watcher.started("checking")
        first = {
            key: values[0] for key, values in self.composer.space.given.items() if key in ("input_shape", "threads")
        }
        settings = self.composer.grid(first | {"batch_size": 1}).cells[0].settings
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
        key = (self._content.digest if self._content else self.id, cell_of(here.plain()))
        cache = settings.project.cache.of(self._content.identity) if self._content else settings.project.cache
        profile = msgspec.json.decode((cache.entry("profiles", key, fill) / "profile.json").read_bytes(), type=Profile)
        self._budget = self._fitted(Budget(self.seconds, profile, self.started))
        return profile

    def aim_at(self, limits: Limits, objective: Objective) -> None:
        """Set what `run` searches for."""
        self._limits, self._objective = limits, objective
        if limits.rate:
            wanted = max(min(load_seconds(limits), LOAD_SHARE * self.seconds), 1.2 * run_seconds(limits))
            self._budget = replace(self._budget, load_seconds=wanted)
            limits, objective = without_load(limits), "throughput" if objective == "headroom" else objective
        self._trials = Trials(self.composer.space, self._budget, limits, objective)

    def run(self) -> None:
        engines = self._usable_engines()
        try:
            with self.launcher.session():
                under_load = load_stage(self._trials, self._limits) if self._limits.rate else ()
                for stage in chain(search(self._trials, engines), under_load):
                    for together in [[trial] for trial in stage] if self.launcher.is_local else [stage]:
                        self._run_trials(together)
                advice = self._advice() if self._limits.rate else self._raced()
        except KeyboardInterrupt:
            self._conclude(self._advice())
            raise
        self._conclude(advice)

    def standings(self) -> Standings:
        """With each trial's stage and, once the search is over, why it was dropped."""
        standings, dropped = super().standings(), self.outcome.dropped if self.outcome else {}
        stages = {trial.result.id: trial.stage for trial in self._trials.ended if trial.result}

        def tagged(result: Result) -> Result:
            facts = {"search.stage": stages.get(result.id), "search.dropped": dropped.get(result.id)}
            return replace(result, facts=result.facts | {name: value for name, value in facts.items() if value})

        return replace(standings, results=list(map(tagged, standings.results)))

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
        given = self.grid.cells[0].settings.data.holdout if self.composer.is_fixed("data.holdout") else None
        budget = replace(budget, profile=profile, given_holdout=given)
        self._data["data.holdout"] = budget.holdout
        return budget

    def _usable_engines(self) -> list[Values]:
        engines = self.composer.space.engines(self._budget.profile)
        reasons: list[str | None] = [None] * len(engines)
        if engines and self.launcher.is_local:
            base = self.grid.cells[0].settings
            cells = [replace(base, **{k: v for k, v in engine.items() if "." not in k}) for engine in engines]
            reasons = call_in_worker("pipeline.worker.profile:refusals", cells, log=Path(os.devnull))
        if not (usable := [engine for engine, reason in zip(engines, reasons, strict=True) if reason is None]):
            why = next(filter(None, reversed(reasons)), "Static int8 needs samples. Set data.calibration.")
            raise UserError(f"Nothing that was asked for can run here. {why}")
        runnable = {engine["runtime"] for engine in usable}
        refused = {e["runtime"]: said for e, said in zip(engines, reasons, strict=True) if e["runtime"] not in runnable}
        for runtime, said in refused.items():
            if NOT_INSTALLED in str(said) or "runtime" in self.composer.space.given:
                self.watcher.say(f"runtime={runtime} is not tried. {said}")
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
                self._trials.leave_out(trial, str(error))
                continue
            by_index[job.index] = trial
            if reused := self._finished([(cell, job)]) if cell.settings.resume else None:
                self._reuse(*reused[0])
                self.watcher.say(f"{self._title(job.index, job.name)}: finished already")
            elif job.seconds > self._budget.timing(trial.batch_size) / 2:
                planned.append((cell, job))
            else:
                self._trials.leave_out(trial, OUT_OF_TIME)
        leader = self._trials.leader
        try:
            self._run_jobs(planned)
        finally:
            for result in (result for result in self.results if result.index in by_index):
                by_index[result.index].dropped = OUT_OF_TIME if result.reason == OUT_OF_TIME else None
                self._trials.tell(by_index[result.index], result)
        if (best := self._trials.leader) and best is not leader and "scenario" not in best.values:
            self.watcher.say(
                best_so_far(self._trials.candidates[best], self._budget.left, self._trials.rank(best)[0] == 1)
            )

    def _planned(self, trial: Trial) -> Planned:
        own: dict[str, Any] = {"screening": not trial.is_finalist, **self._data}
        is_under_load = "scenario" in trial.values
        own["measure.max_seconds"] = self._budget.rounds_seconds * (LOAD_EFFORT if is_under_load else 1)
        if SECONDS in trial.values and (timeout := self.grid.cells[0].settings.timeout_seconds):
            own[SECONDS] = min(trial.values[SECONDS], timeout / 2)
        self._cells.append(cell := self.composer.grid({**trial.values, **own}).cells[0])
        content = None
        if self._content and (plug_ins := check_plug_ins(cell.settings)) is not None:
            content = Content(self._content.digest, self._content.identity, plug_ins)
        given = self.composer.space.given
        unsaid = [key for key in ("input_shape", "threads") if len(given.get(key, ())) == 1]
        unsaid += [key for key in trial.values if key.startswith("stage.") and key not in given]
        unsaid += ["scenario", "latency_limit_ms"]
        keys = (
            key for key in dict.fromkeys(("batch_size", "runtime", *trial.values, "screening")) if key not in unsaid
        )
        name = name_by(keys, cell_of(cell.settings.plain()))
        seconds = self._trials.seconds_for(trial)
        if self._trials.is_new_conversion(trial):
            seconds = min(seconds, CONVERSION_SHARE * self.seconds)
        job = self._job(cell, content, len(self._cells) - 1, name)
        # A search that ends late is better than one that ends with nothing.
        is_needed = not self._trials.ended or (
            trial.is_finalist and not self._trials.leader and not any(t.is_finalist for t in self._trials.ended)
        )
        is_needed |= is_under_load and not any("scenario" in ended.values for ended in self._trials.ended)
        return cell, replace(job, cutoffs=self._trials.cutoffs(trial), seconds=math.inf if is_needed else seconds)

    def _candidates(self) -> list[Candidate]:
        ids = {trial.result.id for trial in self._trials.contenders if trial.result}
        return [c for here in self.standings().machines.values() for c in here if c.result.id in ids]

    def _advice(self) -> Advice:
        candidates = self._candidates()
        loaded = [candidate for candidate in candidates if candidate.serving]
        return recommend(loaded or candidates, self._limits, self._objective)

    def _raced(self) -> Advice:
        trials, limits = self._trials, self._trials.limits

        def race(candidates: Sequence[Candidate]) -> Race:
            cells = [self._cells[candidate.result.index] for candidate in candidates]
            seconds = self._budget.left - self._budget.export(candidates[0].result.final.batch_size)
            if seconds < self._budget.race(1) / 2:
                raise UserError(OUT_OF_TIME)
            self.watcher.say(f"Racing {len(candidates)} finalist{'s' * (len(candidates) > 1)}")
            calls = calls_needed(limits.percentile) if limits.percentile else 0
            return self._race(Heat(results=[c.result for c in candidates], min_calls=calls, seconds=seconds), cells)

        left, rejected = self._candidates(), list[tuple[Candidate, str]]()
        with suppress(UserError):  # without a race, the answer says that its order is unconfirmed
            while finalists := entrants(trials, left):
                advice = confirm(finalists, limits, trials.objective, race)
                left, rejected = [c for c in left if c not in finalists], [*rejected, *advice.rejected]
                if advice.best:
                    rest = recommend(left, limits, trials.objective)
                    slower = [*filter(None, [rest.best]), *rest.ties, *(candidate for candidate, _ in rest.slower)]
                    return replace(
                        advice,
                        slower=[
                            *advice.slower,
                            *((candidate, "it is not among the finalists") for candidate in slower),
                        ],
                        rejected=[*rejected, *rest.rejected],
                        unraced=[*advice.unraced, *not_surely_beaten(advice, slower, finalists)],
                    )
        rest = recommend(left, limits, trials.objective)
        return replace(rest, rejected=[*rejected, *rest.rejected])

    def _conclude(self, advice: Advice) -> None:
        self.outcome = outcome_of(self._trials, advice)
        if self.results:
            self._sum_up(self.standings(), f"Search {self.id}", self.outcome)

    def _title(self, index: int, name: str) -> str:
        return f"[{index + 1}] {trial_words(name)}"
