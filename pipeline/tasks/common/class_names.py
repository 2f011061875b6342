"""Matching the names that the data give to kinds of entities or objects with the model's own."""

from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from pipeline.core.errors import UserError, some
from pipeline.data.labels import plain_label

# Two names this much alike, such as aeroplane and airplane, probably mean one thing.
_ALIKE = 0.8


def matched_names(in_data: Iterable[str], of_model: Sequence[Sequence[str]]) -> dict[str, int]:
    """Return the place among the model's classes of each of the data's names that has one. A class may have several.

    The data may have a class that the model never learnt. Raise UserError if none matches, or if one may only be spelt
    otherwise, since scoring it as missed would be a guess.
    """
    places: dict[str, int] = {}
    for place, aliases in reversed(list(enumerate(of_model))):
        places |= dict.fromkeys(map(plain_label, aliases), place)
    names = sorted(set(in_data))
    matched = {name: places[plain_label(name)] for name in names if plain_label(name) in places}
    unmatched = [name for name in names if name not in matched]
    spare = [aliases[0] for place, aliases in enumerate(of_model) if aliases and place not in matched.values()]
    doubtful = [(name, other) for name in unmatched for other in spare if _are_alike(name, other)]
    if doubtful or (names and not matched):
        theirs, ours = zip(*doubtful, strict=True) if doubtful else (unmatched, spare)
        raise UserError(
            f"data.eval has the classes {some(theirs)}, and the model has {some(ours)}, so which is which cannot be "
            "told. Give data.classes, a file with the data's name for each of the model's outputs, one a line."
        )
    return matched


def _are_alike(one: str, other: str) -> bool:
    shorter, longer = sorted(map(plain_label, (one, other)), key=len)
    return longer.startswith(shorter) or SequenceMatcher(None, shorter, longer).ratio() >= _ALIKE
