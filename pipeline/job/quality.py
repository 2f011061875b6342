"""A job's accuracy, by whichever evaluation it was given."""

from dataclasses import replace

from pipeline.job.chain import resolve_stage
from pipeline.quality.classification import evaluate, open_eval_set
from pipeline.quality.own_evaluation import evaluate_own
from pipeline.results.result import Measurement
from pipeline.runtimes.verification import relative_error, timed_outputs
from pipeline.settings import Settings
from pipeline.workload import Workload

_COMPARISONS = ("reference.", "top1_drop", "top5_drop", "agreement")


def quality(setup: Workload, final: Workload, reference: Workload, settings: Settings, sweep: str) -> Measurement:
    if settings.data.evaluate:
        return evaluate_own(final, reference, settings, sweep)
    if settings.data.eval:
        return evaluate(open_eval_set(setup, settings), final, reference, settings)
    return Measurement()


def output_error(final: Workload, reference: Workload, settings: Settings) -> Measurement:
    """How far a user's own stages moved the outputs for the timed inputs. Engines are checked when they are built."""
    has_own_stage = not all(resolve_stage(name, settings).is_built_in for name in settings.stages[1:])
    if settings.prune or not has_own_stage or final.does_same_work_as(reference):
        return Measurement()
    error = relative_error(timed_outputs(final), timed_outputs(reference))
    return Measurement(figures={} if error is None else {"output_error": error})


def quality_alone(final: Workload, settings: Settings, sweep: str) -> Measurement:
    """With no unoptimised model at hand, nothing is said against it."""
    found = quality(final, final, final, settings, sweep)
    return replace(found, figures={k: v for k, v in found.figures.items() if not k.startswith(_COMPARISONS)})
