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
# A conversion is taken to be the same one if its error is within this share of the stored one, or only fp32 rounding.
_SAME_ERROR, _ROUNDING_ERROR = 0.05, 1e-4
_SAME_LOSS = 1e-3


def migrated(result: Result) -> Result:
    """Return the result with all that today's results have. One that has it all comes back as it is."""
    result = replace(result, settings=_with_defaults(result.settings, Settings().plain()))
    if result.metrics:
        return result
    metrics = _metrics_of(result)
    scores = [score for metric in metrics if (score := _score_in(result.figures, metric))]
    facts = result.facts | ({SEEN_BY_FIT: "true"} if _was_scored_on_seen_samples(result) else {})
    return replace(result, metrics=metrics, scores=scores, facts=facts)


def why_not_recognisable(result: Result) -> str | None:
    """Return why no rebuilt model could be shown to be that of a result whose hashes are of an earlier release."""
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
    if not _are_close([loss for _, loss in result.curve], [loss for _, loss in rebuilt.curve], _SAME_LOSS, 0):
        differences.append("recovery")
    stored_error, new_error = ([one.figures.get("runtime.relative_error", 0)] for one in (result, rebuilt))
    if not _are_close(stored_error, new_error, _SAME_ERROR, _ROUNDING_ERROR):
        differences.append("runtime")
    return differences


def _behaviour_of(identity: Identity) -> Identity:
    """The names of datasets end in a hash, which is left out since it is no longer computed in that way."""
    behaviour = identity.behaviour.items()
    return Identity(behaviour={name.split(" ")[0] if name.startswith("data.") else name: it for name, it in behaviour})


def _are_close(ours: Sequence[float], theirs: Sequence[float], share: float, floor: float) -> bool:
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(math.isclose(*pair, rel_tol=share, abs_tol=floor) for pair in pairs)


def _with_defaults(stored: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(stored)
    for name, default in defaults.items():
        if isinstance(default, dict) and isinstance(stored.get(name), dict):
            settings[name] = _with_defaults(stored[name], default)
        else:
            settings.setdefault(name, default)
    return settings


def _metrics_of(result: Result) -> list[Metric]:
    names = dict.fromkeys(name.removeprefix("reference.") for name in result.figures)
    metrics = [metric for task in _UNDECLARED_METRICS if any(one.name in names for one in task) for metric in task]
    data = result.settings["data"]
    own_names = (name.removeprefix(OWN) for name in names if name.startswith(OWN))
    return metrics + [own_metric(name, data["higher_is_better"], data["lower_is_better"]) for name in own_names]


def _score_in(figures: Mapping[str, float], metric: Metric) -> Score | None:
    """Return the score that these flat figures hold, or None if they have no comparison on the metric."""
    name = metric.name
    if name not in figures:
        return None
    after, before = figures[name], 100.0 if metric.is_relative else figures.get(f"reference.{name}")
    samples, change = figures.get("eval_images"), None
    sign = -1 if metric.better == "higher" else 1
    if metric.is_own and f"eval_samples.{metric.label}" in figures:
        change = Interval(*(figures[f"eval_change{end}.{metric.label}"] for end in ("", "_low", "_high")))
        samples = figures[f"eval_samples.{metric.label}"]
    elif metric.is_relative and metric.is_share:
        # This brings SciPy, which commands that read no result must not wait for.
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
    return Score(kind=metric, before=before, after=after, change=change, samples=int(samples) if samples else None)


def _was_scored_on_seen_samples(result: Result) -> bool:
    """Samples that a model was fitted to were scored like any other, and a finding said so."""
    settings = result.settings
    is_static_int8 = settings["precision"] == "int8" and settings["quantization"] == "static"
    is_fitted = is_static_int8 or (settings["prune"] and settings["recovery"] != "none")
    overlaps = any(finding.name == "data_overlap" for finding in result.findings)
    return bool(is_fitted and overlaps and LEFT_OUT_AS_SEEN not in result.figures)
