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
from pipeline.data.class_list import read_class_list
from pipeline.data.dataset import NO_LABEL, Labels

IMAGENET_CLASSES = 1000
_GIVE_A_LIST = "Give data.classes, a file with one class a line in the order of the model's outputs."


def map_folders(
    used: Sequence[str], all_folders: Sequence[str], outputs: int, known: Sequence[str], class_list: Path | None
) -> tuple[dict[str, int], str]:
    """Return the output that each folder in `used` stands for, and how that was decided."""
    if class_list:
        return _by_name(used, read_class_list(class_list, outputs), f"in {class_list.name}"), "data.classes"
    if outputs == IMAGENET_CLASSES and all(re.fullmatch(r"[nN]\d{8}", name) for name in used):
        return _by_name(used, imagenet_names(), "of ImageNet"), "WordNet id"
    if _are_names(used, known, outputs):
        return _by_name(used, _aliases(known), "of these weights"), "class name"
    if all(name.isdecimal() for name in used):
        return _by_number(used, outputs), "number"
    if len(known) == outputs and outputs != IMAGENET_CLASSES and not _are_placeholders(known):
        return _by_name(used, [[name] for name in known], "of these weights"), "class name"
    # ImageFolder numbers the folders in sorted order for training. Only a full set of folders reveals that order.
    for folders in (all_folders, used):
        if len(folders) == outputs and not (outputs == IMAGENET_CLASSES and _look_like_imagenet(used)):
            return {name: index for index, name in enumerate(sorted(folders))}, "sorted order"
    if outputs == IMAGENET_CLASSES:
        return _by_name(used, imagenet_names(), "of ImageNet"), "class name"
    raise UserError(
        f"data.eval has {len(used)} class folders and the model has {outputs} outputs, "
        f"so which is which cannot be told. {_GIVE_A_LIST}"
    )


def label_text(value: Any) -> str | None:
    """Return a label as text, with 1.0 as 1. Return None for a blank, NaN, or -1 as in GLUE's test sets."""
    text = "" if value is None else str(value).strip()
    text = re.sub(r"^(-?\d+)[.,]0*$", r"\1", text)
    return None if text.lower() in ("", "-1", "nan") else text


def map_labels(
    labels: Callable[[], Iterable[str | None]], outputs: int, known: Sequence[str], class_list: Path | None
) -> Labels | None:
    """Return each sample's output, matched by number or by name, or None if no sample has a label.

    Nothing is guessed from the order of the labels.
    """
    used = sorted({label for label in labels() if label is not None})
    if not used:
        return None
    boolean_numbers = {"false": "0", "true": "1"} if outputs == 2 else {}
    if class_list:
        names = read_class_list(class_list, outputs)
    elif len(known) == outputs:
        names = _aliases(known)
    else:
        names = []
    by_name = {_plain(alias): index for index, aliases in enumerate(names) for alias in aliases}
    is_named = all(_plain(label) in by_name for label in used)
    if outputs == IMAGENET_CLASSES and not is_named and not class_list and not used[0].isdecimal():
        names = imagenet_names()
        is_named = True
    if is_named:
        mapping = _by_name(used, names, "of the model", "label")
        how = "data.classes" if class_list else "class name"
    else:
        mapping = {}
        how = "number"
        for label in used:
            number = boolean_numbers.get(label.lower(), label)
            mapping[label] = int(number) if number.isdecimal() else by_name.get(_plain(label), outputs)
            if mapping[label] >= outputs:
                called = [aliases[0] for aliases in names if aliases]
                and_called = f" and called {some(called)}" if called else ""
                raise UserError(
                    f"data.eval has a label {label[:60]}, and the model's classes are numbered 0 to {outputs - 1}"
                    f"{and_called}.{did_you_mean(label, called)} "
                    f"Correct the label, or name the classes. {_GIVE_A_LIST}"
                )
    classes = np.fromiter((NO_LABEL if label is None else mapping[label] for label in labels()), np.int64)
    return Labels(classes, how, names={output: label for label, output in mapping.items() if not label.isdecimal()})


def _aliases(known: Sequence[str]) -> list[list[str]]:
    """Return each class's name and its comma-separated parts, since a config may call it "tench, Tinca tinca"."""
    aliases = []
    for name in known:
        parts = [part.strip() for part in name.split(",")] if "," in name else []
        aliases.append([name, *parts])
    return aliases


def _are_names(used: Sequence[str], known: Sequence[str], outputs: int) -> bool:
    """Return whether the model names all of its outputs, and each folder has the name of exactly one."""
    return len(known) == outputs and all(known.count(name) == 1 for name in used)


def _are_placeholders(known: Sequence[str]) -> bool:
    """Return whether the names are the defaults of a Hugging Face config: LABEL_0, LABEL_1 and so on."""
    return all(name == f"LABEL_{index}" for index, name in enumerate(known))


def imagenet_names() -> list[list[str]]:
    """Return the WordNet id and torchvision's name of each class of ILSVRC 2012."""
    ids = Path(__file__).with_name("imagenet_wordnet_ids.txt").read_text().split()
    names = ResNet18_Weights.IMAGENET1K_V1.meta["categories"]
    # ImageNet has two cranes and two maillots, which torchvision's names tell apart on one side only.
    twins = {"crane bird": ["crane"], "maillot tank suit": ["maillot"]}
    return [[wordnet_id, name, *twins.get(name, [])] for wordnet_id, name in zip(ids, names, strict=True)]


def _look_like_imagenet(folders: Sequence[str]) -> bool:
    """Return whether more than half of the folders are named after ImageNet classes."""
    names = {_plain(name) for aliases in imagenet_names() for name in aliases}
    return sum(_plain(folder) in names for folder in folders) > len(folders) / 2


def _by_number(folders: Sequence[str], outputs: int) -> dict[str, int]:
    """Return each folder's name as its output. Raise UserError if a number is past the model's last output."""
    largest = max(map(int, folders))
    if largest >= outputs:
        raise UserError(
            f"data.eval has a folder {largest}, and the model's outputs are numbered 0 to {outputs - 1}. {_GIVE_A_LIST}"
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
            loose[_plain(alias)].add(index)
    mapping = {}
    for folder in folders:
        matches = exact.get(folder) or loose.get(_plain(folder))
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


def _plain(name: str) -> str:
    """Return a name without what keyboards and file systems change: letter case, separators, how accents are stored."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()
