"""The order of a search. Each stage yields lists of trials, and goes on once those have ended."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pipeline.core.settings.values import is_idle
from pipeline.driver.search.gpu_step import gpu_conversions
from pipeline.driver.search.pruning_step import given_pruning, pruning_stage
from pipeline.driver.search.scoring import finalists, last_finalists, new_trials
from pipeline.driver.search.space import ENGINE, INT8, PRUNING, Values, engine_of, is_narrow
from pipeline.driver.search.trials import Trial, Trials

# On a CPU these are slow to try, and seldom beat an engine; they come last, and only if no narrow precision has passed.
_SELDOM_BEST_ON_A_CPU = ("eager", "compile")
# Past this time for one sample, a batch gains little and costs many seconds to time.
SLOW_SAMPLE_SECONDS = 0.06
# A batch size is not tried if timing it would take more than this share of the budget.
TIMING_SHARE = 0.15
FLOAT_SHARES = (0.1, 0.3)


def search(trials: Trials, engines: list[Values]) -> Iterator[list[Trial]]:
    """`engines` are those that this machine can run, as far as that is known."""
    start = _start(trials)
    exact = [engine for engine in engines if not is_narrow(engine)]
    first = next((engine for engine in exact if engine["runtime"] == "eager"), (exact or engines)[0])
    yield from new_trials(trials, "start", [start | first])

    if trials.on_cpu:
        yield from _cpu_conversions(trials, start, engines)
    else:
        yield from gpu_conversions(trials, [start | engine for engine in engines])
        yield from _repair_int8(trials)
    yield from _tune(trials)
    yield from pruning_stage(trials)
    yield from last_finalists(trials)


def _cpu_conversions(trials: Trials, start: Values, engines: list[Values]) -> Iterator[list[Trial]]:
    has_engine = any(engine["runtime"] not in _SELDOM_BEST_ON_A_CPU for engine in engines)
    last = [engine for engine in engines if has_engine and engine["runtime"] in _SELDOM_BEST_ON_A_CPU]
    exact = [engine for engine in engines if not is_narrow(engine) and engine not in last]
    yield from new_trials(trials, "exact conversions", [start | engine for engine in exact])
    narrow = _worth_narrowing(trials, [engine for engine in engines if is_narrow(engine) and engine not in last])
    yield from new_trials(trials, "narrow precisions", [start | engine for engine in narrow])
    yield from finalists(trials)
    yield from _repair_int8(trials)
    if not (trials.leader and is_narrow(trials.leader.values)):
        yield from new_trials(trials, "PyTorch's runtimes", [start | engine for engine in last])
        yield from finalists(trials)


def _start(trials: Trials) -> dict[str, Any]:
    space, is_slow = trials.space, trials.budget.profile.sample_seconds > SLOW_SAMPLE_SECONDS
    usual = 1 if is_slow or trials.limits.ranks_by == "latency" or trials.limits.max_latency_ms is not None else 8
    batch_size = min(space.values("batch_size", [usual]), key=lambda size: abs(math.log(size / usual)))
    others = {key: values[0] for key, values in space.given.items() if key not in (*ENGINE, *INT8, *PRUNING)}
    if shapes := space.given.get("input_shape"):  # drops are against the largest
        others["input_shape"] = max(shapes, key=lambda shape: math.prod(shape or [math.inf]))
    is_pruned = 0 not in space.values("prune", [0])
    return others | {"batch_size": batch_size} | (given_pruning(trials)[0] if is_pruned else {})


def _worth_narrowing(trials: Trials, engines: list[Values]) -> list[Values]:
    """Without runtimes that could not take the model at all. Static int8 first, and the faster runtime first."""
    in_fp32 = {
        trial.values.get("runtime", "eager"): trial for trial in reversed(trials.ended) if not is_narrow(trial.values)
    }

    def promise(engine: Values) -> tuple[bool, bool, float]:
        speedup = in_fp32[engine["runtime"]].speedup if engine["runtime"] in in_fp32 else 1
        return engine["precision"] != "int8", engine.get("quantization") == "dynamic", -speedup

    def is_refused(trial: Trial | None) -> bool:
        return trial is not None and trial not in trials.configurations and not trial.is_dropped

    return sorted((engine for engine in engines if not is_refused(in_fp32.get(engine["runtime"]))), key=promise)


def _repair_int8(trials: Trials) -> Iterator[list[Trial]]:
    """For the fastest int8 that lost too much: other ranges, and then ever more sensitive layers in float."""
    int8 = [trial for trial in trials.ended if trial.values.get("precision") == "int8" and not trial.is_finalist]
    screened = [t for t in int8 if t in trials.configurations and t.holdout_loss is not None]
    unpassed = [t for t in screened if trials.find(t.values, True) not in trials.accurate]
    lossy = [t for t in unpassed if trials.beats(t, trials.leader, by=1.1)]
    damaged = [t for t in int8 if t.result and t.result.cause == "wrong_answers"]
    if trials.leader and trials.leader.values.get("precision") == "int8":
        damaged = []
    if not (broken := [*sorted(lossy, key=trials.rank), *damaged]) or not trials.budget.profile.calibration_samples:
        return
    values, least = dict(broken[0].values), broken[0].holdout_loss or math.inf
    repairs: list[Values] = [{"int8.ranges": ranges} for ranges in trials.space.values("int8.ranges", ["mean"])]
    repairs += [{"int8.float_share": share} for share in sorted(trials.space.values("int8.float_share", FLOAT_SHARES))]
    for repair in repairs:
        if "int8.ranges" in repair and values.get("quantization") == "dynamic":
            continue
        for stage in new_trials(trials, "int8 repair", [values | dict(repair)]):
            yield stage
            yield from finalists(trials)
            (trial,) = stage
            if trial in trials.configurations and not trials.beats(trial, trials.leader):
                return  # it has passed, or has become too slow to matter
            if "int8.ranges" in repair and (trial.holdout_loss or math.inf) < least:
                values |= repair


def _tune(trials: Trials) -> Iterator[list[Trial]]:
    """Batch sizes for the best two engines, since the order of engines can turn with it; then the other keys."""
    two = list({repr(engine_of(t.values)): t for t in reversed([*trials.hopefuls()])}.values())
    two = sorted(two, key=trials.rank)[:2]
    two = [trial for trial in two if not trials.beats(two[0], trial, by=1.5)] or two[:1]
    yield from new_trials(
        trials, "batch sizes", [{**t.values, "batch_size": size} for t in two for size in _batch_sizes(trials, t)]
    )
    own: dict[str, Any] = {"threads": [None, *filter(None, [trials.on_cpu and trials.budget.profile.threads // 2])]}
    others = {key: values for key, values in trials.space.given.items() if key not in (*ENGINE, *PRUNING, "batch_size")}
    for key, values in (own | others).items():
        for best in islice(trials.hopefuls(), 1):
            if not is_idle(key, best.values):
                yield from new_trials(trials, key, [{**best.values, key: value} for value in values])
    yield from finalists(trials)


def _batch_sizes(trials: Trials, trial: Trial) -> list[int]:
    if given := trials.space.given.get("batch_size"):
        return sorted(given)
    configuration, limits, budget = trials.configurations[trial], trials.limits, trials.budget
    sizes = [1, 8, 32, *([] if configuration.result.final.device == "cpu" else [128])]
    if limits.max_latency_ms is not None:  # the largest power of two that would fit were batching no gain, and the next
        fitting = limits.max_latency_ms / configuration.rough_latency_ms(limits.percentile) * trial.batch_size
        largest = min(2 ** int(math.log2(max(fitting, 0.5)) // 1), sizes[-1])
        sizes = sorted({int(n) for n in (min(largest, 8), largest, min(2 * largest, sizes[-1])) if n >= 1})
    elif trials.limits.ranks_by == "latency":
        sizes = [] if trials.rank(trial)[0] == 1 else [2, 4, *sizes[1:]]
    return [size for size in sizes if budget.timing(size) < TIMING_SHARE * budget.seconds]
