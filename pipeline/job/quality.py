"""A job's accuracy, by whichever evaluation it was given."""

from collections.abc import Callable, Mapping
from functools import partial

from pipeline.cache import Cache
from pipeline.data.calibration import is_calibrated, open_calibration
from pipeline.data.dataset import Dataset
from pipeline.data.kinds import open_dataset
from pipeline.job.chain import resolve_stage
from pipeline.quality.class_scores import NoClassifier
from pipeline.quality.classification import Classification
from pipeline.quality.closeness import Embedding, OutputMatch, Probabilities
from pipeline.quality.dataset_task import Fit
from pipeline.quality.holdout import holdout_loss
from pipeline.quality.own_evaluation import OwnEvaluation
from pipeline.quality.task import Task, evaluate
from pipeline.quality.transcription import Transcription
from pipeline.results.cutoffs import Cutoffs
from pipeline.results.result import Measurement, Speedup
from pipeline.runtimes.verification import timed_outputs
from pipeline.settings import Settings
from pipeline.tensors import relative_error
from pipeline.workload import Workload

_TASKS: dict[str, Callable[..., Task]] = {
    "classification": Classification,
    "embedding": Embedding,
    "transcription": Transcription,
    "other": OutputMatch,
}


def task_of(setup: Workload, settings: Settings, sweep: str = "", is_fitted: bool = False) -> Task | None:
    """The task that `data.evaluate` or `data.eval` asks for, checked against the model.

    Without either, it is on the samples of `data.holdout`; and without those, None.
    `is_fitted` says that the model to be scored has learnt from `data.calibration`.
    """
    data, project = settings.data, settings.project
    if data.evaluate:
        return OwnEvaluation(data, settings.seed, project, (sweep, settings.input_shape, settings.inputs), is_fitted)
    if not (data.eval or data.holdout):
        return None
    calibration = open_calibration(setup, data, settings.seed, project)
    if not data.eval:
        return _task_on(_TASKS, setup, project.cache, None, calibration.unseen())
    dataset = open_dataset("data.eval", data.eval, setup, data, project)
    return _task_on(_TASKS, setup, project.cache, Fit(calibration, is_fitted), dataset)


def _task_on(
    tasks: Mapping[str, Callable[..., Task]],
    setup: Workload,
    cache: Cache,
    fit: Fit | None,
    dataset: Dataset,
) -> Task:
    try:
        return tasks[setup.source.task or "classification"](dataset, setup, cache, fit)
    except NoClassifier:
        if setup.source.task or dataset.class_count():
            raise
    return OutputMatch(dataset, setup, cache, fit)


def closeness(
    setup: Workload, final: Workload, reference: Workload, settings: Settings, speedup: Speedup | None, cutoffs: Cutoffs
) -> Measurement:
    """The loss on the samples of `data.holdout`. Empty without them, or for a workload that is too slow to matter."""
    if not settings.data.holdout or final.does_same_work_as(reference):
        return Measurement()
    if speedup and speedup.high < cutoffs.least_speedup:
        return Measurement()
    calibration = open_calibration(setup, settings.data, settings.seed, settings.project)
    task_on = partial(_task_on, _TASKS | {"classification": Probabilities}, setup, settings.project.cache, None)
    return holdout_loss(task_on, calibration, final, reference, cutoffs.most_loss)


def quality(
    setup: Workload, final: Workload, reference: Workload | None, settings: Settings, sweep: str
) -> Measurement:
    """The final workload's scores, and its drops if the unoptimised model is at hand. Empty without a task."""
    if settings.screening or (task := task_of(setup, settings, sweep, is_calibrated(final))) is None:
        return Measurement()
    if reference and reference.length and task.minds_length(reference):
        # The drop is against the model as it was brought, which takes each sample at its own length.
        scores = evaluate(task, final, reference.replace(length=None))
        return scores.plus(Measurement(facts={"length_changes_answers": "true"}))
    return evaluate(task, final, reference)


def output_error(final: Workload, reference: Workload, settings: Settings) -> Measurement:
    """How far a user's own stages moved the outputs for the timed inputs. Engines are checked when they are built."""
    has_own_stage = not all(resolve_stage(name, settings).is_built_in for name in settings.stages[1:])
    if settings.prune or not has_own_stage or final.does_same_work_as(reference):
        return Measurement()
    error = relative_error(timed_outputs(final), timed_outputs(reference))
    return Measurement(figures={} if error is None else {"output_error": error})
