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
    """Return the job's settings, without its local folders and without the options of stages that it did not list."""
    kept = {key: value for key, value in result.settings.items() if key not in ("start_folder", "config_folder")}
    listed_stages = kept.get("stages", [])
    return kept | {"stage": {name: options for name, options in kept.get("stage", {}).items() if name in listed_stages}}


def params(result: Result) -> dict[str, str]:
    """Return the job's settings, hardware and versions as text, by dotted name."""
    values = flatten(settings(result)) | flatten({"hardware": result.hardware, "version": result.versions})
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}


def metrics(result: Result) -> dict[str, float]:
    """Return every finite figure under its name in docs/reference.md. An unfinished job has only its settings."""
    if result.outcome != "done":
        return {name: result.settings[name] for name in ("batch_size", "prune") if name in result.settings}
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
        **_speedup_figures("speedup", result.speedup),
        **_speedup_figures("baseline.speedup", result.baseline_speedup),
        **result.figures,
    }
    for stage in result.stages:
        timing = result.timings[stage.timing]
        values |= {
            f"{stage.name}.latency_ms": timing.latency_ms.estimate,
            f"{stage.name}.latency_per_sample_ms": timing.latency_per_sample_ms,
            f"{stage.name}.throughput": timing.throughput.estimate,
            f"{stage.name}.sparsity": stage.sparsity,
            **_speedup_figures(f"{stage.name}.step_speedup", stage.step_speedup),
        }
    return {key: _rounded(value) for key, value in values.items() if value is not None and math.isfinite(value)}


def _without_false_speedups(result: Result) -> Result:
    """Return the result without any speed-up if the machine was too busy, not even that of an unchanged model."""
    if not result.was_too_busy:
        return result
    stages = [replace(stage, step_speedup=None) for stage in result.stages]
    return replace(result, stages=stages, speedup=None, baseline_speedup=None)


def _rounded(value: float) -> float:
    """Return a whole number exactly, and any other with seven digits.

    Seven digits are more than any measurement has, and read better in a table.
    """
    return value if value == int(value) else float(f"{value:.7g}")


def _speedup_figures(name: str, speedup: Speedup | None) -> dict[str, float]:
    return speedup.figures(name) if speedup else {}


def tags(result: Result) -> dict[str, str]:
    """Return the job's identity, outcome, verdicts and facts as tags."""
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
        "findings": ",".join(finding.name for finding in result.findings) or _no_findings_tag(result),
    }
    for stage in result.stages:
        values[f"{stage.name}.clock"] = result.timings[stage.timing].clock
        values[f"{stage.name}.verdict"] = stage.step_speedup.verdict if stage.step_speedup else None
    return result.facts | {key: value for key, value in values.items() if value is not None}


def race_summary(race: Race) -> dict[str, Any]:
    """Return a race as plain values for JSON: each entrant's latency and throughput, without the raw samples."""
    entrants = []
    for entrant in race.entrants:
        outcome: dict[str, Any] = {"reason": entrant.reason}
        if race.was_too_busy:
            outcome = {"reason": entrant.reason or "The machine was too busy."}
        elif timing := entrant.timing:
            outcome = {"latency_ms": asdict(timing.steady_latency_ms), "throughput": steady_throughput(timing)}
        entrants.append({"name": entrant.name, "result_id": entrant.result_id, **outcome})
    return {"id": race.id, "ended_at": race.ended_at, "rounds": race.rounds, "entrants": entrants}


def _no_findings_tag(result: Result) -> str | None:
    """Return the `findings` tag of a job that has none: "none" if it was audited, or else None to omit the tag."""
    return "none" if any(stage.name == "timing_audit" for stage in result.stages) else None
