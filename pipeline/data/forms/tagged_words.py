"""Sentences with a tag for each word: tables of `tokens` and `ner_tags`, and CoNLL files."""

from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any

from pipeline.core.text_files import encoding_of, text_lines
from pipeline.data.columns import Columns, Wanted
from pipeline.data.forms.conll import conll_rows
from pipeline.data.forms.form import Entry, Misfit, TableForm, column_among, unquoted
from pipeline.data.labels import label_text
from pipeline.data.table_files import DELIMITED, SUFFIXES, TEXT, Row, TableFile, format_of, with_rows

_WORD_COLUMNS = ("tokens", "words")
_CONLL_SUFFIXES = (".conll", ".conllu", ".conll2003", ".iob", ".iob2", ".bio", ".bmes", ".train", ".testa", ".testb")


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
        sentences = conll_rows(text_lines(path, found), path, is_conll=kind in _CONLL_SUFFIXES)
        return super().open(path, names, encoding) if sentences is None else with_rows(sentences, encoding=found)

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
