"""What is known about a model, from its source and from calling it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from pipeline.core.identity import Identity
from pipeline.core.raw.processor import Processor

if TYPE_CHECKING:
    from pipeline.data.forms.form import TableForm

USUAL_LABEL_COLUMNS = ("label", "labels", "gold_label", "target", "class", "category", "sentiment", "intent", "y")
NUMBER_COLUMNS = ("score", "rating", "value", "similarity", "similarity_score", "relatedness_score")
USUAL_SCORE_NAMES = ("logits", "logit", "scores", "probs", "probabilities", "predictions")
USUAL_EMBEDDING_NAMES = ("embedding", "embeddings", "sentence_embedding", "pooler_output")
SENTENCE_EMBEDDER = "SentenceTransformer"
CROSS_ENCODER = "CrossEncoder"
_HEADS_FOR_WHOLE_SAMPLES = (
    "ForSequenceClassification",
    "ForImageClassification",
    "ForAudioClassification",
    "ForSpeechClassification",
)
# Such a function returns the output tensors for one sample, as the model's own library computes them.
LibraryRoute = Callable[[Any], list[Any]]


def are_placeholders(classes: Sequence[str]) -> bool:
    """Return whether the names are the defaults of a Hugging Face config: LABEL_0, LABEL_1 and so on."""
    return all(name == f"LABEL_{index}" for index, name in enumerate(classes))


@dataclass(frozen=True)
class ImagePreprocessing:
    """How an image is resized, cropped, scaled to 0..1 and normalised, in the way that `library` does it."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_fraction: float
    interpolation: str = "bilinear"
    # The modes are timm's: `squash` ignores the aspect ratio, and `border` pads to keep all of the image.
    crop_mode: str = "center"
    library: Literal["torchvision", "timm"] = "torchvision"


@dataclass(frozen=True)
class BatchAxis:
    """Where a tensor of the inputs or outputs has its samples."""

    # The tensor's shape for a batch of two.
    shape: tuple[int, ...]
    # This is None if the tensor has the same shape for every batch size.
    axis: int | None
    # The tensor has no batch axis, yet its values depend on the batch, as those of a mean loss do.
    is_about_the_batch: bool = False

    @property
    def rows(self) -> int:
        """The number of places along the axis that one sample takes."""
        return 0 if self.axis is None else self.shape[self.axis] // 2


@dataclass(frozen=True, kw_only=True)
class Probe:
    """What calling the model showed. Axes are None where they were not looked for, or follow no rule."""

    input_axes: tuple[BatchAxis, ...] | None = None
    output_axes: tuple[BatchAxis, ...] | None = None
    # The number or the shapes of the outputs are not in proportion to the batch size.
    has_irregular_outputs: bool = False
    # The model returns a list with an item for each sample, as detectors do.
    lists_its_samples: bool = False
    # The outputs lose an axis for a batch of one.
    squeezes: bool = False
    # Each input tensor's axis along which samples may be longer or shorter. It is empty if the model takes one length.
    length_axes: tuple[int | None, ...] = ()
    # For images of any size, the length axes are those of the height, and these are those of the width.
    width_axes: tuple[int | None, ...] = ()
    # A sample's answer changes when it is padded to the length of another.
    padding_matters: bool = False
    # The relative difference between the outputs of two calls on the same input.
    variation: float = 0.0


@dataclass(frozen=True)
class DataGlimpse:
    """What the first rows of the user's table or dataset, or the names of their class folders, show."""

    # These are the names of its columns, in lower case and with only their letters and digits.
    columns: frozenset[str] = frozenset()
    # These are the values in its column of labels, as the file has them.
    labels: tuple[Any, ...] = ()
    # These are the first rows, with their columns named as in `columns`.
    rows: tuple[Mapping[str, Any], ...] = ()


@dataclass(frozen=True)
class Architecture:
    """What a Hugging Face model says of itself, and what its data look like. A task recognises its models by this."""

    # This is the class that its config names, such as BertForSequenceClassification.
    # A model that sentence-transformers saved is SENTENCE_EMBEDDER or CROSS_ENCODER, whatever its config says.
    name: str
    config: Any
    # If it has a head that gives scores, it gives this many.
    outputs: int = 0
    # This reads the first rows of the data, which few models need for their task to be known.
    data: Callable[[], DataGlimpse] = DataGlimpse

    @property
    def scores_whole_samples(self) -> bool:
        """Whether its head gives a row of scores for each sample."""
        return self.name == CROSS_ENCODER or any(head in self.name for head in _HEADS_FOR_WHOLE_SAMPLES)

    @property
    def has_classes(self) -> bool:
        """Whether the names in its config are those of its outputs."""
        return self.scores_whole_samples or "Classification" in self.name or "ForObjectDetection" in self.name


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
    # Whether the model writes its answer token by token, so that a call is a whole answer.
    generates: bool = False
    # Whether a single text would mean nothing to the model, so that each sample must be a pair.
    needs_pairs: bool = False
    # If this is set, a long text is not cut but answered in overlapping windows, of at most so many tokens.
    window_tokens: float | None = None
    # Whether the model finds boxes in an image, which must therefore not be cropped.
    finds_boxes: bool = False
    # How a table's rows hold its samples and labels, if a label is more than one class or text.
    table_form: "TableForm | None" = None
    # Its value of the key `task`, which its entry point gives. It is empty while the task is not known.
    name: str = ""


# A function that returns a model's task, given its architecture if it has one.
TaskFinder = Callable[[Architecture | None], TaskTraits]


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A model's own input size, preprocessing and class names, and what identifies its code and weights."""

    input_shape: tuple[int, ...] | None = None
    preprocessing: ImagePreprocessing | None = None
    classes: tuple[str, ...] = ()
    # A Hugging Face model's tokenizer or processor, which makes its inputs from raw samples.
    processor: Processor | None = None
    library_route: LibraryRoute | None = None
    task: TaskTraits = TaskTraits()
    # The most tokens that the model takes, if it has a limit.
    longest_input: int | None = None
    # The model's commit on Hugging Face's hub.
    revision: str | None = None
    # An embedder compares its vectors by this function: cosine, dot, euclidean or manhattan.
    similarity: str = "cosine"
    # The user's modules can be imported inside the context that this returns.
    scope: Callable[[], AbstractContextManager[Any]] = nullcontext
    code_digest: str = ""
    checkpoint_sha256: str | None = None
    # This says which of the checkpoint's sets of weights was loaded.
    weights_key: str | None = None
    pickled_class: str | None = None
    # These tell the user what was chosen or left out while the model was loaded.
    notes: tuple[str, ...] = ()
    probe: Probe = Probe()
    identity: Identity = field(default_factory=Identity)
