"""A job's accuracy, by whichever evaluation it was given."""

from dataclasses import replace

from pipeline.measure.accuracy import prepare_exam, take_exam
from pipeline.measure.own_evaluation import evaluate_own
from pipeline.result import Measurement
from pipeline.settings import Settings
from pipeline.workload import Workload

_COMPARISONS = ("reference.", "top1_drop", "agreement")


def quality(setup: Workload, final: Workload, reference: Workload, settings: Settings, sweep: str) -> Measurement:
    if settings.data.evaluate:
        return evaluate_own(final, reference, settings, sweep)
    if settings.data.eval:
        return take_exam(prepare_exam(setup, settings), final, reference, settings)
    return Measurement()


def quality_alone(final: Workload, settings: Settings, sweep: str) -> Measurement:
    """With no unoptimised model at hand, nothing is said against it."""
    found = quality(final, final, final, settings, sweep)
    return replace(found, figures={k: v for k, v in found.figures.items() if not k.startswith(_COMPARISONS)})
