"""Which of a model's outputs each class folder or label stands for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torchvision.models import ResNet18_Weights

from pipeline.core.errors import UserError, did_you_mean, some
from pipeline.data.dataset import NO_LABEL, Labels
from pipeline.data.model_classes import ModelClasses

IMAGENET_CLASSES = 1000
# No classifier has more classes than this, so a table's summary keeps no more of its labels.
MOST_DISTINCT_LABELS = 100_000
GIVE_A_LIST = "Give data.classes, a file with one class a line in the order of the model's outputs."
# Programs write these for a missing value. They are labels only if the model has a class of that name.
_MISSING = ("nan", "na", "n/a", "#n/a", "null", "<na>")
# Test splits, such as GLUE's, hide their labels behind this one. Other data use it for the negative class.
_MINUS_ONE = "-1"


def map_folders(used: Sequence[str], all_folders: Sequence[str], model: ModelClasses) -> tuple[dict[str, int], str]:
    """Return the output that each folder in `used` stands for, and how that was decided."""
    outputs = model.outputs
    if model.class_list:
        return _by_name(used, model.names(), f"in {model.class_list.name}"), "data.classes"
    if outputs == IMAGENET_CLASSES and all(re.fullmatch(r"[nN]\d{8}", name) for name in used):
        return _by_name(used, imagenet_names(), "of ImageNet"), "WordNet id"
    if _are_names(used, model.known, outputs):
        return _by_name(used, model.names(), "of these weights"), "class name"
    if all(name.isdecimal() for name in used):
        return _by_number(used, outputs), "number"
    if model.has_real_names and outputs != IMAGENET_CLASSES:
        return _by_name(used, model.names(), "of these weights"), "class name"
    # ImageFolder numbers the folders in sorted order for training. Only a full set of folders reveals that order.
    for folders in (all_folders, used):
        if len(folders) == outputs and not (outputs == IMAGENET_CLASSES and _look_like_imagenet(used)):
            return {name: index for index, name in enumerate(sorted(folders))}, "sorted order"
    if outputs == IMAGENET_CLASSES:
        return _by_name(used, imagenet_names(), "of ImageNet"), "class name"
    raise UserError(
        f"data.eval has {len(used)} class folders and the model has {outputs} outputs, "
        f"so which is which cannot be told. {GIVE_A_LIST}"
    )


def label_text(value: Any, unlabelled: object = None) -> str | None:
    """Return a label as text, with 1.0 and +1 as 1. Return None for a blank, and for the value of `data.unlabelled`."""
    text = "" if value is None else str(value).strip()
    if not text.isdecimal():
        text = re.sub(r"^\+?(-?\d+)([.,]0*)?$", r"\1", re.sub(r"^\N{MINUS SIGN}", "-", text))
    return None if not text or (unlabelled is not None and text == str(unlabelled)) else text


def is_missing(label: str | None) -> bool:
    """Return whether the label is absent, or is what a program writes for a missing value."""
    return label is None or label.lower() in _MISSING


def count_classes(labels: Iterable[str | None]) -> int | None:
    """Return how many classes these labels name, or None if they name none."""
    distinct = {label for label in labels if not is_missing(label)}
    return None if distinct <= {_MINUS_ONE} else len(distinct)


def map_labels(
    labels: Callable[[], Iterable[str | None]],
    model: ModelClasses,
    in_all_rows: Iterable[str] = (),
    file_names: Sequence[str] = (),
) -> Labels | None:
    """Return each sample's output, matched by number or by name, or None if no sample has a label.

    `in_all_rows` are further labels of the same file, so that `data.limit` does not change how labels are read.
    `file_names` are the names that the file gives to its class numbers. Raise UserError where it would take a guess.
    """
    names = model.names()
    by_name = {plain_label(alias): index for index, aliases in enumerate(names) for alias in aliases}
    distinct = {label for label in (*in_all_rows, *set(labels())) if label is not None}
    used = sorted(label for label in distinct if not is_missing(label) or plain_label(label) in by_name)
    if file_names:
        # In a ClassLabel column, -1 always means that the label is hidden.
        used = [label for label in used if label != _MINUS_ONE]
    if not used or used == [_MINUS_ONE]:
        return None
    if file_names and all(label.isdecimal() and int(label) < len(file_names) for label in used):
        mapping, how = _by_the_files_names(used, file_names, model)
        shown = {output: file_names[int(label)] for label, output in mapping.items()}
    else:
        mapping, how = _outputs_of(used, model)
        shown = {output: label for label, output in mapping.items() if not label.isdecimal()}
    classes = np.fromiter((mapping.get(label or "", NO_LABEL) for label in labels()), np.int64)
    return Labels(classes, how, names=shown)


def _outputs_of(used: Sequence[str], model: ModelClasses) -> tuple[dict[str, int], str]:
    """Return the output that each of these labels stands for, and how that was decided."""
    outputs = model.outputs
    names = model.names()
    by_name = {plain_label(alias): index for index, aliases in enumerate(names) for alias in aliases}
    if all(plain_label(label) in by_name for label in used):
        return _by_name(used, names, "of the model", "label"), "data.classes" if model.class_list else "class name"
    if _MINUS_ONE in used:
        return _with_minus_one(used, model), "sign"
    if outputs == IMAGENET_CLASSES and not model.class_list and not used[0].isdecimal():
        return _by_name(used, imagenet_names(), "of the model", "label"), "class name"
    mapping = {}
    boolean_numbers = {"false": "0", "true": "1"} if outputs == 2 else {}
    for label in used:
        number = boolean_numbers.get(label.lower(), label)
        mapping[label] = int(number) if number.isdecimal() else by_name.get(plain_label(label), outputs)
        if mapping[label] >= outputs:
            called = [aliases[0] for aliases in names if aliases]
            and_called = f" and called {some(called)}" if called else ""
            raise UserError(
                f"data.eval has a label {label[:60]}, and the model's classes are numbered 0 to {outputs - 1}"
                f"{and_called}.{did_you_mean(label, called)} Correct the label, or name the classes. {GIVE_A_LIST}"
            )
    return mapping, "number"


def _with_minus_one(used: Sequence[str], model: ModelClasses) -> dict[str, int]:
    """Return the outputs of the labels -1 and 1, for a model of two classes. For any other use of -1, ask the user."""
    if set(used) == {_MINUS_ONE, "1"} and model.outputs == 2:
        is_second_negative = any(
            plain_label(name).startswith("neg") for aliases in model.names()[1:] for name in aliases
        )
        return {_MINUS_ONE: 1, "1": 0} if is_second_negative else {_MINUS_ONE: 0, "1": 1}
    raise UserError(
        f"data.eval has the labels {some(used)}, and -1 could be a class or mark a row without a label. "
        "If it marks such a row, add data.unlabelled=-1. If it is a class, give data.classes, a file with the labels "
        f"of the model's {model.outputs} outputs in their order, one a line."
    )


def _by_the_files_names(
    used: Sequence[str], file_names: Sequence[str], model: ModelClasses
) -> tuple[dict[str, int], str]:
    """Return the output of each class number in a file that names its classes, and how that was decided."""
    if not model.has_real_names and len(file_names) == model.outputs:
        # A model without names of its own has learnt the numbers of its data.
        return {label: int(label) for label in used}, "number"
    named = {label: file_names[int(label)] for label in used}
    names = model.names()
    by_name = {plain_label(alias) for aliases in names for alias in aliases}
    if not all(plain_label(name) in by_name for name in named.values()) and model.has_real_names:
        if (shortened := _by_beginning(file_names, names)) is not None:
            return {label: shortened[int(label)] for label in used}, "class name"
        if model.outputs != IMAGENET_CLASSES and not all(name.lstrip("-").isdecimal() for name in file_names):
            raise UserError(
                f"data.eval calls its classes {some(file_names)}, and the model calls its outputs "
                f"{some([aliases[0] for aliases in names if aliases])}, so which is which cannot be told. "
                "Give data.classes, a file with the data's names in the order of the model's outputs, one a line."
            )
    mapping, how = _outputs_of(sorted(named.values()), model)
    return {label: mapping[name] for label, name in named.items()}, how


def _by_beginning(file_names: Sequence[str], names: Sequence[Sequence[str]]) -> list[int] | None:
    """Return each name's output where one side abbreviates the other, as in neg and NEGATIVE, or else None."""
    outputs: list[int] = []
    for name in map(plain_label, file_names):
        matches = set()
        for index, aliases in enumerate(names):
            if any(alias.startswith(name) or name.startswith(alias) for alias in map(plain_label, aliases)):
                matches.add(index)
        if len(matches) != 1:
            return None
        outputs.extend(matches)
    return outputs if len(set(outputs)) == len(outputs) else None


def _are_names(used: Sequence[str], known: Sequence[str], outputs: int) -> bool:
    """Return whether the model names all of its outputs, and each folder has the name of exactly one."""
    return len(known) == outputs and all(known.count(name) == 1 for name in used)


def imagenet_names() -> list[list[str]]:
    """Return the WordNet id and torchvision's name of each class of ILSVRC 2012."""
    ids = Path(__file__).with_name("imagenet_wordnet_ids.txt").read_text().split()
    names = ResNet18_Weights.IMAGENET1K_V1.meta["categories"]
    # ImageNet has two cranes and two maillots, which torchvision's names tell apart on one side only.
    twins = {"crane bird": ["crane"], "maillot tank suit": ["maillot"]}
    return [[wordnet_id, name, *twins.get(name, [])] for wordnet_id, name in zip(ids, names, strict=True)]


def _look_like_imagenet(folders: Sequence[str]) -> bool:
    """Return whether more than half of the folders are named after ImageNet classes."""
    names = {plain_label(name) for aliases in imagenet_names() for name in aliases}
    return sum(plain_label(folder) in names for folder in folders) > len(folders) / 2


def _by_number(folders: Sequence[str], outputs: int) -> dict[str, int]:
    """Return each folder's name as its output. Raise UserError if a number is past the model's last output."""
    largest = max(map(int, folders))
    if largest >= outputs:
        raise UserError(
            f"data.eval has a folder {largest}, and the model's outputs are numbered 0 to {outputs - 1}. {GIVE_A_LIST}"
        )
    return {name: int(name) for name in folders}


def _by_name(
    folders: Sequence[str], names: Sequence[Sequence[str]], whose: str, kind: str = "folder"
) -> dict[str, int]:
    """Return the output whose name each folder or label has, exactly or else loosely.

    Raise UserError unless exactly one output matches. `whose` and `kind` are words for that message.
    """
    exact, loose = defaultdict(set), defaultdict(set)
    for index, aliases in enumerate(names):
        for alias in aliases:
            exact[alias].add(index)
            loose[plain_label(alias)].add(index)
    mapping = {}
    for folder in folders:
        matches = exact.get(folder) or loose.get(plain_label(folder))
        if not matches:
            hint = did_you_mean(folder, exact) or f" Rename the {kind}, or give data.classes with its name in it."
            raise UserError(f"data.eval has a {kind} {folder}, which is no class {whose}.{hint}")
        if len(matches) > 1:
            raise UserError(
                f"data.eval has a {kind} {folder}, which could be class {' or '.join(map(str, sorted(matches)))} "
                f"{whose}. Give the classes names that differ, or name the {kind}s by number."
            )
        (mapping[folder],) = matches
    return mapping


def plain_label(name: str) -> str:
    """Return a name without what keyboards and file systems change: letter case, separators, how accents are stored."""
    # A leading hyphen stays, since it is a minus sign.
    return re.sub(r"(?<=.)[\s_-]+", " ", unicodedata.normalize("NFKC", name).strip()).strip().casefold()
