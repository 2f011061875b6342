"""Finding a classifier's scores among its outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from pipeline.core.errors import UserError, some
from pipeline.core.results.result import Measurement
from pipeline.data.dataset import Dataset
from pipeline.models.probe import call_model
from pipeline.tasks.common.predictions import Predictor
from pipeline.workload import Workload
from pipeline.workload.model_info import USUAL_SCORE_NAMES
from pipeline.workload.tensors import Inputs, tensor_names, tensors_in

_SIGMOIDS = (torch.sigmoid, torch.Tensor.sigmoid, torch.Tensor.sigmoid_, torch.special.expit)


class NoClassifier(UserError):
    """None of the model's outputs is a row of scores."""


@dataclass(frozen=True)
class ClassScores:
    """Which of a model's output tensors holds the class scores, and for how many classes."""

    index: int
    classes: int
    # If a single score decides between two classes, it means the second class above this value.
    threshold: float | None = None
    notes: tuple[str, ...] = ()
    batch_axis: int = 0

    def remarks(self) -> Measurement:
        """Return the notes on the choice of the output, and which it is if it is not the first."""
        return Measurement(facts={"scored_output": str(self.index)} if self.index else {}, notes=list(self.notes))

    def of(self, outputs: Any, samples: int) -> torch.Tensor:
        """Return a row per sample, with a score for each class."""
        scores = tensors_in(outputs)[self.index].movedim(self.batch_axis, 0).reshape(samples, -1)
        if self.threshold is None:
            return scores
        return torch.cat([torch.full_like(scores, self.threshold), scores], dim=1)


def find_class_scores(model: Workload, dataset: Dataset, as_they_are: bool = False) -> ClassScores:
    """Return which output holds the class scores, judged by its name or else by the number of classes in the data.

    A note says so wherever there was a choice. Raise NoClassifier if no output is a row of scores.
    A single score is taken to decide between two classes, unless the scores are wanted `as_they_are`.
    """
    sample = dataset.at_length(model.length).example(1)
    class_count = dataset.class_count()
    outputs = Predictor(model)(sample)
    names = tensor_names(outputs, "output")
    tensors = tensors_in(outputs)
    axes = model.source.probe.output_axes or ()
    widths = {}
    for index, tensor in enumerate(tensors):
        is_a_row = tensor.is_floating_point() and tensor.ndim > 0 and tensor.numel() == max(tensor.shape)
        if not is_a_row:
            continue
        lacks_batch_axis = bool(axes) and axes[index].axis is None
        # A single score can only decide between two classes.
        is_binary = as_they_are or class_count == 2 or (model.source.task.name and (class_count or 2) <= 2)
        if not lacks_batch_axis and (tensor.numel() > 1 or is_binary):
            widths[index] = tensor.numel()
    if not widths:
        shapes = some([str(list(tensor.shape)) for tensor in tensors]) or f"a {type(outputs).__name__} without tensors"
        raise NoClassifier(
            f"data.eval needs a classifier, with a score for each class, and for one sample this model gives {shapes}. "
            "For other outputs, add data.evaluate=file.py:callable."
        )
    named = [index for index in widths if names[index].lower() in USUAL_SCORE_NAMES]
    fitting = [index for index, width in widths.items() if max(width, 2) == class_count]
    named_and_fitting = [index for index in named if index in fitting]
    # The first of these lists that is not empty decides.
    index = (named_and_fitting or fitting or named or list(widths))[0]
    notes = []
    if len(widths) > 1 and named != [index]:
        notes.append(
            f"Of the model's outputs, {names[index]} ({widths[index]} values) was scored; data.evaluate can choose."
        )
    if widths[index] > 1 or as_they_are:
        batch_axis = (axes[index].axis or 0) if axes else 0
        return ClassScores(index, widths[index], None, tuple(notes), batch_axis)
    threshold = threshold_of(model, sample, index)
    notes.append(
        f"The model gives one score, which was taken to mean the second class where it is above {threshold:g}."
    )
    return ClassScores(index, 2, threshold, tuple(notes))


class _SigmoidRecorder(TorchFunctionMode):
    """Records the result of every sigmoid that is called while it is active."""

    def __init__(self) -> None:
        super().__init__()
        self.results: list[torch.Tensor] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _SIGMOIDS:
            self.results.append(result)
        return result


def threshold_of(model: Workload, sample: Inputs, index: int) -> float:
    """Return the value above which this output means yes: 0.5 if it is the result of a sigmoid, and otherwise 0.

    Its values do not tell, since a logit can lie between 0 and 1 too.
    """
    with _SigmoidRecorder() as seen:
        score = tensors_in(call_model(model, sample))[index]
    is_a_sigmoid = any(torch.equal(result.flatten(), score.flatten()) for result in seen.results)
    return 0.5 if is_a_sigmoid else 0.0


def row_widths(outputs: Any) -> set[int]:
    """Return the sizes of those of a model's outputs for one sample that are a row of floats."""
    tensors = (tensor for tensor in tensors_in(outputs) if tensor.is_floating_point() and tensor.numel())
    return {tensor.numel() for tensor in tensors if tensor.numel() == max(tensor.shape, default=1)}
