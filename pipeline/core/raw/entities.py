"""From a tagger's scores for tokens to the tags of words, and from those to entities."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from .windows import Window, softmax

OUTSIDE = "O"
# The BILOU scheme writes L and U where the others write E and S.
_POSITIONS = {"B": "B", "I": "I", "E": "E", "S": "S", "L": "E", "U": "S"}
_TAG = re.compile(r"([BIESLU])(?:[-_](.+))?", re.IGNORECASE)

# A tag is a position in an entity (B, I, E or S) and the entity's type, or else None for a word outside any.
Tag = tuple[str, str] | None


def parsed_tags(names: Sequence[str]) -> list[Tag]:
    """Return the position and type that each of a set of tags stands for.

    Tags without a position join their like neighbours if the set has an O. Otherwise each word stands alone, as it does
    with parts of speech.
    """
    has_outside = any(name.upper() == OUTSIDE for name in names)
    tags: list[Tag] = []
    for name in names:
        match = _TAG.fullmatch(name)
        if name.upper() == OUTSIDE:
            tags.append(None)
        elif match and (match[2] or has_outside):
            tags.append((_POSITIONS[match[1].upper()], match[2] or "entity"))
        else:
            tags.append(("I" if has_outside else "S", name))
    return tags


def entities_in(tags: Sequence[Tag]) -> list[tuple[str, int, int]]:
    """Return the type, first word and last word of each entity, by the lenient rules of CoNLL's own script."""
    entities: list[tuple[str, int, int]] = []
    before: Tag = None
    for place, tag in enumerate(tags):
        if tag and before and before[0] in "BI" and tag[0] in "IE" and tag[1] == before[1]:
            entities[-1] = tag[1], entities[-1][1], place
        elif tag:
            entities.append((tag[1], place, place))
        before = tag
    return entities


def word_probabilities(windows: Sequence[Window], text: str, word_spans: Any = None) -> tuple[Any, Any]:
    """Return each word's span in the text, and the probabilities of the classes at its first token.

    Without `word_spans`, the words are the tokenizer's. A word that has no token gets a row of zeros.
    """
    spans, words, logits = _joined(windows)
    if word_spans is None:
        firsts = np.array([place for place in range(len(spans)) if _starts_a_word(text, spans, words, place)], int)
        lasts = np.append(firsts[1:], len(spans))[: len(firsts)] - 1
        found = np.stack([spans[firsts, 0], spans[lasts, 1]], axis=1)
        # Some tokenizers make tokens of line breaks and of further spaces, which are no words.
        is_a_word = np.array([bool(text[start:end].strip()) for start, end in found], bool)
        return found[is_a_word], softmax(logits[firsts[is_a_word]])
    # A word's first token is the first that ends after the word before it, since it may hold only the space.
    firsts = np.searchsorted(spans[:, 1], np.append(-1, word_spans[:, 1])[:-1], side="right")
    has_token = np.append(spans[:, 0], len(text))[firsts] < word_spans[:, 1]
    probabilities = np.zeros((len(word_spans), logits.shape[1]))
    probabilities[has_token] = softmax(logits[firsts[has_token]])
    return word_spans, probabilities


def decode(windows: Sequence[Window], text: str, processor: Any, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Return the entities of a text, with the keys of transformers' pipeline. Each score is a mean over words."""
    spans, probabilities = word_probabilities(windows, text)
    tags = parsed_tags(classes)
    found = []
    for kind, first, last in entities_in([tags[index] for index in probabilities.argmax(axis=1)]):
        end = int(spans[first, 0]) + len(text[spans[first, 0] : spans[last, 1]].rstrip())
        word = text[spans[first, 0] : end].lstrip()
        score = float(probabilities[first : last + 1].max(axis=1).mean())
        found.append({"entity_group": kind, "word": word, "start": end - len(word), "end": end, "score": score})
    return found


def _joined(windows: Sequence[Window]) -> tuple[Any, Any, Any]:
    """Return the span, word and logits of every token. Where windows overlap, each gives the half that is nearer."""
    parts = []
    start = 0
    for window, following in zip(windows, [*windows[1:], None], strict=True):
        end = window.start + len(window.spans)
        if following:
            end = (following.start + end) // 2
        kept = slice(start - window.start, end - window.start)
        parts.append((window.spans[kept], window.words[kept], window.outputs["logits"][window.places][kept]))
        start = end
    spans, words, logits = (np.concatenate(column) for column in zip(*parts, strict=True))
    return spans, words, logits


def _starts_a_word(text: str, spans: Any, words: Any, place: int) -> bool:
    """Return whether a token begins a word. Some tokenizers split only at spaces, so marks and ideographs do too."""
    if place == 0 or words[place] != words[place - 1]:
        return True
    (earlier_start, earlier_end), (start, end) = spans[place - 1 : place + 1]
    neighbours = text[earlier_start:earlier_end].strip()[-1:] + text[start:end].strip()[:1]
    if len(neighbours) < 2 or start < earlier_end:
        return False
    return any(unicodedata.category(char)[0] == "P" or unicodedata.name(char, "")[:3] == "CJK" for char in neighbours)
