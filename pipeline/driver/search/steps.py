"""The order of a search. Each step yields lists of trials, and goes on once those have ended."""

import math
from collections.abc import Iterator
from typing import Any

from pipeline.core.results.result import has_int8_units
from pipeline.core.settings.values import is_idle
from pipeline.driver.search.generation_step import generation_conversions
from pipeline.driver.search.gpu_step import gpu_conversions
from pipeline.driver.search.pruning_step import given_pruning, pruning_trials, will_prune_structures
from pipeline.driver.search.scoring import last_trials_to_score, new_trials, trials_to_score
from pipeline.driver.search.space import ENGINE, INT8, PRUNING, Values, engine_of, is_narrow
from pipeline.driver.search.trials import Trial, Trials

# On a CPU these are slow to try, and seldom beat an engine; they come last, and only if no narrow precision has passed.
_SELDOM_BEST_ON_A_CPU = ("eager", "compile")
# Past this time for one sample, a batch gains little and costs many seconds to time.
SLOW_SAMPLE_SECONDS = 0.06
# A batch size is not tried if timing it would take more than this share of the budget.
TIMING_SHARE = 0.15
# Engines that are unlikely to win are tried only if this share of the time is left.
LEFT_FOR_OTHER_ENGINES = 0.3
# Fewer threads can be faster only for a call that takes less than this for each thread.
BRIEF_MS_PER_THREAD = 1.5
# A repair of int8 keeps these shares of the model in float, the smaller first.
FLOAT_SHARES = (0.1, 0.3)


def search(trials: Trials, engines: list[Values]) -> Iterator[list[Trial]]:
    """Yield the trials of a whole search, a list at a time. Each list must have ended before the next is taken.

    `engines` are those that this machine can run, as far as that is known.
    """
    start = _start_values(trials)
    if trials.budget.profile.generates:
        yield from generation_conversions(trials, start, engines)
    else:
        yield from _conversions(trials, start, engines)
    yield from _tune(trials)
    yield from pruning_trials(trials)
    is_pruned = trials.leader is not None and trials.leader.values.get("prune")
    has_time = trials.budget.left > LEFT_FOR_OTHER_ENGINES * trials.budget.seconds
    if _likeliest_engines(trials, engines) and has_time and not is_pruned:
        # These may have been put off for the sake of pruning, which has come to nothing.
        yield from _cpu_conversions(trials, start, engines)
    yield from last_trials_to_score(trials)


def _conversions(trials: Trials, start: Values, engines: list[Values]) -> Iterator[list[Trial]]:
    """Yield the first trial, which shows the device, and then the conversions that suit that device."""
    exact = [engine for engine in engines if not is_narrow(engine)]
    first = next((engine for engine in exact if engine["runtime"] == "eager"), (exact or engines)[0])
    yield from new_trials(trials, "start", [start | first])

    if trials.on_cpu:
        for engine in _likeliest_engines(trials, engines):
            yield from new_trials(
                trials, "narrow precisions" if is_narrow(engine) else "exact conversions", [start | engine]
            )
        yield from trials_to_score(trials)
        if not (trials.leader and is_narrow(trials.leader.values) and _likeliest_engines(trials, engines)):
            yield from _cpu_conversions(trials, start, engines)
    else:
        yield from gpu_conversions(trials, [start | engine for engine in engines])
        yield from _repair_int8(trials)


def _likeliest_engines(trials: Trials, engines: list[Values]) -> list[Values]:
    """Return the few engines to try before a transformer is pruned on a CPU. It is empty for any other search.

    Pruning gains more than the other engines would. OpenVINO's int8 keeps up only where the CPU has units for it.
    """
    first = trials.ended[0].result
    if not (first and trials.on_cpu and will_prune_structures(trials)):
        return []
    runtimes = ("onnxruntime", "openvino") if has_int8_units(first.hardware) else ("onnxruntime",)
    likeliest = [
        engine
        for engine in engines
        if engine["runtime"] in runtimes
        and (not is_narrow(engine) or (engine["precision"], engine.get("quantization")) == ("int8", "static"))
    ]
    return sorted(likeliest, key=is_narrow)


def _cpu_conversions(trials: Trials, start: Values, engines: list[Values]) -> Iterator[list[Trial]]:
    """Yield the trials that convert the model for a CPU: exact conversions first, and then narrow precisions."""
    has_engine = any(engine["runtime"] not in _SELDOM_BEST_ON_A_CPU for engine in engines)
    last = [engine for engine in engines if has_engine and engine["runtime"] in _SELDOM_BEST_ON_A_CPU]
    exact = [engine for engine in engines if not is_narrow(engine) and engine not in last]
    yield from new_trials(trials, "exact conversions", [start | engine for engine in exact])
    narrow = _worth_narrowing(trials, [engine for engine in engines if is_narrow(engine) and engine not in last])
    yield from new_trials(trials, "narrow precisions", [start | engine for engine in narrow])
    yield from trials_to_score(trials)
    yield from _repair_int8(trials)
    is_short_of_time = any(trial.was_out_of_time for trial in trials.ended)
    if not (trials.leader and (is_narrow(trials.leader.values) or is_short_of_time)):
        yield from new_trials(trials, "PyTorch's runtimes", [start | engine for engine in last])
        yield from trials_to_score(trials)


def _start_values(trials: Trials) -> dict[str, Any]:
    """Return the values that the first trials share, which are all but those of the engine."""
    space = trials.space
    is_slow = trials.budget.profile.sample_seconds > SLOW_SAMPLE_SECONDS
    usual = 1 if is_slow or trials.limits.ranks_by == "latency" or trials.limits.max_latency_ms is not None else 8
    batch_size = min(space.values("batch_size", [usual]), key=lambda size: abs(math.log(size / usual)))
    start = {key: values[0] for key, values in space.given.items() if key not in (*ENGINE, *INT8, *PRUNING)}
    if shapes := space.given.get("input_shape"):
        # Drops in accuracy are measured against the largest shape.
        start["input_shape"] = max(shapes, key=lambda shape: math.prod(shape or [math.inf]))
    start["batch_size"] = batch_size
    if 0 not in space.values("prune", [0]):
        start |= given_pruning(trials)[0]
    return start


def _worth_narrowing(trials: Trials, engines: list[Values]) -> list[Values]:
    """Return the engines in the order to try them, without those whose runtime could not take the model in fp32.

    Static int8 comes first, and among equals the runtime that was faster in fp32.
    """
    in_fp32 = {
        trial.values.get("runtime", "eager"): trial for trial in reversed(trials.ended) if not is_narrow(trial.values)
    }

    def order(engine: Values) -> tuple[bool, bool, float]:
        speedup = in_fp32[engine["runtime"]].speedup if engine["runtime"] in in_fp32 else 1
        return engine["precision"] != "int8", engine.get("quantization") == "dynamic", -speedup

    def is_refused(trial: Trial | None) -> bool:
        return trial is not None and trial not in trials.configurations and not trial.is_dropped

    return sorted((engine for engine in engines if not is_refused(in_fp32.get(engine["runtime"]))), key=order)


def _repair_int8(trials: Trials) -> Iterator[list[Trial]]:
    """Yield trials that repair the fastest int8 model that lost too much.

    They try other calibration ranges first, and then keep more and more of the sensitive layers in float.
    """
    int8 = [trial for trial in trials.ended if trial.values.get("precision") == "int8" and not trial.is_scored]
    # Without held-out samples, only its score can show that a trial lost too much.
    screened = [
        trial
        for trial in int8
        if trial in trials.configurations
        and (trial.holdout_loss is not None or trials.find(trial.values, is_scored=True) in trials.configurations)
    ]
    not_passed = [trial for trial in screened if trials.find(trial.values, is_scored=True) not in trials.accurate]
    fast_but_lossy = [trial for trial in not_passed if trials.beats(trial, trials.leader, by=1.1)]
    damaged = [trial for trial in int8 if trial.result and trial.result.cause == "wrong_answers"]
    if trials.leader and trials.leader.values.get("precision") == "int8":
        damaged = []
    broken = [*sorted(fast_but_lossy, key=trials.rank), *damaged]
    if not broken or not trials.budget.profile.metrics:
        return
    values = dict(broken[0].values)
    unrepaired_loss = broken[0].holdout_loss or math.inf
    repairs: list[Values] = [{"int8.ranges": ranges} for ranges in trials.space.values("int8.ranges", ["mean"])]
    repairs += [{"int8.float_share": share} for share in sorted(trials.space.values("int8.float_share", FLOAT_SHARES))]
    for repair in repairs:
        if "int8.ranges" in repair and values.get("quantization") == "dynamic":
            continue
        for step_trials in new_trials(trials, "int8 repair", [values | dict(repair)]):
            yield step_trials
            yield from trials_to_score(trials)
            (trial,) = step_trials
            if trial in trials.configurations and not trials.beats(trial, trials.leader):
                return  # It has passed, or has become too slow to matter.
            if "int8.ranges" in repair and (trial.holdout_loss or math.inf) < unrepaired_loss:
                values |= repair


def _tune(trials: Trials) -> Iterator[list[Trial]]:
    """Yield trials with other batch sizes for the best two engines, and then with other values of the other keys.

    Two engines are tried because their order can change with the batch size.
    """
    # The order is reversed so that each engine's best trial is the one that stays in the dict.
    best_by_engine = {repr(engine_of(trial.values)): trial for trial in reversed(list(trials.promising()))}
    best_two = sorted(best_by_engine.values(), key=trials.rank)[:2]
    close = [trial for trial in best_two if not trials.beats(best_two[0], trial, by=1.5)] or best_two[:1]
    resized = [{**trial.values, "batch_size": size} for trial in close for size in _batch_sizes(trials, trial)]
    yield from new_trials(trials, "batch sizes", resized)

    thread_counts: list[int | None] = [None]
    threads = trials.budget.profile.threads
    best = next(trials.promising(), None)
    is_brief = best is not None and trials.configurations[best].rough_latency_ms() < BRIEF_MS_PER_THREAD * threads
    if trials.on_cpu and threads > 1 and is_brief and not trials.budget.profile.generates:
        thread_counts.append(threads // 2)
    own: dict[str, Any] = {"threads": thread_counts}
    others = {key: values for key, values in trials.space.given.items() if key not in (*ENGINE, *PRUNING, "batch_size")}
    for key, values in (own | others).items():
        best = next(trials.promising(), None)
        if best is not None and not is_idle(key, best.values):
            yield from new_trials(trials, key, [{**best.values, key: value} for value in values])
    yield from trials_to_score(trials)


def _batch_sizes(trials: Trials, trial: Trial) -> list[int]:
    """Return the batch sizes to try for this trial: the user's, or else those that suit the limits and the time."""
    if given := trials.space.given.get("batch_size"):
        return sorted(given)
    configuration = trials.configurations[trial]
    limits = trials.limits
    budget = trials.budget
    sizes = [1, 8, 32]
    if configuration.result.final.device != "cpu":
        sizes.append(128)
    if limits.max_latency_ms is not None:
        # The largest power of two that would fit if batching saved nothing is safe, and the next one may fit too.
        fitting = limits.max_latency_ms / configuration.rough_latency_ms(limits.percentile) * trial.batch_size
        largest = min(2 ** int(math.log2(max(fitting, 0.5)) // 1), sizes[-1])
        sizes = sorted({int(n) for n in (min(largest, 8), largest, min(2 * largest, sizes[-1])) if n >= 1})
    elif trials.limits.ranks_by == "latency":
        sizes = [] if trials.rank(trial)[0] == 1 else [2, 4, *sizes[1:]]
    return [size for size in sizes if budget.timing(size) < TIMING_SHARE * budget.seconds]
