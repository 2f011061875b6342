"""Sentences with a tag for each word: tables of `tokens` and `ner_tags`, and CoNLL files."""

import csv
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pipeline.core.errors import UserError
from pipeline.core.text_files import encoding_of, text_lines
from pipeline.data.columns import Columns, Wanted
from pipeline.data.forms.form import Entry, Misfit, TableForm, column_among, unquoted
from pipeline.data.labels import label_text
from pipeline.data.table_files import DELIMITED, SUFFIXES, TEXT, Row, TableFile, format_of, with_rows

_WORD_COLUMNS = ("tokens", "words")
_CONLL_SUFFIXES = (".conll", ".conllu", ".conll2003", ".iob", ".iob2", ".bio", ".bmes", ".train", ".testa", ".testb")
_TAG = re.compile(r"O|[BIESLU][-_]\S+")
# The columns of a CoNLL file are told from this many sentences.
_SENTENCES_LOOKED_AT = 100
# A file without blank lines is cut into sentences of this many words, so that it is never held whole.
_MOST_WORDS = 2000
# CoNLL-U has ten columns, and the part of speech in this one.
_CONLLU_COLUMNS, _PART_OF_SPEECH = 10, 3


class TaggedWords(TableForm):
    """A form whose samples are words joined by spaces. A target has the `lengths` of the words and their `tags`."""

    names = (*_WORD_COLUMNS, "nertags", "tags")
    own_columns = ("tokens", "ner_tags")

    def file_in(self, path: Path) -> Path | None:
        return path if path.is_file() and format_of(path) in _CONLL_SUFFIXES else None

    def open(self, path: Path, names: Container[str], encoding: str | None) -> TableFile:
        kind = format_of(path)
        if kind in SUFFIXES and kind not in (*TEXT, *DELIMITED):
            return super().open(path, names, encoding)
        found = encoding_of(path, encoding)
        sentences = _sentences_in(text_lines(path, found), kind)
        first = list(islice(sentences, _SENTENCES_LOOKED_AT))
        columns = _conll_columns(first, is_conll=kind in _CONLL_SUFFIXES)
        if columns is None:
            return super().open(path, names, encoding)
        return with_rows((_conll_row(lines, *columns, path) for lines in chain(first, sentences)), encoding=found)

    def columns(self, file: TableFile, wanted: Wanted, table: str) -> Columns:
        if len(wanted.text_columns) > 1:
            raise Misfit("is given two columns by data.text_column, and a tagger takes one")
        words = column_among(file, _WORD_COLUMNS, next(iter(wanted.text_columns), None))
        if words is None:
            return super().columns(file, wanted, table)
        tags = column_among(file, wanted.task.label_columns, wanted.label_column) if wanted.with_labels else None
        unread = [column for column in file.columns if "tag" in column.lower() and wanted.with_labels and not tags]
        notes = [f"{table} gave no labels, though it has {column}; data.label_column chooses." for column in unread[:1]]
        return Columns((words,), tags, tuple(notes))

    def entries(self, rows: Iterable[Row], columns: Columns) -> Iterator[Entry]:
        for row in rows:
            words = unquoted(row.get(columns.samples[0]))
            tags = unquoted(row.get(columns.label or ""))
            tags = tags.split() if isinstance(tags, str) else tags
            if tags is None or tags == []:
                yield [" ".join(map(str, words)) if isinstance(words, list) else words], None
                continue
            words = words.split() if isinstance(words, str) else words
            if not isinstance(words, list) or not isinstance(tags, list) or isinstance(tags[0], list | dict):
                raise Misfit("has no list of words with a list of their tags")
            if len(words) != len(tags):
                raise Misfit(f"has {len(words)} words and {len(tags)} tags")
            texts: list[Any] = [str(word).replace("\r\n", "\n") for word in words]
            yield [" ".join(texts)], {"lengths": list(map(len, texts)), "tags": [label_text(tag) for tag in tags]}


def _sentences_in(lines: Iterable[str], kind: str) -> Iterator[list[list[str]]]:
    """Yield the fields of each line, sentence by sentence, without comments and the marks between documents."""
    sentence: list[list[str]] = []
    for line in chain(lines, [""]):
        if kind == ".csv":
            fields = next(csv.reader([line]), [])
        else:
            fields = line.strip().split("\t") if "\t" in line.strip() else line.split()
        is_comment = not sentence and line.startswith("# ") and not any(map(_TAG.fullmatch, fields[1:]))
        if any(fields) and not is_comment and fields[0] != "-DOCSTART-":
            sentence.append([field.strip() for field in fields])
        if sentence and (not any(fields) or len(sentence) == _MOST_WORDS):
            yield sentence
            sentence = []


def _conll_columns(sentences: Sequence[list[list[str]]], is_conll: bool) -> tuple[int, int | None] | None:
    """Return which fields hold a line's word and its tag, or None if these are not the lines of a CoNLL file.

    The tags are the last column that has only tags of entities, or else, if the suffix says CoNLL, the last of all.
    """
    lines = [fields for sentence in sentences for fields in sentence]
    if not lines:
        return None
    width = min(map(len, lines))
    word = 1 if width > 2 and all(re.fullmatch(r"\d+([-.]\d+)?", fields[0]) for fields in lines) else 0
    for column in range(width - 1, word, -1):
        if all(_TAG.fullmatch(fields[column]) for fields in lines):
            return word, column
    if not is_conll:
        return None
    if width == 1:
        return 0, None
    return word, _PART_OF_SPEECH if width == _CONLLU_COLUMNS else width - 1


def _conll_row(lines: list[list[str]], word: int, tag: int | None, path: Path) -> Row:
    """Return a sentence as a row. CoNLL-U's lines for a range of words, such as 3-4, are left out."""
    lines = [fields for fields in lines if not word or fields[0].isdecimal()]
    if short := next((fields for fields in lines if len(fields) <= (tag or 0)), None):
        raise UserError(
            f"The line {' '.join(short)[:60]} of {path.name} has no tag. Give each word one, as in: Oslo B-LOC"
        )
    tags = None if tag is None else [fields[tag] for fields in lines]
    return {"tokens": [fields[word] for fields in lines], "ner_tags": tags}
