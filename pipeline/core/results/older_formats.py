"""Results of earlier releases. They are brought up to date as they are read, so no other code knows how they differ.

Nothing that a result holds is changed or removed. It only gains what today's results have.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pipeline.core.identity import Identity
from pipeline.core.results.interval import Interval
from pipeline.core.results.metrics import OWN, Metric, own_metric
from pipeline.core.results.result import Measurement, Result
from pipeline.core.results.scores import LEFT_OUT_AS_SEEN, SEEN_BY_FIT, Score
from pipeline.core.settings.schema import Settings

# Results that do not declare their metrics could have these, and those of `data.evaluate`. Each group is one task's.
_UNDECLARED_METRICS = (
    (
        Metric("top1", "top-1", "%", "higher", is_headline=True, is_share=True),
        Metric("top5", "top-5", "%", "higher", is_share=True),
        Metric("agreement", "agreement", "%", "higher", is_headline=True, is_relative=True, is_share=True),
    ),
    (Metric("cosine", "cosine", "%", "higher", is_headline=True, is_relative=True, digits=2),),
    (
        Metric("wer", "WER", "%", "lower", is_headline=True, digits=2),
        Metric("word_agreement", "word agreement", "%", "higher", is_headline=True, is_relative=True, digits=2),
    ),
    (Metric("output_match", "output match", "%", "higher", is_headline=True, is_relative=True, digits=2),),
)
# A rebuilt conversion counts as the same one if its error is within this share of the stored error.
_SAME_ERROR = 0.05
# It also does if the two errors differ by no more than this, which fp32 rounding can explain.
_ROUNDING_ERROR = 1e-4
# A repeated training counts as the same one if each loss is within this share of the stored loss.
_SAME_LOSS = 1e-3


def migrated(result: Result) -> Result:
    """Return the result with all that today's results have. One that has it all comes back as it is."""
    result = replace(result, settings=_with_defaults(result.settings, Settings().plain()))
    if result.metrics:
        return result
    metrics = _metrics_of(result)
    scores = []
    for metric in metrics:
        if score := _score_in(result.figures, metric):
            scores.append(score)
    facts = dict(result.facts)
    if _was_scored_on_seen_samples(result):
        facts[SEEN_BY_FIT] = "true"
    return replace(result, metrics=metrics, scores=scores, facts=facts)


def why_not_recognisable(result: Result) -> str | None:
    """Return why a rebuilt model cannot be checked against a result with older hashes, or None if it can."""
    if result.identity is None:
        return "it stored none of the model's outputs"
    is_recovered = result.settings["prune"] and result.settings["recovery"] != "none"
    # Only a training with a fixed number of steps can be repeated, and its losses then show that it was.
    steps = result.settings["stage"].get("pruning", {}).get("finetune", {}).get("max_steps")
    if is_recovered and not (steps and result.curve):
        return "it stored none of the recovered model's outputs"
    return None


def differences_from(result: Result, rebuilt: Measurement) -> list[str]:
    """Return the parts in which a rebuilt model fails to reproduce what a result of an earlier release stored."""
    assert result.identity and rebuilt.identity
    differences = _behaviour_of(result.identity).changes(_behaviour_of(rebuilt.identity))
    if rebuilt.layers != result.layers:
        differences.append("pruning")
    stored_losses = [loss for _, loss in result.curve]
    new_losses = [loss for _, loss in rebuilt.curve]
    if not _are_close(stored_losses, new_losses, _SAME_LOSS, 0):
        differences.append("recovery")
    stored_error = result.figures.get("runtime.relative_error", 0)
    new_error = rebuilt.figures.get("runtime.relative_error", 0)
    if not _are_close([stored_error], [new_error], _SAME_ERROR, _ROUNDING_ERROR):
        differences.append("runtime")
    return differences


def _behaviour_of(identity: Identity) -> Identity:
    """Return the identity's behaviour alone, without the hash that ends the name of each dataset.

    Earlier releases computed that hash in another way, so the names would never match with it.
    """
    behaviour = {}
    for name, sketches in identity.behaviour.items():
        name_without_hash = name.split(" ")[0] if name.startswith("data.") else name
        behaviour[name_without_hash] = sketches
    return Identity(behaviour=behaviour)


def _are_close(ours: Sequence[float], theirs: Sequence[float], share: float, floor: float) -> bool:
    """Return whether the series are equally long, and each pair differs by at most `share` or at most `floor`."""
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(math.isclose(*pair, rel_tol=share, abs_tol=floor) for pair in pairs)


def _with_defaults(stored: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stored settings with every missing key at its default, also within sections."""
    settings = dict(stored)
    for name, default in defaults.items():
        if isinstance(default, dict) and isinstance(stored.get(name), dict):
            settings[name] = _with_defaults(stored[name], default)
        else:
            settings.setdefault(name, default)
    return settings


def _metrics_of(result: Result) -> list[Metric]:
    """Return the metrics of a result that does not declare them, going by the names of its figures."""
    names = dict.fromkeys(name.removeprefix("reference.") for name in result.figures)
    metrics: list[Metric] = []
    for task_metrics in _UNDECLARED_METRICS:
        if any(metric.name in names for metric in task_metrics):
            metrics.extend(task_metrics)
    data = result.settings["data"]
    own_names = (name.removeprefix(OWN) for name in names if name.startswith(OWN))
    return metrics + [own_metric(name, data["higher_is_better"], data["lower_is_better"]) for name in own_names]


def _score_in(figures: Mapping[str, float], metric: Metric) -> Score | None:
    """Return the score that these flat figures hold, or None if they have no comparison on the metric."""
    name = metric.name
    if name not in figures:
        return None
    after = figures[name]
    before = 100.0 if metric.is_relative else figures.get(f"reference.{name}")
    samples = figures.get("eval_images")
    change = None
    sign = -1 if metric.better == "higher" else 1
    if metric.is_own and f"eval_samples.{metric.label}" in figures:
        change = Interval(*(figures[f"eval_change{end}.{metric.label}"] for end in ("", "_low", "_high")))
        samples = figures[f"eval_samples.{metric.label}"]
    elif metric.is_relative and metric.is_share:
        # This imports SciPy, which commands that read no result must not wait for.
        from pipeline.core.stats.proportions import share_interval

        if not samples:
            return None
        change = share_interval(100 - after, int(samples)).times(-1)
    elif f"{name}_drop" in figures:
        before = after - sign * figures[f"{name}_drop"]
        if f"{name}_drop_high" in figures:
            change = Interval(*(figures[f"{name}_drop{end}"] for end in ("", "_low", "_high"))).times(sign)
    if before is None:
        return None
    return Score(
        kind=metric,
        before=before,
        after=after,
        change=change,
        samples=int(samples) if samples else None,
        left_out=int(figures.get("eval_skipped", 0)),
    )


def _was_scored_on_seen_samples(result: Result) -> bool:
    """Return whether the model was scored on samples that it had been fitted to.

    Earlier releases scored such samples like any other, and only added a `data_overlap` finding.
    """
    settings = result.settings
    is_static_int8 = settings["precision"] == "int8" and settings["quantization"] == "static"
    is_fitted = is_static_int8 or (settings["prune"] and settings["recovery"] != "none")
    overlaps = any(finding.name == "data_overlap" for finding in result.findings)
    return bool(is_fitted and overlaps and LEFT_OUT_AS_SEEN not in result.figures)
