"""Pruning on top of the best: find how much can go without labels, and then convert and score that."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

from pipeline.core.settings.rules import STRUCTURE_METHODS
from pipeline.driver.search.scoring import finalists, new_trials
from pipeline.driver.search.space import DEFAULTS, ENGINE, INT8, PRUNING, Values, is_narrow, without_defaults
from pipeline.driver.search.trials import Trial, Trials

SECONDS, TIMED_IN = "stage.pruning.finetune.max_seconds", "stage.pruning.timed_in"
# Less than this share of the weights is not worth a loss, and a step of less is lost in the timing's noise.
LEAST_LEVEL, LEVEL_STEP = 0.08, 0.02
# The loss grows about as this power of the share that is removed, until two trials say otherwise.
GROWTH = 2.5
# The share of the passing loss that is aimed at.
AIM = 0.95
# Removing a share of the weights saves about this much of that share of the time.
TIME_PER_WEIGHT = 0.8
MOST_LEVELS, MOST_SCORED = 3, 3
# Removing channels costs several points for a tenth of the time, so it is tried only where that much may be lost.
POINTS_FOR_CHANNELS = 5
# Pruning will not make a model this many times as fast.
OUT_OF_REACH = 5
# These losses are squares of an error, so those of two changes add up. The others add as errors do.
_ADDITIVE = ("cosine", "word_agreement")


def given_pruning(trials: Trials) -> list[dict[str, Any]]:
    """Every way of pruning by the shares that the user listed, the gentlest first."""
    space = trials.space
    recoveries = space.values("recovery", ["refit" if trials.budget.profile.calibration_samples else "none"])
    shares = sorted(filter(None, space.values("prune", [0.1, 0.3, 0.5])))
    return [
        _pruning(trials, share, method, recovery)
        for share, method, recovery in product(shares, _methods(trials) or ["channels"], recoveries)
        if method != "2of4" or share == 0.5
    ]


def pruning_stage(trials: Trials) -> Iterator[list[Trial]]:
    """By the user's shares; or else by as large a share as the held-out samples allow."""
    base, given = trials.leader or next(iter(trials.contenders), None), trials.space.given
    if base is None or trials.rank(base)[0] > OUT_OF_REACH:
        return
    unpruned = {key: value for key, value in base.values.items() if key not in (*PRUNING, SECONDS)}
    can_adapt = trials.budget.holdout and trials.points < math.inf and "2of4" not in _methods(trials)
    if "prune" in given or (not can_adapt and given.keys() & PRUNING.keys()):
        yield from new_trials(trials, "pruning", [_on_top(unpruned, pruning) for pruning in given_pruning(trials)])
        yield from finalists(trials)
    elif trials.budget.holdout:
        for method in _methods(trials):
            yield from _Levels(trials, base, method).search()


def _methods(trials: Trials) -> list[str]:
    profile = trials.budget.profile
    own = ["feedforward+layers"] if profile.feedforward_share > 2 * LEAST_LEVEL else []
    if not own:
        own = ["layers"] * (profile.block_share > LEAST_LEVEL) + ["channels"] * (trials.points >= POINTS_FOR_CHANNELS)
    return list(trials.space.values("prune_method", own))


def _pruning(trials: Trials, share: float, method: str, recovery: str) -> dict[str, Any]:
    """A refit uses a part of the seconds that it is given, and fine-tuning all of them."""
    seconds = {"refit": 0.6, "finetune": 0.25}.get(recovery, 0) * trials.budget.seconds
    return {"prune": share, "prune_method": method, "recovery": recovery} | (
        {SECONDS: math.ceil(seconds)} if seconds else {}
    )


def _on_top(base: Values, pruning: Values) -> Values:
    """Structures are weighed by their time in the base's engine."""
    engine = "/".join(base.get(key, DEFAULTS[key]) for key in ("runtime", "precision", "quantization"))
    is_timed = pruning["prune_method"] in STRUCTURE_METHODS and pruning["recovery"] in ("refit", "finetune")
    return without_defaults(base | pruning | ({TIMED_IN: engine} if is_timed else {}))


class _Levels:
    """The search for one method's share. Shares are screened in PyTorch, which spares a conversion each."""

    def __init__(self, trials: Trials, base: Trial, method: str) -> None:
        self._trials, self._base, self._method = trials, base, method
        recoveries = trials.space.values("recovery", ["refit"])
        self._recovery = min(recoveries, key=["refit", "batchnorm", "finetune", "none"].index)
        profile = trials.budget.profile
        reach = {"feedforward": profile.feedforward_share, "layers": profile.block_share}
        self._most = 0.9 * (max(reach.get(part, 0) for part in method.split("+")) or 1)
        self._screened: list[Trial] = []
        # What a model may lose on the held-out samples; each finalist's changed answers correct it.
        self._passing = trials.passing_loss

    def search(self) -> Iterator[list[Trial]]:
        trials, level = self._trials, min(0.3 if "feedforward" in self._method else 0.1, self._rounded(self._most))
        for _ in range(MOST_LEVELS if level else 0):
            values = self._values(level, self._recovery)
            plain = without_defaults(values | {key: DEFAULTS[key] for key in (*ENGINE, *INT8)})
            trial = Trial("pruning level", plain if trials.space.permits(plain) else values)
            if trials.seconds_for(trial) < self._converting_seconds():
                break
            yield [trial]
            if trial.holdout_loss is None:
                break
            self._screened.append(trial)
            trial.is_dropped = trial.values != values  # it was only a probe
            level = self._level()
            if level < LEAST_LEVEL or any(abs(level - t.values["prune"]) < 3 * LEVEL_STEP for t in self._screened):
                break
        if self._screened:
            self._base = self._best_base()
            yield from self._convert_and_score()

    def _best_base(self) -> Trial:
        """A slower conversion that loses less can end up faster, since it leaves more room for pruning."""

        def rest_of(trial: Trial) -> Values:
            return {key: value for key, value in trial.values.items() if key not in (*ENGINE, *INT8)}

        def pruned_ms(trial: Trial) -> float:
            return self._trials.configurations[trial].rough_latency_ms() * (
                1 - TIME_PER_WEIGHT * self._level(base=trial)
            )

        alike = (t for t in self._trials.hopefuls() if rest_of(t) == rest_of(self._base) and t.holdout_loss is not None)
        return min([self._base, *alike], key=pruned_ms) if not self._is_screened_in_engine else self._base

    @property
    def _is_screened_in_engine(self) -> bool:
        return is_narrow(self._screened[0].values)

    def _convert_and_score(self) -> Iterator[list[Trial]]:
        trials, passed, failed = self._trials, 0.0, 1.0
        for _ in range(MOST_SCORED):
            seconds_left = trials.seconds_for(Trial("pruning", self._values(LEAST_LEVEL, "refit")))
            level = min(self._level(), round(failed - 2 * LEVEL_STEP, 2))
            is_worth_trying = max(LEAST_LEVEL, passed + LEVEL_STEP) - 1e-9 <= level <= self._most
            if seconds_left < self._converting_seconds() or not is_worth_trying:
                return
            values = self._values(level, self._recovery)
            for stage in new_trials(trials, "pruning", [values]):
                yield stage
                if passed and (stage[0].holdout_loss or 0) > self._passing:
                    stage[0].is_dropped = True  # it is further from the original than is likely to pass
            yield from finalists(trials)
            if (finalist := trials.find(without_defaults(values), True)) not in trials.configurations or not finalist:
                return  # it failed, or was no faster
            passed, failed = (level, failed) if finalist in trials.accurate else (passed, level)
            self._correct_passing_loss(finalist)

    def _correct_passing_loss(self, finalist: Trial) -> None:
        changed = self._trials.configurations[finalist].loss.changed_answers
        if changed and finalist.holdout_loss and self._passing < math.inf:
            # Half way, since a count of a few changed answers is itself uncertain.
            found = finalist.holdout_loss * self._trials.passing_loss / max(changed.points_lost, 1e-9)
            self._passing = math.sqrt(self._passing * min(found, 4 * self._passing))

    def _values(self, level: float, recovery: str) -> dict[str, Any]:
        return _on_top(self._base.values, _pruning(self._trials, level, self._method, recovery))

    def _level(self, base: Trial | None = None) -> float:
        """The share at which the loss would be the one aimed at, by a power law through the nearest trials."""
        first = self._screened[0]
        aim, spent = AIM * self._passing, (base or self._base).holdout_loss or 0
        power = 1 if first.result and first.result.facts["holdout.metric"] in _ADDITIVE else 2
        room = max(aim**power - (0 if self._is_screened_in_engine else spent**power), 0) ** (1 / power)
        if room in (0, math.inf):
            return self._rounded(min(room, self._most, 0.5))
        points = [(trial.values["prune"], max(trial.holdout_loss or 0, 1e-6)) for trial in self._screened]
        (share, loss), *others = sorted(points, key=lambda point: abs(math.log(point[1] / room)))
        growth = math.log(others[0][1] / loss) / math.log(others[0][0] / share) if others else GROWTH
        level = share * (room / loss) ** (1 / min(max(growth, 1.2), 6))
        return self._rounded(min(level, self._most, 0.2 + max(share for share, _ in points)))

    @staticmethod
    def _rounded(level: float) -> float:
        return round((level + 1e-9) // LEVEL_STEP * LEVEL_STEP, 2)

    def _converting_seconds(self) -> float:
        """With the refit, which the second level shows without the work that all levels share."""
        return self._trials.converting_seconds(self._base) + sum(trial.seconds for trial in self._screened[1:2])
