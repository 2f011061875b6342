"""A result as flat params, metrics and tags, under the names that users rely on."""

import json
import math
from dataclasses import asdict, replace
from typing import Any

from pipeline.core.results.race import Race
from pipeline.core.results.result import Result, Speedup
from pipeline.core.settings import flatten
from pipeline.driver.analysis.scale import steady_throughput


def settings(result: Result) -> dict[str, Any]:
    """The settings without this machine's folders, or the options of stages that were not listed."""
    kept = {key: value for key, value in result.settings.items() if key not in ("start_folder", "config_folder")}
    used = kept.get("stages", [])
    return kept | {"stage": {name: options for name, options in kept.get("stage", {}).items() if name in used}}


def params(result: Result) -> dict[str, str]:
    """Settings, hardware and versions as text, by dotted name."""
    values = flatten(settings(result)) | flatten({"hardware": result.hardware, "version": result.versions})
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}


def metrics(result: Result) -> dict[str, float]:
    """Every finite figure by its name in docs/reference.md. Empty unless the job is done."""
    if result.outcome != "done":
        return {}
    result = _without_false_speedups(result)
    final = result.final
    values: dict[str, float | None] = {
        "batch_size": final.batch_size,
        "prune": result.settings["prune"],
        "latency_ms": final.latency_ms.estimate,
        "latency_low_ms": final.latency_ms.low,
        "latency_high_ms": final.latency_ms.high,
        "latency_per_sample_ms": final.latency_per_sample_ms,
        "throughput": final.throughput.estimate,
        "throughput_low": final.throughput.low,
        "throughput_high": final.throughput.high,
        "rounds": len(final.turns_ms),
        "sparsity": result.stages[-1].sparsity,
        **_speedup("speedup", result.speedup),
        **_speedup("baseline.speedup", result.baseline_speedup),
        **result.figures,
    }
    for stage in result.stages:
        timing = result.timings[stage.timing]
        values |= {
            f"{stage.name}.latency_ms": timing.latency_ms.estimate,
            f"{stage.name}.latency_per_sample_ms": timing.latency_per_sample_ms,
            f"{stage.name}.throughput": timing.throughput.estimate,
            f"{stage.name}.sparsity": stage.sparsity,
            **_speedup(f"{stage.name}.step_speedup", stage.step_speedup),
        }
    return {key: _tidy(value) for key, value in values.items() if value is not None and math.isfinite(value)}


def _without_false_speedups(result: Result) -> Result:
    """A job that met too busy a machine shows no speed-up or verdict, not even that of an unchanged model."""
    if not result.was_too_busy:
        return result
    stages = [replace(stage, step_speedup=None) for stage in result.stages]
    return replace(result, stages=stages, speedup=None, baseline_speedup=None)


def _tidy(value: float) -> float:
    """Counts stay exact. Seven digits are more than any measurement has, and read better in a table."""
    return value if value == int(value) else float(f"{value:.7g}")


def _speedup(name: str, speedup: Speedup | None) -> dict[str, float]:
    return speedup.figures(name) if speedup else {}


def tags(result: Result) -> dict[str, str]:
    """The job's identity, outcome, verdicts and facts."""
    result = _without_false_speedups(result)
    values = {
        "kind": "job",
        "sweep": result.sweep,
        "job": result.name,
        "result_id": result.id,
        "cell": result.cell,
        "outcome": result.outcome,
        "reason": result.reason,
        "verdict": result.speedup.verdict if result.speedup else None,
        "baseline.verdict": result.baseline_speedup.verdict if result.baseline_speedup else None,
        "baseline.gate": result.gate,
        "disturbed": "true" if result.was_too_busy else None,
        "findings": ",".join(finding.name for finding in result.findings) or _no_findings(result),
    }
    for stage in result.stages:
        values[f"{stage.name}.clock"] = result.timings[stage.timing].clock
        values[f"{stage.name}.verdict"] = stage.step_speedup.verdict if stage.step_speedup else None
    return result.facts | {key: value for key, value in values.items() if value is not None}


def race_summary(race: Race) -> dict[str, Any]:
    """A race for JSON: each entrant's latency and throughput, without the raw samples."""
    entrants = []
    for entrant in race.entrants:
        outcome: dict[str, Any] = {"reason": entrant.reason}
        if race.was_too_busy:
            outcome = {"reason": entrant.reason or "The machine was too busy."}
        elif timing := entrant.timing:
            outcome = {"latency_ms": asdict(timing.steady_latency_ms), "throughput": steady_throughput(timing)}
        entrants.append({"name": entrant.name, "result_id": entrant.result_id, **outcome})
    return {"id": race.id, "ended_at": race.ended_at, "rounds": race.rounds, "entrants": entrants}


def _no_findings(result: Result) -> str | None:
    """`none` says that the audit looked; without an audit the tag is absent."""
    return "none" if any(stage.name == "timing_audit" for stage in result.stages) else None
