"""What a configuration loses against the model as the user brought it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pipeline.analysis.cells import cell_of, grouped
from pipeline.results.interval import Interval
from pipeline.results.metrics import OWN, QUALITY, Metric, metric_named
from pipeline.results.result import Result
from pipeline.settings.schema import PLACING_STAGES
from pipeline.stats.proportions import share_interval, unpaired_drop

# Relative errors of the outputs that are only rounding: for an fp32 engine, and for a stage of unknown precision.
FP32_ENGINE_ERROR, OWN_STAGE_ERROR = 1e-3, 1e-4
# On CUDA the unoptimised model's own convolutions round to TF32, with a step of 1e-3.
TF32_ERROR = 5e-3
# An own metric that is near zero moves by many times itself through rounding alone, but not by this much.
LEAST_REAL_CHANGE = 1e-3


@dataclass(frozen=True, kw_only=True)
class Drop:
    """Of one metric, in its own unit. Positive is worse."""

    metric: str
    before: float
    after: float
    amount: Interval
    samples: int | None = None  # None where there is no interval
    better: Literal["higher", "lower"] | None = "higher"  # with None, a change either way counts as a drop

    @property
    def has_direction(self) -> bool:
        return self.better is not None

    def points_behind(self, other: "Drop") -> float:
        """How much worse its unoptimised model scores than the other's; 0 if that cannot be told."""
        if not (self.better and other.point):
            return 0.0
        return (other.before - self.before) * (1 if self.better == "higher" else -1) / other.point

    @property
    def is_own(self) -> bool:
        return metric_named(self.metric).is_own

    @property
    def point(self) -> float:
        """One point in the metric's unit. An own metric's scale is unknown, so it is 1% of the unoptimised value."""
        return abs(self.before) / 100 if self.is_own else 1.0

    @property
    def points(self) -> float:
        lost = max(self.amount.estimate, 0)
        return lost / self.point if self.point else math.inf if lost else 0.0

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.after)

    @property
    def is_beyond_rounding(self) -> bool:
        return self.amount.low > max(self.point, LEAST_REAL_CHANGE)


@dataclass(frozen=True)
class Loss:
    """How much a configuration changes the model, and its measured drops by metric name."""

    changes: int  # to the model; none for the model as it was brought
    outputs_match: bool  # within fp32 rounding, on the inputs of the conversion's check
    drops: dict[str, Drop]
    is_at_chance: bool = False  # a score no better than guessing cannot fall, so agreement must hold too
    is_searched: bool = False  # it was pruned with `data.holdout`, as by a search that had many to choose from
    is_screened: bool = False  # with `screening`, so that it was never scored

    @property
    def headline(self) -> list[Drop]:
        """The task's first headline metric that was measured, or else all of the user's own."""
        built_in = [self.drops[metric.name] for metric in QUALITY if metric.is_headline and metric.name in self.drops]
        return built_in[: None if self.is_at_chance else 1] or [drop for drop in self.drops.values() if drop.is_own]

    @property
    def accuracy(self) -> Drop | None:
        """The headline drop, if it is scored against labels, and so compares between models."""
        return next((d for d in self.headline if not (d.is_own or metric_named(d.metric).is_relative)), None)

    @property
    def changed_answers(self) -> Drop | None:
        """The drop that is scored against the unoptimised model's answers."""
        return next((drop for drop in self.drops.values() if metric_named(drop.metric).is_relative), None)

    @property
    def is_exact(self) -> bool:
        return all(map(self.keeps, self.headline)) and self.outputs_match

    def behind(self, other: "Loss") -> tuple[float, Drop | None]:
        """By how many points, at worst, the other's unoptimised model beats this one's; and the other's drop there."""
        pairs = [(drop, other.drops[drop.metric]) for drop in self.headline if drop.metric in other.drops]
        return max(
            ((ours.points_behind(theirs), theirs) for ours, theirs in pairs), key=lambda p: p[0], default=(0.0, None)
        )

    def keeps(self, drop: Drop | None) -> bool:
        """Matching outputs lose nothing, however few the samples, unless the user's data show that they do."""
        return not self.changes or (self.outputs_match and not (drop and drop.is_beyond_rounding))

    @property
    def points(self) -> float:
        """The worst headline drop; infinite if unknown."""
        return 0.0 if self.is_exact else max((drop.points for drop in self.headline), default=math.inf)


def losses_of(done: Sequence[Result]) -> dict[str, Loss]:
    """What each result loses against the model as it was brought, by result id."""
    losses = {}
    for results in grouped(done, _model_and_data).values():
        brought = _as_brought(results)
        for result in results:
            changes, match = _changes(result)
            if _is_shortened(result, results):
                changes, match = changes + 1, False
            if result.settings.get("input_shape") == brought.settings.get("input_shape"):
                is_at_chance = any(finding.name == "chance_accuracy" for finding in result.findings)
                is_searched = bool(result.settings["prune"] and result.settings["data"].get("holdout"))
                loss = Loss(changes, match, _drops(result), is_at_chance, is_searched)
            else:
                loss = Loss(changes + 1, False, _drops_across_sizes(result, brought))
            losses[result.id] = replace(loss, is_screened=result.settings.get("screening", False))
    return losses


def _model_and_data(result: Result) -> str:
    keys = ("model", "weights", "inputs", "data.eval", "data.limit")
    return repr([item for item in sorted(cell_of(result.settings).items()) if item[0].startswith(keys)])


def _as_brought(results: Sequence[Result]) -> Result:
    """Where the input size is swept: the model's own size if that is among them, else the largest."""

    def rank(result: Result) -> tuple[bool, int, bool]:
        shape = result.settings.get("input_shape") or []
        is_scored = any(name.startswith("reference.") for name in result.figures)
        return str(shape) == result.facts.get("model_input_shape"), math.prod(shape), is_scored

    return max(results, key=rank)


def _is_shortened(result: Result, alike: Sequence[Result]) -> bool:
    """Whether its `length` changes answers: as its data showed, or else if a longer one was swept beside it."""
    if any(name.startswith("reference.") for name in result.figures):
        return "length_changes_answers" in result.facts
    return (result.settings.get("length") or math.inf) < max(r.settings.get("length") or math.inf for r in alike)


def _changes(result: Result) -> tuple[int, bool]:
    """How many things were changed, and whether the outputs still match."""
    settings, figures = result.settings, result.figures
    idle = {stage.name for stage in result.stages if stage.step_speedup and stage.step_speedup.verdict == "unchanged"}
    own_stages = [
        name
        for name in settings["stages"]
        if name not in (*PLACING_STAGES, *idle)
        and not settings["stage"][name]["_target_"].startswith("pipeline.stages.")
    ]
    in_fp32 = settings["precision"] in ("default", "fp32")
    asked = [settings["runtime"] != "eager", not in_fp32, settings["channels_last"], settings.get("cuda_graph", False)]
    conversions = 0 if "runtime" in idle else sum(asked)
    error = figures.get("runtime.relative_error", 0 if figures.get("agreement") == 100 else math.inf)
    match = (
        not settings["prune"]
        and (
            not conversions
            or (in_fp32 and error <= (TF32_ERROR if result.final.device.startswith("cuda") else FP32_ENGINE_ERROR))
        )
        and (not own_stages or figures.get("output_error", math.inf) <= OWN_STAGE_ERROR)
    )
    return bool(settings["prune"]) + conversions + len(own_stages), match


def _drops(result: Result) -> dict[str, Drop]:
    drops = [_drop(metric, result.figures) for metric in QUALITY if metric.name in result.figures]
    return {drop.metric: drop for drop in drops if drop} | _own_drops(result, result)


def _drop(metric: Metric, figures: Mapping[str, float]) -> Drop | None:
    name, after, samples = metric.name, figures[metric.name], int(figures.get("eval_images", 0)) or None
    if metric.is_relative and metric.is_share:
        amount = share_interval(100 - after, samples) if samples else None
        return Drop(metric=name, before=100, after=after, amount=amount, samples=samples) if amount else None
    sign = 1 if metric.better == "higher" else -1
    if f"{name}_drop" in figures:
        lost = figures[f"{name}_drop"]
    elif f"reference.{name}" in figures:
        lost = sign * (figures[f"reference.{name}"] - after)
    else:
        return None
    amount = Interval(lost, figures.get(f"{name}_drop_low", lost), figures.get(f"{name}_drop_high", lost))
    samples = samples if f"{name}_drop_high" in figures else None
    return Drop(
        metric=name, before=after + sign * lost, after=after, amount=amount, samples=samples, better=metric.better
    )


def _drops_across_sizes(result: Result, brought: Result) -> dict[str, Drop]:
    """Results keep no answers by sample, so these have the wider interval of two separate scores."""
    drops = {}
    for metric in QUALITY:
        before, after = brought.figures.get(f"reference.{metric.name}"), result.figures.get(metric.name)
        if before is not None and after is not None and metric.is_share:
            samples = int(result.figures["eval_images"])
            amount = unpaired_drop(*((before, after) if metric.better == "higher" else (after, before)), samples)
            drops[metric.name] = Drop(metric=metric.name, before=before, after=after, amount=amount, samples=samples)
    return drops | _own_drops(result, brought)


def _own_drops(result: Result, brought: Result) -> dict[str, Drop]:
    figures, data, drops = result.figures, result.settings["data"], {}
    for metric in (key.removeprefix("reference.") for key in brought.figures if key.startswith(f"reference.{OWN}")):
        name, before = metric.removeprefix(OWN), brought.figures[f"reference.{metric}"]
        if metric not in figures:  # it was NaN or infinite, which is as bad as a score can be
            drops[metric] = Drop(metric=metric, before=before, after=math.nan, amount=Interval(*[math.inf] * 3))
            continue
        change = figures[metric] - before
        is_paired = brought is result and f"eval_samples.{name}" in figures
        low, high = (figures[f"eval_change_{end}.{name}"] for end in ("low", "high")) if is_paired else (change, change)
        higher, lower = (name in data.get(key, ()) for key in ("higher_is_better", "lower_is_better"))
        if higher or lower:
            amount = Interval(-change, -high, -low) if higher else Interval(change, low, high)
        else:
            amount = Interval(abs(change), max(low, -high, 0), max(high, -low))
        samples = int(figures[f"eval_samples.{name}"]) if is_paired else None
        drops[metric] = Drop(
            metric=metric,
            before=before,
            after=figures[metric],
            amount=amount,
            samples=samples,
            better="higher" if higher else "lower" if lower else None,
        )
    return drops
