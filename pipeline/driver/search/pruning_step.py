"""The step that prunes the best model. It finds without labels how much can go, then converts and scores that.

A level is the share of the weights that is removed. A probe is a trial that serves only to choose the level.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

from pipeline.core.entry_points import STRUCTURES, structures_in
from pipeline.driver.search.scoring import new_trials, trials_to_score
from pipeline.driver.search.space import DEFAULTS, ENGINE, INT8, PRUNING, Values, is_narrow, without_defaults
from pipeline.driver.search.trials import Trial, Trials

# This key limits the time that a pruned model has to recover.
SECONDS = "stage.pruning.finetune.max_seconds"
# This key names the engine in which the prunable structures are timed.
TIMED_IN = "stage.pruning.timed_in"
# Removing less than this share of the weights is not worth a loss.
LEAST_LEVEL = 0.08
# Levels are multiples of this, since a smaller difference is lost in the timing's noise.
LEVEL_STEP = 0.02
# The loss grows about as this power of the share that is removed, until two trials say otherwise.
GROWTH = 2.5
# The search aims at this share of the loss that would pass, to leave a margin.
AIM = 0.95
# Removing a share of the weights saves about this much of that share of the time.
TIME_PER_WEIGHT = 0.8
# A refit takes about this share of the first probe, which also does the work that all levels have in common.
REFIT_SHARE = 0.3
# At most this many levels are probed for each method, since each probe prunes the model anew.
MOST_LEVELS = 3
# At most this many pruned models are scored for each method, so that the evaluation data is not overfitted.
MOST_SCORED = 3
# Removing channels costs several points for a tenth of the time, so it is tried only where that much may be lost.
POINTS_FOR_CHANNELS = 5
# Pruning will not make a model this many times as fast.
OUT_OF_REACH = 5
# These losses are squares of an error, so those of two changes add up. The others add as errors do.
_ADDITIVE = ("cosine", "word_agreement", "value_match")


def given_pruning(trials: Trials) -> list[dict[str, Any]]:
    """Return the values for every way of pruning by the shares that the user listed, the gentlest first."""
    space = trials.space
    recoveries = space.values("recovery", ["refit" if trials.budget.profile.calibration_samples else "none"])
    shares = sorted(share for share in space.values("prune", [0.1, 0.3, 0.5]) if share)
    return [
        _pruning_values(trials, share, method, recovery)
        for share, method, recovery in product(shares, _methods(trials) or ["channels"], recoveries)
        if method != "2of4" or share == 0.5
    ]


def pruning_trials(trials: Trials) -> Iterator[list[Trial]]:
    """Yield trials that prune the best model by the user's shares, or else as far as the held-out samples allow."""
    base = trials.leader or next(iter(trials.ranked), None)
    given = trials.space.given
    if base is None or trials.rank(base)[0] > OUT_OF_REACH:
        return
    unpruned = {key: value for key, value in base.values.items() if key not in (*PRUNING, SECONDS)}
    can_adapt = trials.budget.holdout and trials.points < math.inf and "2of4" not in _methods(trials)
    if "prune" in given or (not can_adapt and given.keys() & PRUNING.keys()):
        yield from new_trials(
            trials, "pruning", [_with_pruning(unpruned, pruning) for pruning in given_pruning(trials)]
        )
        yield from trials_to_score(trials)
    elif trials.budget.holdout and not trials.budget.profile.generates:
        for method in _methods(trials):
            yield from _Levels(trials, base, method).search()


def will_prune_structures(trials: Trials) -> bool:
    """Return whether the search is going to look for a level at which to remove neurons, heads and blocks."""
    is_free = not trials.space.given.keys() & PRUNING.keys()
    return is_free and bool(trials.budget.holdout) and "+".join(STRUCTURES) in _methods(trials)


def _methods(trials: Trials) -> list[str]:
    """Return the pruning methods to try: those that the user gave, or else those that suit the model."""
    profile = trials.budget.profile
    suitable = []
    if profile.feedforward_share > 2 * LEAST_LEVEL:
        suitable.append("+".join(STRUCTURES))
    else:
        if profile.block_share > LEAST_LEVEL:
            suitable.append("layers")
        if trials.points >= POINTS_FOR_CHANNELS:
            suitable.append("channels")
    return list(trials.space.values("prune_method", suitable))


def _pruning_values(trials: Trials, share: float, method: str, recovery: str) -> dict[str, Any]:
    """Return the values that prune by this share and method, with a time limit for a refit or for fine-tuning."""
    values: Values = {"prune": share, "prune_method": method, "recovery": recovery}
    # A refit gets the higher limit, since it uses only a part of its time, while fine-tuning uses all of it.
    seconds = {"refit": 0.4, "finetune": 0.25}.get(recovery, 0) * trials.budget.seconds
    if seconds:
        values[SECONDS] = math.ceil(seconds)
    return values


def _with_pruning(base: Values, pruning: Values) -> Values:
    """Return the base's values with pruning added. Where structures are timed, they are timed in the base's engine."""
    engine = "/".join(base.get(key, DEFAULTS[key]) for key in ("runtime", "precision", "quantization"))
    is_timed = structures_in(pruning["prune_method"]) and pruning["recovery"] in ("refit", "finetune")
    values = base | pruning
    if is_timed:
        values[TIMED_IN] = engine
    return without_defaults(values)


def _removed_share(trial: Trial) -> float:
    """Return the share of the weights that the trial did remove."""
    return (trial.result and trial.result.figures.get("pruned_fraction")) or trial.values["prune"]


class _Levels:
    """The search for one method's level. Levels are probed in PyTorch where possible, which spares conversions."""

    def __init__(self, trials: Trials, base: Trial, method: str) -> None:
        self._trials = trials
        self._base = base
        self._method = method
        recoveries = trials.space.values("recovery", ["refit"])
        self._recovery = min(recoveries, key=["refit", "batchnorm", "finetune", "none"].index)
        profile = trials.budget.profile
        reach = {"feedforward": profile.feedforward_share, "layers": profile.block_share}
        self._highest_level = 0.9 * (max(reach.get(part, 0) for part in method.split("+")) or 1)
        self._screened: list[Trial] = []
        # A model may lose this much on the held-out samples. The changed answers of each scored trial correct it.
        self._passing_loss = trials.passing_loss

    def search(self) -> Iterator[list[Trial]]:
        """Yield the probes, and then the trials that convert and score the model at the level that they suggest."""
        trials = self._trials
        level = min(0.3 if "feedforward" in self._method else 0.1, self._rounded_down(self._highest_level))
        if not level:
            return
        for _ in range(MOST_LEVELS):
            if self._probe_that_gives(level):
                break
            values = self._values(level, self._recovery)
            in_pytorch = without_defaults(values | {key: DEFAULTS[key] for key in (*ENGINE, *INT8)})
            trial = Trial("pruning level", in_pytorch if trials.space.permits(in_pytorch) else values)
            if trials.seconds_for(trial) < self._converting_seconds(level):
                break
            yield [trial]
            if trial.holdout_loss is None:
                break
            self._screened.append(trial)
            # A trial without the base's conversion was only a probe.
            trial.is_dropped = trial.values != values
            level = self._estimated_level()
            is_near_a_probe = any(abs(level - probe.values["prune"]) < 3 * LEVEL_STEP for probe in self._screened)
            if level < LEAST_LEVEL or is_near_a_probe:
                break
        if self._screened:
            self._base = self._best_base()
            yield from self._convert_and_score()

    def _probe_that_gives(self, level: float) -> Trial | None:
        """Return a probe whose model this level would give again. Whole blocks go, however little is asked for."""
        for probe in self._screened:
            asked, removed = probe.values["prune"], _removed_share(probe)
            if abs(removed - asked) > LEVEL_STEP and (
                level <= removed if removed > asked else removed <= level <= asked
            ):
                return probe
        return None

    def _best_base(self) -> Trial:
        """Return the trial whose conversion is likely to be the fastest once it is pruned.

        A slower conversion that loses less can end up faster, since it leaves more room for pruning.
        """
        if self._is_screened_in_engine:
            return self._base

        def without_conversion(trial: Trial) -> Values:
            return {key: value for key, value in trial.values.items() if key not in (*ENGINE, *INT8)}

        def pruned_ms(trial: Trial) -> float:
            unpruned_ms = self._trials.configurations[trial].rough_latency_ms()
            return unpruned_ms * (1 - TIME_PER_WEIGHT * self._estimated_level(base=trial))

        alike = [
            trial
            for trial in self._trials.promising()
            if without_conversion(trial) == without_conversion(self._base) and trial.holdout_loss is not None
        ]
        return min([self._base, *alike], key=pruned_ms)

    @property
    def _is_screened_in_engine(self) -> bool:
        """Whether the probes ran in a narrow precision, so that their losses include that of the conversion."""
        return is_narrow(self._screened[0].values)

    def _convert_and_score(self) -> Iterator[list[Trial]]:
        """Yield trials that convert and score the pruned model, at levels between those that passed and failed."""
        trials = self._trials
        passed_level = 0.0
        failed_level = 1.0
        for _ in range(MOST_SCORED):
            seconds_left = trials.seconds_for(Trial("pruning", self._values(LEAST_LEVEL, "refit")))
            level = min(self._estimated_level(), round(failed_level - 2 * LEVEL_STEP, 2))
            level = self._probed_level_near(level, is_hurried=seconds_left < self._converting_seconds(level))
            is_worth_trying = max(LEAST_LEVEL, passed_level + LEVEL_STEP) - 1e-9 <= level <= self._highest_level
            if seconds_left < self._converting_seconds(level) or not is_worth_trying:
                return
            if probe := self._probe_that_gives(level):
                level = probe.values["prune"]
                if (probe.holdout_loss or 0) > trials.most_loss or not passed_level < level < failed_level:
                    return
            values = self._values(level, self._recovery)
            for step_trials in new_trials(trials, "pruning", [values]):
                yield step_trials
                if passed_level and (step_trials[0].holdout_loss or 0) > self._passing_loss:
                    # It is further from the original than is likely to pass.
                    step_trials[0].is_dropped = True
            yield from trials_to_score(trials)
            scored = trials.find(without_defaults(values), is_scored=True)
            if scored is None or scored not in trials.configurations:
                return  # The job failed, or was not worth scoring.
            if scored in trials.accurate:
                passed_level = level
            else:
                failed_level = level
            self._correct_passing_loss(scored)

    def _probed_level_near(self, level: float, is_hurried: bool) -> float:
        """Return a probe's level in place of one that is a little higher, since that probe's model is in the cache."""
        lowest = 0 if is_hurried else level - 1.5 * LEVEL_STEP
        probed = [probe.values["prune"] for probe in self._screened]
        return max((one for one in probed if lowest <= one <= level), default=level)

    def _correct_passing_loss(self, scored: Trial) -> None:
        """Move the held-out loss that would pass towards what this trial's changed answers imply."""
        changed = self._trials.configurations[scored].loss.changed_answers
        if changed and scored.holdout_loss and self._passing_loss < math.inf:
            # It moves only half way, since a count of a few changed answers is itself uncertain.
            found = scored.holdout_loss * self._trials.passing_loss / max(changed.points_lost, 1e-9)
            self._passing_loss = math.sqrt(self._passing_loss * min(found, 4 * self._passing_loss))

    def _values(self, level: float, recovery: str) -> dict[str, Any]:
        return _with_pruning(self._base.values, _pruning_values(self._trials, level, self._method, recovery))

    def _estimated_level(self, base: Trial | None = None) -> float:
        """Return the level that would give the loss that is aimed at, by a power law through the nearest probes."""
        first = self._screened[0]
        aim = AIM * self._passing_loss
        conversion_loss = (base or self._base).holdout_loss or 0
        if self._is_screened_in_engine:
            conversion_loss = 0  # The probes' losses include it already.
        power = 1 if first.result and first.result.facts["holdout.metric"] in _ADDITIVE else 2
        # Pruning may cost what the conversion has left of the aim.
        room = max(aim**power - conversion_loss**power, 0) ** (1 / power)
        if room in (0, math.inf):
            return self._rounded_down(min(room, self._highest_level, 0.5))
        points = [(_removed_share(trial), max(trial.holdout_loss or 0, 1e-6)) for trial in self._screened]
        (share, loss), *others = sorted(points, key=lambda point: abs(math.log(point[1] / room)))
        growth = GROWTH
        if others and others[0][0] != share:
            other_share, other_loss = others[0]
            growth = math.log(other_loss / loss) / math.log(other_share / share)
        level = share * (room / loss) ** (1 / min(max(growth, 1.2), 6))
        return self._rounded_down(min(level, self._highest_level, 0.2 + max(share for share, _ in points)))

    @staticmethod
    def _rounded_down(level: float) -> float:
        return round((level + 1e-9) // LEVEL_STEP * LEVEL_STEP, 2)

    def _converting_seconds(self, level: float) -> float:
        """Return the seconds that it takes to convert the model at this level, and to refit it unless a probe has."""
        seconds = self._trials.converting_seconds(self._base)
        if not self._screened or any(probe.values["prune"] == level for probe in self._screened):
            return seconds
        first, *later = self._screened
        return seconds + (later[0].seconds if later else REFIT_SHARE * first.seconds)
