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
# Speeds within this ratio are a tie, until a race says more.
TIE = 1.03


@dataclass(eq=False)
class Trial:
    """One job. A finalist is scored on the evaluation data; any other is screened on the held-out samples."""

    stage: str
    values: Values
    is_finalist: bool = False
    result: Result | None = None
    is_dropped: bool = False  # it is not to be scored, though its figures do not show why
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
    """All that the stages of a search decide by."""

    space: Space
    budget: Budget
    limits: Limits
    ended: list[Trial] = field(default_factory=list)
    configurations: dict[Trial, Configuration] = field(default_factory=dict)  # of those that are done

    def tell(self, trial: Trial, result: Result) -> None:
        """Record how the trial ended. Only those on the first one's kind of machine compete."""
        trial.result = result
        trial.is_dropped = trial.was_out_of_time = result.cause == "out_of_time"
        self.ended.append(trial)
        machines = configurations_by_machine([t.result for t in self.ended if t.result]).values()
        by_id = {
            result.id: configuration for configuration in next(iter(machines), ()) for result in configuration.results
        }
        self.configurations = {t: by_id[t.result.id] for t in self.ended if t.result and t.result.id in by_id}

    def leave_out(self, trial: Trial, was_out_of_time: bool = False) -> None:
        """Record a trial that was never run, so that it is not asked for again."""
        trial.is_dropped, trial.was_out_of_time = True, was_out_of_time
        self.ended.append(trial)

    def find(self, values: Values, is_finalist: bool = False) -> Trial | None:
        """The trial that had these values."""
        return next((t for t in self.ended if (t.values, t.is_finalist) == (values, is_finalist)), None)

    def rank(self, trial: Trial) -> tuple[float, float]:
        """Lower is better: first the way to the limits on speed and memory, and then the objective."""
        configuration = self.configurations[trial]
        return overshoot(configuration, self.limits), 1 / ranking_of([configuration], self.limits).merit(configuration)

    def beats(self, trial: Trial, other: Trial | None, by: float = TIE) -> bool:
        """Whether it is nearer to the limits, or else better by this ratio."""
        if other is None:
            return True
        (over, time), (other_over, other_time) = self.rank(trial), self.rank(other)
        return over < other_over if over != other_over else by * time < other_time

    @property
    def contenders(self) -> list[Trial]:
        """Those that keep to what the user set, the best first. A finalist stands for the trial that screened it."""
        scored = [trial.values for trial in self.configurations if trial.is_finalist]
        left = (trial for trial in self.configurations if trial.is_finalist or trial.values not in scored)
        return sorted((trial for trial in left if self.space.permits(trial.values)), key=self.rank)

    @property
    def accurate(self) -> list[Trial]:
        """The contenders that are known to be accurate enough."""
        return [trial for trial in self.contenders if not quality_reasons(self.configurations[trial], self.limits)]

    @property
    def on_cpu(self) -> bool:
        """Where the trials ran, which on a cluster is not known beforehand."""
        ran_on = [configuration.result.final.device for configuration in self.configurations.values()]
        meant_for = [t.result.settings["device"] for t in self.ended if t.result and t.result.hardware]
        return all(device == "cpu" for device in ran_on or meant_for)

    def is_new_conversion(self, trial: Trial) -> bool:
        """Whether no trial has had its engine yet, so that nothing tells how long it will take."""
        return not trial.is_finalist and all(engine_of(t.values) != engine_of(trial.values) for t in self.ended)

    @property
    def leader(self) -> Trial | None:
        return next(iter(self.accurate), None)

    def hopefuls(self) -> Iterator[Trial]:
        """Contenders that are accurate enough, or not yet scored and likely to be."""
        accurate, failed = self.accurate, self._failed_finalists()
        nearest_failure = min((t.holdout_loss for t in failed if t.holdout_loss), default=math.inf)
        # A model that is no closer to the original than those that failed could pass only by luck. It gets one try.
        further = min(self.most_loss, (1.2 if len(failed) < 2 else 0.8) * nearest_failure)
        for trial in self.contenders:
            is_open = not (trial.is_finalist or trial.is_dropped or self.find(trial.values, True))
            is_close = (trial.holdout_loss or 0) < further
            is_fit = self.configurations[trial].result.facts.get("fit_to_ship") != "false"
            if trial in accurate or (is_open and is_close and is_fit and self.budget.profile.metrics):
                yield trial

    def _failed_finalists(self) -> list[Trial]:
        accurate = self.accurate
        return [t for t in self.contenders if t.is_finalist and t not in accurate and not t.values.get("prune")]

    @property
    def points(self) -> float:
        """How many points the task's own metric may lose."""
        headline = next((metric.name for metric in self.budget.profile.metrics if metric.is_headline), None)
        points = self.limits.points_for(headline)
        return math.inf if points is None else points

    @property
    def passing_loss(self) -> float:
        """About how much a model may lose on the held-out samples."""
        has_labels = any(not metric.is_relative for metric in self.budget.profile.metrics)
        return self.points * (CHANGES_PER_POINT if has_labels else 1)

    @property
    def most_loss(self) -> float:
        return max(RUINED * self.passing_loss, 1)

    def cutoffs(self, trial: Trial) -> Cutoffs:
        """A trial's closeness is not scored if it is exact, or clearly slower than one that is likely to pass."""
        if not (is_narrow(trial.values) or trial.values.get("prune")):
            return Cutoffs(math.inf)
        if trial.is_finalist or trial.stage == "pruning level" or self.limits.max_memory_mb is not None:
            return Cutoffs(0, self.most_loss)
        # Speed-ups compare only at one batch size and thread count.
        keys, accurate = ("batch_size", "threads", "input_shape"), self.accurate
        alike = (t for t in self.hopefuls() if all(t.values.get(key) == trial.values.get(key) for key in keys))
        speedups = [t.speedup for t in alike if t in accurate or (t.holdout_loss or math.inf) <= self.passing_loss]
        return Cutoffs(CLEARLY_SLOWER * max(speedups, default=0), self.most_loss)

    def scoring_seconds(self, trial: Trial) -> float:
        """What it would take to make it a finalist."""
        return self.budget.scoring(trial.batch_size, trial.speedup, not any(t.is_finalist for t in self.configurations))

    def converting_seconds(self, like: Trial) -> float:
        """What it would take to convert another model as this one's was: as long as the same steps have taken."""
        exported = (t for t in self.ended if t.stage == "exact conversions" and like.values.get("runtime"))
        converted = (t for t in self.ended if engine_of(t.values) == engine_of(like.values))
        return sum(trial.seconds for trial in {next(exported, None), next(converted, None)} if trial)

    def seconds_for(self, trial: Trial) -> float:
        """What is left for it, after all that must still follow: scoring the best hopeful, the race and the export."""
        best = next(self.hopefuls(), trial)
        spare = self.budget.left - self.budget.export(best.batch_size)
        if "scenario" in trial.values or (trial.is_finalist and self.find(trial.values)):
            return spare  # it is worth more than the race
        if (
            self.budget.profile.metrics
            and not trial.is_finalist
            and (not best.is_finalist or trial.values.get("prune"))
        ):
            spare -= self.scoring_seconds(best)
        return spare - self.budget.race(best.batch_size)
