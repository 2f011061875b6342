"""What is known about a model from where it came."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

from pipeline.core.identity import Identity
from pipeline.core.raw.processor import Processor

USUAL_LABEL_COLUMNS = ("label", "labels", "gold_label", "target", "class", "category", "sentiment", "intent", "y")
USUAL_SCORE_NAMES = ("logits", "logit", "scores", "probs", "probabilities", "predictions")
USUAL_EMBEDDING_NAMES = ("embedding", "embeddings", "sentence_embedding", "pooler_output")


@dataclass(frozen=True)
class ImagePreprocessing:
    """Resize, crop the centre, scale to 0..1 and normalise, as `library` does it."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_fraction: float
    interpolation: str = "bilinear"
    crop_mode: str = "center"  # timm's: `squash` ignores the aspect ratio, and `border` pads to keep all of the image
    library: Literal["torchvision", "timm"] = "torchvision"


@dataclass(frozen=True)
class BatchAxis:
    """Where a tensor of the inputs or outputs has its samples."""

    shape: tuple[int, ...]  # for a batch of two
    axis: int | None  # None if its shape is the same for every batch size
    is_about_the_batch: bool = False  # it has no such axis, yet its values depend on the batch, as a mean loss does

    @property
    def rows(self) -> int:
        """How many places along the axis one sample takes."""
        return 0 if self.axis is None else self.shape[self.axis] // 2


@dataclass(frozen=True, kw_only=True)
class Probe:
    """What calling the model showed. Axes are None where they were not looked for, or follow no rule."""

    input_axes: tuple[BatchAxis, ...] | None = None
    output_axes: tuple[BatchAxis, ...] | None = None
    has_irregular_outputs: bool = False  # their number or shapes are not in proportion to the batch size
    lists_its_samples: bool = False  # it returns a list with an item for each, as detectors do
    squeezes: bool = False  # its outputs lose an axis for a batch of one
    # Of each input tensor, the axis along which samples may be longer or shorter. Empty if the model takes one length.
    length_axes: tuple[int | None, ...] = ()
    padding_matters: bool = False  # a sample's answer changes when it is padded to another's length
    variation: float = 0.0  # the relative difference between two calls on the same input


@dataclass(frozen=True)
class Architecture:
    """What a Hugging Face model says of itself before it is loaded. A task recognises its models by this."""

    # The class that its config names, such as BertForSequenceClassification.
    name: str
    config: Any


@dataclass(frozen=True, kw_only=True)
class TaskTraits:
    """What building a model, reading its data and exporting it must know of its task."""

    # The usual names of a table's column of labels, the surest first. With none, the task takes no labels.
    label_columns: tuple[str, ...] = USUAL_LABEL_COLUMNS
    # Whether a sample may be a pair of texts.
    takes_pairs: bool = True
    # The usual names of the output that holds the answer, for a model that has several.
    output_names: tuple[str, ...] = USUAL_SCORE_NAMES + USUAL_EMBEDDING_NAMES
    # Whether the outputs may have a part for each position, so that those of padding mean nothing.
    answers_each_position: bool = False
    # Whether a Hugging Face model is loaded without its head, and its outputs are pooled to one vector.
    pools_to_a_vector: bool = False
    # Whether the model's outputs are spelt as text, by a tokenizer that is saved with it.
    writes_text: bool = False
    # Its value of the key `task`, which its entry point gives. It is empty while the task is not known.
    name: str = ""


# From a model's architecture, if it has one, to its task.
TaskFinder = Callable[[Architecture | None], TaskTraits]


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A model's own input size, preprocessing and class names, and what identifies its code and weights."""

    input_shape: tuple[int, ...] | None = None
    preprocessing: ImagePreprocessing | None = None
    classes: tuple[str, ...] = ()
    processor: Processor | None = None  # a Hugging Face model's, which makes its inputs from raw samples
    task: TaskTraits = TaskTraits()
    longest_input: int | None = None  # in tokens, where the model has a limit
    revision: str | None = None  # its commit on Hugging Face's hub
    scope: Callable[[], AbstractContextManager[Any]] = nullcontext  # makes the user's modules importable
    code_digest: str = ""
    checkpoint_sha256: str | None = None
    weights_key: str | None = None  # which of the checkpoint's sets of weights it has
    pickled_class: str | None = None
    notes: tuple[str, ...] = ()  # on what loading it chose or left
    probe: Probe = Probe()
    identity: Identity = field(default_factory=Identity)
