"""Files with a word and its tags on each line: CoNLL's, and tables that list their sentences word by word."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from pipeline.core.errors import UserError
from pipeline.data.delimited import plain_name
from pipeline.data.table_files import Row, format_of

# A line is the list of its fields, and is empty between sentences.
Line = list[str]
_TAG = re.compile(r"O|[BIESLU][-_]\S+")
_CHUNK = re.compile(r"[BIES]-NP")
_WORD_HEADERS = ("word", "token", "words", "tokens", "form")
_TAG_HEADERS = ("nertag", "nertags", "ner", "tag", "tags", "label", "labels", "entity")
# The columns are told from this many lines.
_LINES_LOOKED_AT = 2000
# A file without blank lines is cut into sentences of this many words, so that it is never held whole.
_MOST_WORDS = 2000
# CoNLL-U has ten columns, and the part of speech in this one.
_CONLLU_COLUMNS, _PART_OF_SPEECH = 10, 3


def conll_rows(lines: Iterable[str], path: Path, is_conll: bool) -> Iterator[Row] | None:
    """Return a row of `tokens` and `ner_tags` for each sentence, or None if the lines do not each hold one word.

    The other fields are there too, by their header or as `column N`. `is_conll` says that the file's suffix is CoNLL's.
    """
    fields = _fields_of(lines, format_of(path))
    first = list(islice(fields, _LINES_LOOKED_AT))
    filled = [line for line in first if line]
    if not filled:
        return None
    header = list(map(plain_name, filled[0]))
    width = Counter(map(len, filled)).most_common(1)[0][0]
    whole = [line for line in filled if len(line) >= width]
    word = next((header.index(name) for name in _WORD_HEADERS if name in header), None)
    tag = next((header.index(name) for name in _TAG_HEADERS if name in header), None)
    if word is not None and tag is not None and max(word, tag) < width:
        if any(" " in line[tag] or line[tag].startswith("[") for line in whole[1:]):
            return None  # Each row holds a whole sentence.
        sentence = next((place for place, name in enumerate(header) if name.startswith("sent")), None)
        below = chain(first[first.index(filled[0]) + 1 :], fields)
        return (_as_row(words, word, tag, filled[0], path) for words in _sentences_in(below, sentence))
    is_numbered = width > 2 and all(re.fullmatch(r"\d+([-.]\d+)?", line[0]) for line in whole)
    word = 1 if is_numbered else 0
    tag = _tag_column(whole, word, width)
    has_sentences = 2 <= len(first) - len(filled) <= len(filled) / 2
    is_regular = width in (2, 3) and all(len(line) == width for line in filled)
    if tag is None and width > 1 and (is_conll or (has_sentences and is_regular)):
        tag = _PART_OF_SPEECH if width == _CONLLU_COLUMNS else width - 1
    if tag is None and not is_conll:
        return None
    # CoNLL-U has further lines for a range of words, such as 3-4.
    kept = (line for line in chain(first, fields) if not (is_numbered and line and not line[0].isdecimal()))
    return (_as_row(words, word, tag, (), path) for words in _sentences_in(kept, None))


def _fields_of(lines: Iterable[str], kind: str) -> Iterator[Line]:
    """Yield the fields of each line but comments and the marks between documents. A word may be any white space."""
    is_between_sentences = True
    for line in lines:
        line = line.rstrip("\r\n\t ")
        if kind == ".csv":
            fields = next(csv.reader([line[:100_000]], delimiter=max(",;", key=line.count)), [])
        else:
            fields = line.split("\t") if "\t" in line else re.findall("[^ ]+", line)
        is_comment = is_between_sentences and line.startswith(("# ", "#\t")) and not any(map(_TAG.fullmatch, fields))
        if not (is_comment or line.startswith("-DOCSTART-")):
            is_between_sentences = not "".join(fields).strip()
            yield [] if is_between_sentences else [field.strip(" ") or field for field in fields]


def _tag_column(lines: Sequence[Line], word: int, width: int) -> int | None:
    """Return the column with the most entities, or None. CoNLL 2003 has chunks beside them, and GermEval inner ones."""
    entities: dict[int, int] = {}
    for column in range(width - 1, word, -1):
        tags = [line[column] for line in lines]
        is_of_tags = all(map(_TAG.fullmatch, tags)) or tags.count("O") > len(tags) / 3
        if is_of_tags and not (entities and any(map(_CHUNK.fullmatch, tags))):
            entities[column] = len(tags) - tags.count("O")
    return max(entities, key=entities.__getitem__, default=None)


def _sentences_in(lines: Iterable[Line], sentence_column: int | None) -> Iterator[list[Line]]:
    """Yield the lines of each sentence. One ends at a blank line, or where the column of sentences has a new value."""
    words: list[Line] = []
    current = ""
    for line in chain(lines, [[]]):
        number = line[sentence_column] if sentence_column is not None and sentence_column < len(line) else ""
        if words and (not line or number not in ("", current) or len(words) == _MOST_WORDS):
            yield words
            words = []
        current = number or current
        if line:
            words.append(line)


def _as_row(lines: Sequence[Line], word: int, tag: int | None, header: Sequence[str], path: Path) -> Row:
    """Return a sentence as a row. A line of only a tag is one whose word was a space."""
    lines = [[" ", *line] if len(line) == 1 == tag and _TAG.fullmatch(line[0]) else line for line in lines]
    if short := next((line for line in lines if len(line) <= max(word, tag or 0)), None):
        raise UserError(
            f"The line {' '.join(short)[:60]} of {path.name} has no tag. Give each word one, as in: Oslo B-LOC"
        )
    columns = [list(column) for column in zip(*lines, strict=False)]
    row: Row = {"tokens": columns[word], "ner_tags": None if tag is None else columns[tag]}
    names = header or [f"column {place + 1}" for place in range(len(columns))]
    return row | dict(zip(names, columns, strict=False))
