"""Which of a table's columns hold the samples, and which their labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from pipeline.core.errors import UserError, did_you_mean
from pipeline.data.delimited import plain_name
from pipeline.data.modalities import Modality
from pipeline.workload.model_info import USUAL_LABEL_COLUMNS, TaskTraits

# These are the usual column names, as `plain_name` writes them. In each list, the most reliable name comes first.
_PAIRS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("sentencea", "sentenceb"),
    ("text", "textpair"),
    ("question", "sentence"),
    ("question", "context"),
    ("question", "passage"),
    ("query", "passage"),
    ("query", "document"),
)
_TEXTS = (
    "text",
    "sentence",
    "review",
    "content",
    "body",
    "document",
    "tweet",
    "comment",
    "message",
    "question",
    "query",
)
_FILES = ("filename", "file", "path", "filepath", "audio", "image", "img", "audiofilepath", "imagepath", "audiopath")
_LABELS = tuple(name.replace("_", "") for name in USUAL_LABEL_COLUMNS)
_NUMBERINGS = ("id", "idx", "index", "unnamed0")


@dataclass(frozen=True)
class Wanted:
    """What a model needs of a table, and which columns the user has named."""

    modality: Modality
    task: TaskTraits
    # The samples will be scored. Those for calibration or only for timing need no labels.
    is_scored: bool
    text_column: str | Sequence[str] | None
    label_column: str | None

    @property
    def with_labels(self) -> bool:
        """Whether the table's labels are read."""
        return self.is_scored and bool(self.task.label_columns)

    @property
    def text_columns(self) -> Sequence[str]:
        """The columns that `data.text_column` names."""
        return [self.text_column] if isinstance(self.text_column, str) else self.text_column or ()

    @property
    def header_names(self) -> set[str]:
        """The names by which a table's header is found."""
        named = (*self.text_columns, self.label_column or "label", *self.task.label_columns)
        named += self.task.table_form.names if self.task.table_form else ()
        return {*_TEXTS, *_FILES, *_LABELS, *_NUMBERINGS, *chain.from_iterable(_PAIRS), *map(plain_name, named)}


@dataclass(frozen=True)
class Columns:
    """The chosen columns, under the names that the table gives them."""

    # There are two sample columns for pairs of texts, and otherwise one.
    samples: tuple[str, ...]
    label: str | None
    notes: tuple[str, ...] = ()
    # A table form may read these further columns, such as one for each class.
    more: tuple[str, ...] = ()


def choose_columns(header: Sequence[str], wanted: Wanted, table: str) -> Columns:
    """Return the columns that the settings name, or else those with the usual names, in any letter case.

    `table` is the table's name in messages.
    """
    by_plain = {plain_name(name): name for name in reversed(header)}
    listed = f"Its columns are {', '.join(name[:40] for name in header[:20])}."

    def named(key: str, name: str) -> str:
        found = name if name in header else by_plain.get(plain_name(name))
        if found:
            return found
        raise UserError(f"{table} has no column {name}, which {key} names.{did_you_mean(name, header)} {listed}")

    def usual(names: Sequence[str]) -> list[str]:
        return [by_plain[name] for name in names if name in by_plain]

    is_text = not wanted.modality.is_in_files
    notes = []
    if wanted.label_column and wanted.is_scored and not wanted.with_labels:
        raise UserError(f"task={wanted.task.name} uses no labels. Drop data.label_column, or set another task.")
    samples = [named("data.text_column", name) for name in wanted.text_columns]
    label = named("data.label_column", wanted.label_column) if wanted.label_column and wanted.with_labels else None
    if not is_text and samples:  # In a table of files, a text column can only be the transcript.
        label = label or samples[0]
        samples = []
    if not wanted.task.takes_pairs and len(samples) > 1:
        raise UserError(f"task={wanted.task.name} takes one text for each sample. Give data.text_column one column.")
    labels = [label] if label else usual(list(map(plain_name, wanted.task.label_columns or USUAL_LABEL_COLUMNS)))
    if not samples:
        pairs = [usual(pair) for pair in _PAIRS if is_text and len(usual(pair)) == 2]
        others = [name for name in header if name not in labels and plain_name(name) not in _NUMBERINGS]
        found = [name for name in usual(_TEXTS if is_text else _FILES) if name not in labels]
        # A lone column of any name will do, but not what is plainly the first sample of a file without a header.
        if not found and len(others) == 1 and labels:
            found = others
        if pairs:
            found = pairs[0]
        samples = found[:2] if pairs and wanted.task.takes_pairs else found[:1]
        if not samples:
            fix = "Name it with data.text_column, or call it text" if is_text else "Call it file_name"
            raise UserError(
                f"{table} has no column of {'texts' if is_text else 'files'}. {listed} {fix} in its first line."
            )
        if len(found) > len(samples) and is_text:
            notes.append(f"The texts of {table} were taken from its column {samples[0]}; data.text_column chooses.")
    labels = [name for name in labels if name not in samples]
    if not wanted.with_labels:
        if wanted.is_scored and labels:
            notes.append(unused_labels_note(f"the column {labels[0]}", table, wanted.task))
        return Columns(tuple(samples), None, tuple(notes))
    rest = [name for name in header if name not in samples and plain_name(name) not in _NUMBERINGS]
    if len(labels) > 1 or (rest and not labels):
        chosen = f"its labels from {labels[0]}" if labels else f"no labels, though it has {', '.join(rest[:3])}"
        notes.append(f"{table} gave {chosen}; data.label_column chooses.")
    return Columns(tuple(samples), next(iter(labels), None), tuple(notes))


def unused_labels_note(labels: str, dataset: str, task: TaskTraits) -> str:
    """Return the note that tells the user that the task does not read these labels."""
    return (
        f"task={task.name} does not use {labels} of {dataset}, so the model is compared only with the original. "
        "To score it by them, set task or data.evaluate."
    )
