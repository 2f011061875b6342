"""What a configuration loses against the model as the user brought it."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from pipeline.core.results.interval import Interval
from pipeline.core.results.result import ClassCount, Result
from pipeline.core.results.scores import LEFT_OUT_AS_SEEN, SEEN_BY_FIT, Score
from pipeline.core.settings.keys import Affects
from pipeline.core.settings.schema import PLACING_STAGES
from pipeline.core.settings.values import affecting, changed_values, key_named, written_values
from pipeline.core.stats.proportions import surely_halved, unpaired_drop
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.analysis.links import as_brought_rank

# For an fp32 engine, a relative error of the outputs up to this is only rounding.
FP32_ENGINE_ERROR = 1e-3
# For a stage of the user's own, whose precision is unknown, a relative error up to this is only rounding.
OWN_STAGE_ERROR = 1e-4
# On CUDA the unoptimised model's own convolutions round to TF32, with a step of 1e-3.
TF32_ERROR = 5e-3
# An own metric that is near zero moves by many times itself through rounding alone, but not by this much.
LEAST_REAL_CHANGE = 1e-3
# Where the outputs match, a drop of up to this many points is put down to rounding.
ROUNDING_POINTS = 0.1


@dataclass(frozen=True, kw_only=True)
class Loss:
    """How much a configuration changes the model, and its scores by metric name."""

    # This counts the changes to the model. The model as it was brought has none.
    changes: int
    # The outputs match within fp32 rounding, on the inputs of the conversion's check.
    outputs_match: bool
    scores: dict[str, Score]
    # These classes surely lost over half of their right answers.
    lost_classes: list[ClassCount] = field(default_factory=list)
    # These metrics were NaN or infinite, unlike the original's.
    not_finite: list[str] = field(default_factory=list)
    # The score is no better than guessing. It cannot fall, so agreement must hold too.
    is_at_chance: bool = False
    # It was pruned with `data.holdout`, as by a search that had many jobs to choose from.
    is_searched: bool = False
    # It ran with `screening`, so it was never scored.
    is_screened: bool = False
    # Its input is not of the original's size, so its scores are against another job's.
    is_resized: bool = False
    # It is resized, and no job of the original's size finished.
    lacks_original: bool = False
    # It has no scores, because it was fitted to the samples that would give them.
    was_seen_by_fit: bool = False

    @property
    def headline(self) -> list[Score]:
        """The task's first headline metric that was measured, or else all of the user's own."""
        built_in = [score for score in self.scores.values() if score.kind.is_headline]
        if not built_in:
            return [score for score in self.scores.values() if score.kind.is_own]
        return built_in if self.is_at_chance else built_in[:1]

    @property
    def accuracy(self) -> Score | None:
        """The headline score, if it is against labels, and so compares between models."""
        return next((score for score in self.headline if not (score.kind.is_own or score.kind.is_relative)), None)

    @property
    def changed_answers(self) -> Score | None:
        """The score that is against the original's answers."""
        return next((score for score in self.scores.values() if score.kind.is_relative), None)

    @property
    def is_exact(self) -> bool:
        """Whether it loses nothing: the model is unchanged, or its outputs match and no score says otherwise."""
        return self.keeps(None) and all(map(self.keeps, self.headline)) and not self.not_finite

    @property
    def points(self) -> float:
        """The worst drop of a headline metric, in points. It is infinite if it is unknown."""
        if self.is_exact:
            return 0.0
        if self.not_finite:
            return math.inf
        return max((score.points_lost for score in self.headline), default=math.inf)

    def keeps(self, score: Score | None) -> bool:
        """Return whether it needs no evidence on a metric. Matching outputs need none, unless the data show a loss."""
        if not self.changes:
            return True
        is_lossy = score is not None and score.drop.estimate > max(ROUNDING_POINTS * score.point, LEAST_REAL_CHANGE)
        return self.outputs_match and not is_lossy

    def points_behind(self, other: "Loss") -> tuple[float, str | None]:
        """Return by how many points the other's original beats this one's at worst, and on which metric."""
        shared = [score for score in self.headline if score.metric in other.scores]
        gaps = [(score.points_behind(other.scores[score.metric]), score.metric) for score in shared]
        return max(gaps, default=(0.0, None))


def losses_of(results: Sequence[Result]) -> dict[str, Loss]:
    """Return what each finished result loses against the model as it was brought, by result id."""
    losses = {}
    for alike in grouped(results, model_and_data).values():
        done = [result for result in alike if result.outcome == "done"]
        if not done:
            continue
        brought = _as_brought(done, alike)
        # A job that did not finish has only the settings that it was given, so without a length it tells nothing.
        sized = [result for result in alike if result.outcome == "done" or result.settings["length"]]
        longest = max(result.settings["length"] or math.inf for result in sized)
        for result in done:
            losses[result.id] = _loss(result, brought, _is_shortened(result, longest))
    return losses


def _loss(result: Result, brought: Result, is_shortened: bool) -> Loss:
    """Return what the result loses against `brought`, the job that ran the model as the user brought it."""
    changes, outputs_match = _changes(result)
    is_resized = result.settings["input_shape"] != brought.settings["input_shape"]
    if is_shortened:
        changes += 1
    if is_resized:
        changes += 1
    original = brought if is_resized else result
    scores = _scores_across_sizes(result, brought) if is_resized else result.scores
    if not changes:
        scores = [replace(score, change=Interval(0, 0, 0)) for score in scores]
    was_seen_by_fit = SEEN_BY_FIT in result.facts
    return Loss(
        changes=changes,
        outputs_match=outputs_match and not (is_shortened or is_resized),
        scores={} if was_seen_by_fit else {score.metric: score for score in scores},
        lost_classes=_lost_classes(result, original),
        not_finite=[metric.name for metric in original.metrics if _lacks(result, metric.name)],
        is_at_chance=any(finding.name == "chance_accuracy" for finding in result.findings),
        is_searched=bool(result.settings["prune"] and result.settings["data"]["holdout"]),
        is_screened=result.settings["screening"],
        is_resized=is_resized,
        lacks_original=is_resized and brought.outcome != "done",
        was_seen_by_fit=was_seen_by_fit,
    )


def _lacks(result: Result, metric: str) -> bool:
    """Return whether the job was scored, yet has no figure for the metric, as when that was NaN."""
    return metric not in result.figures and f"reference.{metric}" in result.figures


def _lost_classes(result: Result, original: Result) -> list[ClassCount]:
    """Return the classes that surely lost over half of the right answers that the original gave."""
    counts = result.classes
    if original is not result:
        if result.figures.get("eval_images") != original.figures.get("eval_images") or "top1" not in result.figures:
            return []
        before = {count.name: count.right_before for count in original.classes}
        counts = [replace(count, right_before=before.get(count.name, 0)) for count in counts]
    return [counts[index] for index in surely_halved([(count.right_before, count.right_after) for count in counts])]


def model_and_data(result: Result) -> Hashable:
    """Return a key that is the same for jobs whose scores are of one model on the same samples."""
    values = written_values(result.settings)
    model = {name: value for name, value in affecting(values, Affects.MODEL).items() if name != "seed"}
    return frozenset(model.items()), values["data.eval"], values["data.evaluate"], values["data.limit"]


def _as_brought(done: Sequence[Result], everyone: Sequence[Result]) -> Result:
    """Return the job at the original input size: the model's own size if that was swept, or else the largest.

    That holds even if no job of that size finished, so that a smaller one never passes for the original.
    """

    def rank(result: Result) -> tuple[float, ...]:
        is_scored = any(name.startswith("reference.") for name in result.figures)
        has_all_samples = LEFT_OUT_AS_SEEN not in result.figures
        return *as_brought_rank(result)[:2], result.outcome == "done", is_scored, has_all_samples

    unfinished = [result for result in everyone if result.outcome != "done" and result.settings["input_shape"]]
    return max([*done, *(replace(result, facts=done[0].facts) for result in unfinished)], key=rank)


def _is_shortened(result: Result, longest: float) -> bool:
    """Return whether its `length` changes answers: as its data showed, or else if a longer one was swept beside it."""
    if any(name.startswith("reference.") for name in result.figures):
        return "length_changes_answers" in result.facts
    return (result.settings["length"] or math.inf) < longest


def _changes(result: Result) -> tuple[int, bool]:
    """Return how many changes the job made to the model, and whether the outputs still match."""
    settings = result.settings
    figures = result.figures
    idle = {stage.name for stage in result.stages if stage.step_speedup and stage.step_speedup.verdict == "unchanged"}
    own_stages = [
        name
        for name in settings["stages"]
        if name not in (*PLACING_STAGES, *idle)
        and not settings["stage"][name]["_target_"].startswith("pipeline.stages.")
    ]
    in_fp32 = settings["precision"] in ("default", "fp32")
    asked = changed_values(affecting(written_values(settings), Affects.CONVERSION))
    # A key that only refines another, as `quantization` does, is no further change. Nor is naming fp32.
    counted = [name for name in asked if key_named(name).needs is None and not (name == "precision" and in_fp32)]
    conversions = 0 if "runtime" in idle else len(counted)
    error = figures.get("runtime.relative_error", 0 if figures.get("agreement") == 100 else math.inf)
    tolerance = TF32_ERROR if result.final.device.startswith("cuda") else FP32_ENGINE_ERROR
    conversion_matches = not conversions or (in_fp32 and error <= tolerance)
    own_stages_match = not own_stages or figures.get("output_error", math.inf) <= OWN_STAGE_ERROR
    changes = conversions + len(own_stages)
    if settings["prune"]:
        return changes + 1, False
    return changes, conversion_matches and own_stages_match


def _scores_across_sizes(result: Result, brought: Result) -> list[Score]:
    """Return the scores of a resized job against those of the job at the original size.

    Results keep no answers by sample, so these have the wider interval of two separate scores, or none.
    """
    originals = {score.metric: score.before for score in brought.scores}
    scores = []
    for score in result.scores:
        if score.metric not in originals or score.kind.is_relative:
            continue
        before = originals[score.metric]
        change = None
        if score.kind.is_share and score.samples:
            change = unpaired_drop(before, score.after, score.samples).times(-1)
        scores.append(replace(score, before=before, change=change))
    return scores
