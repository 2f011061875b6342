"""The conversions that a search tries for a model that generates. Each takes a minute, so the likeliest go first."""

from collections.abc import Iterator

from pipeline.core.settings.groups import INTEGER_PRECISIONS
from pipeline.driver.search.scoring import new_trials, trials_to_score
from pipeline.driver.search.space import Values, is_narrow
from pipeline.driver.search.trials import Trial, Trials

_PYTORCH = ("eager", "compile")
# These are the precisions in the order in which they are tried. Any other comes after them.
_PRECISIONS = ("int8", "fp16", "int4", "default", "fp32")
# Each repair is added to those before it. It is tried only if the loss before is at most this many times the limit,
# since it was never seen to do more.
_REPAIRS: tuple[tuple[Values, float], ...] = (({"sensitive_in_int8": True}, 6), ({"block_size": 16}, 2))


def generation_conversions(trials: Trials, start: Values, engines: list[Values]) -> Iterator[list[Trial]]:
    """Yield a trial of each engine and precision, with repairs of those that are fast but lose too much."""

    def order(engine: Values) -> tuple[int, bool]:
        precision = engine["precision"]
        place = _PRECISIONS.index(precision) if precision in _PRECISIONS else len(_PRECISIONS)
        return place, engine["runtime"] in _PYTORCH

    # Compiling takes minutes, and the original is timed beside every trial anyway.
    last = [one for one in engines if one["runtime"] == "compile" or (one["runtime"] == "eager" and not is_narrow(one))]
    for engine in sorted((engine for engine in engines if engine not in last), key=order):
        if not _cannot_take_the_model(trials, engine):
            step = "narrow precisions" if is_narrow(engine) else "exact conversions"
            for (trial,) in new_trials(trials, step, [start | engine]):
                yield [trial]
                yield from trials_to_score(trials)
                yield from _repairs(trials, trial)
    leader = trials.leader
    if not (leader and trials.on_cpu and trials.rank(leader)[0] == 1):
        precision = leader.values.get("precision") if leader and not trials.on_cpu else None
        precision = "fp16" if precision in INTEGER_PRECISIONS else precision or "default"
        alike = [engine for engine in last if engine["precision"] == precision] or last
        yield from new_trials(trials, "PyTorch's runtimes", [start | engine for engine in alike])
        yield from trials_to_score(trials)


def _cannot_take_the_model(trials: Trials, engine: Values) -> bool:
    """Return whether this runtime has skipped the model in two precisions, or in fp32, and run it in none."""
    tried = [trial for trial in trials.ended if trial.values.get("runtime") == engine["runtime"] and trial.result]
    skipped = [trial for trial in tried if trial.result and trial.result.outcome == "skipped"]
    return len(skipped) == len(tried) and (len(skipped) > 1 or not all(is_narrow(one.values) for one in skipped))


def _repairs(trials: Trials, trial: Trial) -> Iterator[list[Trial]]:
    """Yield trials that mend a quantised model of ONNX Runtime GenAI, for as long as it would lead if it passed."""
    if trial.values.get("runtime") != "onnxruntime" or trial.values.get("precision") not in INTEGER_PRECISIONS:
        return
    for repair, reach in _REPAIRS:
        if "sensitive_in_int8" in repair and trial.values["precision"] == "int8":
            continue
        has_passed = trials.find(trial.values, is_scored=True) in trials.accurate
        if trial not in trials.configurations or has_passed or not trials.beats(trial, trials.leader):
            return
        if trial.holdout_loss is None or trial.holdout_loss > reach * trials.points:
            return
        for (repaired,) in new_trials(trials, "repair", [trial.values | repair]):
            yield [repaired]
            yield from trials_to_score(trials)
            trial = repaired
