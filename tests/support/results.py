"""Results made up from given times, for the code that only reads them."""

import uuid
from dataclasses import replace

import numpy as np

from pipeline.core.results.interval import Interval
from pipeline.core.results.load import LoadRun, Serving
from pipeline.core.results.older_formats import migrated
from pipeline.core.results.race import Entrant, Race
from pipeline.core.results.result import UNCHANGED, Layer, Result, StageResult, Timing
from pipeline.core.settings import Settings
from pipeline.core.stats.proportions import paired_drop
from pipeline.core.stats.verdict import judged
from pipeline.driver.analysis.standings import configurations_by_machine
from pipeline.driver.decision.decide import decide
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.races import confirming_races
from pipeline.driver.report.answer import answer
from pipeline.driver.report.decided import Decided
from pipeline.driver.report.sentences import why_words

INT8 = {"runtime": "openvino", "precision": "int8"}
EXACT = {"runtime.relative_error": 1e-6}


def timing_of(ms, batch_size=1, spread=0.01, calls=30):
    times = ms * np.exp(np.random.default_rng(int(1000 * ms)).normal(0, spread, calls))
    rate = 1000 * batch_size / ms
    return Timing(
        device="cpu",
        clock="host",
        batch_size=batch_size,
        latency_ms=Interval(ms, ms * (1 - spread), ms * (1 + spread)),
        throughput=Interval(rate, rate * (1 - spread), rate * (1 + spread)),
        warmup_ms=[ms],
        turns_ms=[[time] for time in times.tolist()],
    )


def made_up(name, ms, *, spread=0.01, calls=30, cpu="Chip", settings=(), hardware=(), **fields):
    """A job that shares no workload with any other."""
    settings = Settings(**({"batch_size": 1, "device": "cpu", "threads": 2} | dict(settings))).plain()
    defaults = {
        "sweep": "s1",
        "index": 0,
        "started_at": 1e9,
        "ended_at": 1e9 + 1,
        "speedup": UNCHANGED,
        "layers": [Layer("fc.weight", 100, round(100 * settings["prune"]))],
        "timings": {"setup": timing_of(ms, settings["batch_size"], spread, calls)},
        "stages": [StageResult(name="setup", timing="setup", sparsity=settings["prune"])],
    }
    only_zeros = settings["prune_method"] in ("magnitude", "global", "2of4")
    figures = {"parameters": 100 if only_zeros else round(100 * (1 - settings["prune"]))} | fields.pop("figures", {})
    result = Result(
        figures=figures,
        format_version=1,
        id=uuid.uuid4().hex,
        name=name,
        outcome="done",
        experiment="inference",
        settings=settings,
        hardware={"cpu": cpu, "cores": "2", "threads": str(settings["threads"]), "gpu": "none", **dict(hardware)},
        **(defaults | fields),
    )
    return migrated(result)  # It makes typed scores of the flat figures.


def unoptimised_ms(batch_size):
    return 10 + 5 * batch_size


def paired(name, *, gain=None, load=1.0, error=0.01, settings=(), **fields):
    """A job as the stages leave it. `load` slows all of its process, and `gain` is its true speed-up."""
    size = dict(settings).get("batch_size", 1)

    def speedup(ratio):
        return judged(Interval(ratio, ratio / (1 + error), ratio * (1 + error)), 0.02)

    timings = {"setup": timing_of(load * unoptimised_ms(1))}
    steps = dict.fromkeys(("gpu_move", "batching", "pruning", "runtime", "timing_audit"), UNCHANGED)
    if size > 1:
        timings["batching"] = timing_of(load * unoptimised_ms(size), size)
        steps["batching"] = speedup(size * unoptimised_ms(1) / unoptimised_ms(size))
    if gain:
        changed = "pruning" if dict(settings).get("prune") else "runtime"
        timings[changed], steps[changed] = timing_of(load * unoptimised_ms(size) / gain, size), speedup(gain)
    stages = [StageResult(name="setup", timing="setup")]
    for stage, step in steps.items():
        stages.append(
            StageResult(name=stage, timing=stage if stage in timings else stages[-1].timing, step_speedup=step)
        )
    overall = speedup(gain) if gain else UNCHANGED
    return made_up(name, 1, settings=settings, timings=timings, stages=stages, speedup=overall, **fields)


def race_of(times_ms, **fields):
    """From pairs of a result and its time; a time of None could not be built."""
    entrants = [
        Entrant(
            result_id=r.id,
            name=r.name,
            timing=ms and timing_of(ms, r.final.batch_size),
            reason=None if ms else "It broke.",
        )
        for r, ms in times_ms
    ]
    return Race(**({"id": uuid.uuid4().hex[:12], "ended_at": 2e9, "entrants": entrants} | fields))


def too_busy(result):
    """The same job, with every round disturbed."""
    timings = {name: replace(t, disturbed_rounds=list(range(len(t.turns_ms)))) for name, t in result.timings.items()}
    return replace(result, timings=timings)


def top1(lost, gained, images):
    right = np.arange(images)
    drop = paired_drop(right >= gained, (right < gained) | (right >= gained + lost))
    return {"top1": 90 - drop.estimate, "reference.top1": 90, "eval_images": images, **drop.figures("top1_drop")}


def configurations(results, races=()):
    (here,) = configurations_by_machine(results, races).values()
    return here


def decided(results, races=(), **limits):
    return Decided.of(decide(results, races, Limits(**limits)), results, races)


def advice_on(results, races=(), **limits):
    (on,) = decide(results, races, Limits(**limits)).machines
    return on


def answer_on(results, races=(), **limits):
    decision = decide(results, races, Limits(**limits))
    return answer(decision.machines[0], decision.limits)


def outcome_of(results, races=(), **limits):
    """The winner's name, those of its ties, and why each other lost."""
    on = advice_on(results, races, **limits)
    reasons = {job.name: why_words(job) for job in on.jobs if job.status not in ("ship", "tie")}
    return on.winner and on.winner.name, [job.name for job in on.jobs if job.status == "tie"], reasons


def confirmed(results, times_ms, **limits):
    """The races that confirming asks for, when each job takes `times_ms` of its name there."""
    races = []
    for entrants in confirming_races(lambda: configurations(results, races), Limits(**limits)):
        times = [(entrant.result, times_ms(entrant.name)) for entrant in entrants]
        races.append(race_of(times, confirms=True, ended_at=2e9 + len(races)))
    return races


def load_run(rate, p99_ms, limit_ms=100, **fields):
    times = {"latency_mean_ms": p99_ms / 3, "latency_p50_ms": p99_ms / 4, "latency_p99_ms": p99_ms}
    usual = {"requests": 2000, "p99_bound_ms": p99_ms, "mean_batch": 1, "valid": p99_ms <= limit_ms}
    return LoadRun(rate=rate, **(times | usual | fields))


def served(name, p99_by_rate, **settings):
    """A server job, which was asked for the first of these rates."""
    runs, capacity = [load_run(*pair) for pair in p99_by_rate.items()], 1.1 * max(p99_by_rate)
    serving, first = Serving(Interval(capacity, capacity * 0.99, capacity * 1.01), runs), runs[0]
    figures = {f"server.{key}": getattr(first, key) for key in ("rate", "latency_p50_ms", "latency_p99_ms")}
    if most := serving.max_rate(100):
        figures |= {
            "server.max_rate": most.estimate,
            "server.max_rate_low": most.low,
            "server.max_rate_high": most.high,
        }
    settings |= {"scenario": "server", "rate": first.rate, "latency_limit_ms": 100}
    facts = {"server.valid": str(first.valid).lower()}
    return paired(name, settings=settings, server=serving, figures=figures, facts=facts)
