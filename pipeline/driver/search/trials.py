"""The trials that a search has run, and what they show."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from pipeline.core.results.cutoffs import Cutoffs
from pipeline.core.results.result import Result
from pipeline.driver.analysis.configuration import Configuration
from pipeline.driver.analysis.standings import configurations_by_machine
from pipeline.driver.decision.decide import ranking_of
from pipeline.driver.decision.limits import CHANGES_PER_POINT, Limits
from pipeline.driver.decision.quality_checks import quality_reasons
from pipeline.driver.decision.speed_checks import overshoot
from pipeline.driver.search.budget import Budget
from pipeline.driver.search.space import Space, Values, engine_of, is_narrow

# A trial is a clear loser once its interval lies below this share of the leader's speed-up.
CLEARLY_SLOWER = 0.9
# On the held-out samples, a model is ruined at this many times the loss that would pass; and never under one point.
RUINED = 5
# Until it is timed, an engine is taken to write answers this many times as fast as the original.
USUAL_ANSWER_SPEEDUP = 3
# Speeds within this ratio are a tie, until a race says more.
TIE = 1.03


@dataclass(eq=False)
class Trial:
    """A job that a search asks for.

    A scored trial is judged on the evaluation data. Any other is only screened, on the held-out samples.
    """

    # This names the step of the search that asked for the trial.
    step: str
    values: Values
    is_scored: bool = False
    result: Result | None = None
    # A dropped trial is not to be scored, although its figures do not show why.
    is_dropped: bool = False
    was_out_of_time: bool = False

    @property
    def batch_size(self) -> int:
        return self.values["batch_size"]

    @property
    def holdout_loss(self) -> float | None:
        return self.result.figures.get("holdout.loss") if self.result else None

    @property
    def seconds(self) -> float:
        return self.result.ended_at - self.result.started_at if self.result else 0

    @property
    def speedup(self) -> float:
        return self.result.speedup.estimate if self.result and self.result.speedup else 1.0


@dataclass
class Trials:
    """The state of a search, from which its steps decide what to try next."""

    space: Space
    budget: Budget
    limits: Limits
    ended: list[Trial] = field(default_factory=list)
    # Only the trials whose jobs are done have a configuration.
    configurations: dict[Trial, Configuration] = field(default_factory=dict)

    def tell(self, trial: Trial, result: Result) -> None:
        """Record how the trial ended. Only those on the first one's kind of machine compete."""
        trial.result = result
        trial.is_dropped = trial.was_out_of_time = result.cause == "out_of_time"
        self.ended.append(trial)
        machines = configurations_by_machine([ended.result for ended in self.ended if ended.result])
        by_result_id = {}
        for configuration in next(iter(machines.values()), ()):
            for pooled in configuration.results:
                by_result_id[pooled.id] = configuration
        self.configurations = {
            ended: by_result_id[ended.result.id]
            for ended in self.ended
            if ended.result and ended.result.id in by_result_id
        }

    def leave_out(self, trial: Trial, was_out_of_time: bool = False) -> None:
        """Record a trial that was never run, so that it is not asked for again."""
        trial.is_dropped = True
        trial.was_out_of_time = was_out_of_time
        self.ended.append(trial)

    def find(self, values: Values, is_scored: bool = False) -> Trial | None:
        """Return the ended trial that has these values and this `is_scored`, or None if there is none."""
        return next((ended for ended in self.ended if (ended.values, ended.is_scored) == (values, is_scored)), None)

    def rank(self, trial: Trial) -> tuple[float, float]:
        """Return a sort key, where lower is better: how far the trial is over the limits, and then its objective."""
        configuration = self.configurations[trial]
        times_over = overshoot(configuration, self.limits)
        merit = ranking_of([configuration], self.limits).merit(configuration)
        return times_over, 1 / merit

    def beats(self, trial: Trial, other: Trial | None, by: float = TIE) -> bool:
        """Return whether the trial is nearer to the limits than the other, or as near and better by this ratio."""
        if other is None:
            return True
        times_over, cost = self.rank(trial)
        other_times_over, other_cost = self.rank(other)
        if times_over != other_times_over:
            return times_over < other_times_over
        return by * cost < other_cost

    @property
    def ranked(self) -> list[Trial]:
        """The done trials that keep to what the user set, the best first.

        A scored trial replaces the trial that screened the same values.
        """
        scored = [trial.values for trial in self.configurations if trial.is_scored]
        left = (trial for trial in self.configurations if trial.is_scored or trial.values not in scored)
        return sorted((trial for trial in left if self.space.permits(trial.values)), key=self.rank)

    @property
    def accurate(self) -> list[Trial]:
        """The ranked trials that are known to be accurate enough, the best first."""
        return [trial for trial in self.ranked if not quality_reasons(self.configurations[trial], self.limits)]

    @property
    def on_cpu(self) -> bool:
        """Whether the trials ran on a CPU, which on a cluster is not known beforehand."""
        ran_on = [configuration.result.final.device for configuration in self.configurations.values()]
        meant_for = [ended.result.settings["device"] for ended in self.ended if ended.result and ended.result.hardware]
        return all(device == "cpu" for device in ran_on or meant_for)

    def is_new_conversion(self, trial: Trial) -> bool:
        """Return whether the trial is the first to screen its engine, so that nothing tells how long it will take."""
        return not trial.is_scored and all(engine_of(ended.values) != engine_of(trial.values) for ended in self.ended)

    @property
    def leader(self) -> Trial | None:
        """The best trial that is known to be accurate enough, if there is one."""
        return next(iter(self.accurate), None)

    def promising(self) -> Iterator[Trial]:
        """Yield the trials that are accurate enough, or are not scored yet and likely to pass, the best first."""
        accurate = self.accurate
        failed = self._failed_scoring()
        nearest_failure = min((ended.holdout_loss for ended in failed if ended.holdout_loss), default=math.inf)
        # A model that is no closer to the original than those that failed could pass only by luck. It gets one try.
        loss_limit = min(self.most_loss, (1.2 if len(failed) < 2 else 0.8) * nearest_failure)
        for trial in self.ranked:
            awaits_score = not (trial.is_scored or trial.is_dropped or self.find(trial.values, is_scored=True))
            is_close = (trial.holdout_loss or 0) < loss_limit
            is_fit = self.configurations[trial].result.facts.get("fit_to_ship") != "false"
            if trial in accurate or (awaits_score and is_close and is_fit and self.budget.profile.metrics):
                yield trial

    def _failed_scoring(self) -> list[Trial]:
        """Return the unpruned trials that were scored and are not accurate enough."""
        accurate = self.accurate
        return [
            ended
            for ended in self.ranked
            if ended.is_scored and ended not in accurate and not ended.values.get("prune")
        ]

    @property
    def points(self) -> float:
        """The number of points that the task's own metric may lose."""
        headline = next((metric.name for metric in self.budget.profile.metrics if metric.is_headline), None)
        points = self.limits.points_for(headline)
        return math.inf if points is None else points

    @property
    def passing_loss(self) -> float:
        """An estimate of how much a model may lose on the held-out samples and still pass."""
        has_labels = any(metric.is_headline and not metric.is_relative for metric in self.budget.profile.metrics)
        return self.points * (CHANGES_PER_POINT if has_labels else 1)

    @property
    def most_loss(self) -> float:
        """The loss on the held-out samples beyond which a model counts as ruined."""
        return max(RUINED * self.passing_loss, 1)

    def cutoffs(self, trial: Trial) -> Cutoffs:
        """Return the speed-up and the loss at which the trial's job may stop scoring held-out samples.

        It scores none if it is exact, or is clearly slower than a trial that is likely to pass.
        """
        if not (is_narrow(trial.values) or trial.values.get("prune")):
            return Cutoffs(math.inf)
        # A few answers are quickly compared, and their loss is what tells one engine's int8 from another's.
        is_always_screened = trial.is_scored or trial.step == "pruning level" or self.budget.profile.generates
        if is_always_screened or self.limits.max_memory_mb is not None:
            return Cutoffs(0, self.most_loss)
        # Speed-ups compare only at one batch size and thread count.
        keys = ("batch_size", "threads", "input_shape")
        accurate = self.accurate
        speedups = []
        for other in self.promising():
            is_comparable = all(other.values.get(key) == trial.values.get(key) for key in keys)
            if is_comparable and (other in accurate or (other.holdout_loss or math.inf) <= self.passing_loss):
                speedups.append(other.speedup)
        return Cutoffs(CLEARLY_SLOWER * max(speedups, default=0), self.most_loss)

    def scoring_seconds(self, trial: Trial) -> float:
        """Return the seconds that it would take to score the trial on the evaluation data."""
        is_first = not any(other.is_scored for other in self.configurations)
        # The profile's two calls were cold, so the original's own trial knows better once it has run.
        measured = [
            configuration.rough_latency_ms() / 1000 / other.batch_size
            for other, configuration in self.configurations.items()
            if configuration.is_original
        ]
        sample_seconds = min([self.budget.profile.sample_seconds, *measured])
        speedup = USUAL_ANSWER_SPEEDUP if self.budget.profile.generates and not trial.result else trial.speedup
        return self.budget.scoring(trial.batch_size, speedup, is_first, sample_seconds)

    def converting_seconds(self, like: Trial) -> float:
        """Return the seconds that it would take to convert another model like this one, judging by earlier trials."""
        exported = (ended for ended in self.ended if ended.step == "exact conversions" and like.values.get("runtime"))
        converted = (ended for ended in self.ended if engine_of(ended.values) == engine_of(like.values))
        return sum(trial.seconds for trial in {next(exported, None), next(converted, None)} if trial)

    def seconds_for(self, trial: Trial) -> float:
        """Return the seconds that the trial may take, leaving time to score the best trial, to race and to export."""
        best = next(self.promising(), trial)
        spare = self.budget.left - self.budget.export(best.batch_size)
        if "scenario" in trial.values or (trial.is_scored and self.find(trial.values)):
            return spare  # Such a trial is worth more than the race.
        # An exact conversion can win without a score, so only a lossy trial keeps time for one.
        is_lossy = any(is_narrow(one.values) or one.values.get("prune") for one in (best, trial))
        needs_scoring = is_lossy and (not best.is_scored or trial.values.get("prune"))
        if self.budget.profile.metrics and not trial.is_scored and needs_scoring:
            spare -= self.scoring_seconds(best)
        if is_narrow(trial.values) and not is_narrow(best.values) and not self.budget.load_seconds:
            return spare  # A lower precision gains far more than a race of the exact conversions would.
        return spare - self.budget.race(best.batch_size)
