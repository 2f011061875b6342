"""A job's accuracy, by whichever evaluation it was given."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from pipeline.core import entry_points
from pipeline.core.cache import Cache
from pipeline.core.results.cutoffs import Cutoffs
from pipeline.core.results.result import Measurement, Speedup
from pipeline.core.settings import Settings
from pipeline.data.calibration import Calibration, is_calibrated, open_calibration
from pipeline.data.dataset import Dataset
from pipeline.data.kinds import open_dataset
from pipeline.models.probe import call_model
from pipeline.runtimes.verification import timed_outputs
from pipeline.tasks.classification import Classification
from pipeline.tasks.common.choice import task_type
from pipeline.tasks.common.class_scores import NoClassifier
from pipeline.tasks.common.evaluation import Evaluation, evaluate
from pipeline.tasks.common.holdout import holdout_loss
from pipeline.tasks.common.own_evaluation import OwnEvaluation
from pipeline.tasks.common.task import Fit, Task
from pipeline.tasks.output_match import OutputMatch
from pipeline.worker.steps.chain import resolve_stage
from pipeline.workload import Workload
from pipeline.workload.tensors import relative_error, tensors_in

# Each answer has many tokens, so a few of them show whether a conversion is ruined.
SCREENED_ANSWERS = 4


def evaluation_of(setup: Workload, settings: Settings, sweep: str = "", is_fitted: bool = False) -> Evaluation | None:
    """Return the evaluation that `data.evaluate` or `data.eval` asks for, checked against the model.

    Without either, it is on the samples of `data.holdout`, and without those it is None.
    `is_fitted` says that the model to be scored has learnt from `data.calibration`.
    """
    data, project = settings.data, settings.project
    if data.evaluate:
        return OwnEvaluation(data, settings.seed, project, (sweep, settings.input_shape, settings.inputs), is_fitted)
    if not (data.eval or data.holdout):
        return None
    calibration = open_calibration(setup, data, settings.seed, project)
    kind = task_type(setup.source.task) or Classification
    cache = _cache_for(settings)
    with _blaming_the_task(settings):
        if not data.eval:
            return _task_on(kind, setup, cache, None, calibration.unseen())
        dataset = open_dataset("data.eval", data.eval, setup, data, project)
        return _task_on(kind, setup, cache, Fit(calibration, is_fitted), dataset)


def held_out_loss(
    setup: Workload, final: Workload, reference: Workload, settings: Settings, speedup: Speedup | None, cutoffs: Cutoffs
) -> Measurement:
    """Return the loss on the samples of `data.holdout`. It is empty without them, or for too slow a model."""
    data = settings.data
    # Nothing is fitted to a model that generates, so a search may screen it on a few samples of data.eval.
    screens_on_eval = bool(final.new_tokens and settings.screening and data.eval)
    if not (data.holdout or screens_on_eval) or final.does_same_work_as(reference):
        return Measurement()
    if speedup and speedup.high < cutoffs.least_speedup:
        return Measurement()
    if screens_on_eval:
        dataset = open_dataset("data.eval", str(data.eval), setup, data, settings.project)
        calibration = Calibration(dataset, setup.device, 0, frozenset(dataset.order(0)[:SCREENED_ANSWERS]))
    else:
        calibration = open_calibration(setup, data, settings.seed, settings.project)
    kind = (task_type(setup.source.task) or Classification).screening_task() or OutputMatch
    task_on = partial(_task_on, kind, setup, _cache_for(settings), None)
    with _blaming_the_task(settings):
        return holdout_loss(task_on, calibration, final, reference, cutoffs.most_loss)


def quality(
    setup: Workload, final: Workload, reference: Workload | None, settings: Settings, sweep: str
) -> Measurement:
    """Return the final workload's scores, and its drops if the unoptimised model is at hand. It may be empty."""
    evaluation = None if settings.screening else evaluation_of(setup, settings, sweep, is_calibrated(final))
    if evaluation is None:
        return Measurement()
    with _blaming_the_task(settings):
        if reference and reference.length and evaluation.minds_length(reference):
            # The drop is against the model as it was brought, which takes each sample at its own length.
            scores = evaluate(evaluation, final, reference.replace(length=None))
            return scores.plus(Measurement(facts={"length_changes_answers": "true"}))
        return evaluate(evaluation, final, reference)


def output_error(final: Workload, reference: Workload, settings: Settings) -> Measurement:
    """Return how far the user's own stages moved the outputs for the timed inputs. Engines have their own check."""
    has_own_stage = not all(resolve_stage(name, settings).is_built_in for name in settings.stages[1:])
    if settings.prune or not has_own_stage or final.does_same_work_as(reference):
        return Measurement()
    if final.new_tokens:  # Its timed outputs are tokens, which hide a small change and blow up another.
        outputs = [tensors_in(call_model(workload, reference.inputs)) for workload in (final, reference)]
    else:
        outputs = [timed_outputs(final), timed_outputs(reference)]
    error = relative_error(*outputs)
    return Measurement(figures={} if error is None else {"output_error": error})


def _task_on(kind: type[Task], setup: Workload, cache: Cache, fit: Fit | None, dataset: Dataset) -> Task:
    """Return a task of this kind on the dataset.

    A model of no known task is taken for a classifier. If neither its outputs nor its data look like a classifier's,
    its outputs are compared instead.
    """
    try:
        return kind.for_dataset(dataset, setup)(dataset, setup, cache, fit)
    except NoClassifier:
        if setup.source.task.name or dataset.class_count():
            raise
    return OutputMatch(dataset, setup, cache, fit)


def _cache_for(settings: Settings) -> Cache:
    """Return the task's cache, salted so that a plug-in whose code has changed finds none of its old answers."""
    salt = "" if settings.task == "auto" else entry_points.find("task", settings.task).code_digest
    return replace(settings.project.cache, salt=salt)


def _blaming_the_task(settings: Settings) -> AbstractContextManager[None]:
    """Return a context in which errors from the code of the task that the job names are blamed on that task."""
    if settings.task == "auto":
        return nullcontext()
    return entry_points.find("task", settings.task).blamed(only_if_on_the_stack=True)
