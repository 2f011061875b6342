"""Queries with passages to rank: `query`, `positive` and `negative`; or `query`, `passage` and `label`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pipeline.core.cache import digest
from pipeline.data.columns import Columns, Wanted
from pipeline.data.delimited import plain_name
from pipeline.data.forms.form import Entry, Misfit, TableForm, column_among, number_in, unquoted
from pipeline.data.table_files import Row, TableFile

QUERIES = ("query", "question", "anchor")
POSITIVES = ("positive", "positives", "pos", "positivepassages")
_CANDIDATES = ("passages", "documents", "docs", "candidates")
PASSAGES = ("passage", "document", "doc", *_CANDIDATES, "text", "context", "answer", "sentence")
NEGATIVES = re.compile(r"(hard)?(negatives?|neg|negativepassages)\d*")
_TRUTHS = {"true": 1, "false": 0}


@dataclass(frozen=True)
class Queries(TableForm):
    """A form with a sample for each passage: the pair of the query and the passage, or each text by itself.

    A target has hashes of the `query` and the `passage`, and the passage's `relevance` if that is known. A query by
    itself has no passage, and comes before its own.
    """

    in_pairs: bool = True
    names = (*QUERIES, *POSITIVES, *PASSAGES, "negative")
    own_columns = ("query", "passage", "label")

    def columns(self, file: TableFile, wanted: Wanted, table: str) -> Columns:
        given = wanted.text_columns if len(wanted.text_columns) == 2 else (None, None)
        query = column_among(file, QUERIES, given[0])
        positive = None if given[1] else column_among(file, POSITIVES)
        passage = positive or column_among(file, PASSAGES, given[1])
        if len(wanted.text_columns) == 1 or not (query and passage):
            if self.in_pairs or wanted.is_scored:
                raise Misfit(
                    "lacks a column of queries or one of passages, and the model is to rank passages by a query"
                )
            # Any texts will do for calibrating an embedder.
            return super().columns(file, wanted, table)
        negatives = [column for column in file.columns if NEGATIVES.fullmatch(plain_name(column))]
        if positive or negatives:
            # A list of candidates may hold the right passage too, which then counts once.
            candidates = positive and column_among(file, _CANDIDATES)
            others = [*negatives, candidates] if candidates else negatives
            return Columns((query, passage), None, more=(passage, *others))
        label = column_among(file, wanted.task.label_columns, wanted.label_column) if wanted.with_labels else None
        return Columns((query, passage), label)

    def entries(self, rows: Iterable[Row], columns: Columns) -> Iterator[Entry]:
        if len(columns.samples) == 1:
            yield from super().entries(rows, columns)
            return
        earlier = None
        for row in rows:
            query = row.get(columns.samples[0])
            about = {"query": _hash_of(query)}
            if query != earlier and not self.in_pairs:
                yield [query], about
            earlier = query
            for passage, relevance in _passages_of(row, columns):
                target = about | {"passage": _hash_of(passage), "relevance": relevance}
                yield [query, passage] if self.in_pairs else [passage], target

    def group_of(self, target: Any) -> str | None:
        return target["query"] if isinstance(target, dict) else None


def _passages_of(row: Row, columns: Columns) -> Iterator[tuple[Any, float | None]]:
    """Yield each passage of a row with its relevance."""
    if columns.more:
        for column in columns.more:
            for passage in _listed(row.get(column)):
                if passage not in (None, ""):
                    yield passage, float(column == columns.samples[1])
        return
    passages = _listed(row.get(columns.samples[1]))
    labels = _listed(row.get(columns.label)) if columns.label else [None] * len(passages)
    if len(labels) != len(passages):
        raise Misfit(f"has {len(passages)} passages and {len(labels)} labels")
    for passage, label in zip(passages, labels, strict=True):
        yield passage, number_in(_TRUTHS.get(str(label).lower(), label))


def _listed(cell: Any) -> list[Any]:
    """Return a cell's values as a list. A passage that is an object stands for its text."""
    values = unquoted(cell)
    if not isinstance(values, list):
        values = [cell]
    return [value.get("text", value) if isinstance(value, dict) else value for value in values]


def _hash_of(text: Any) -> str:
    return digest(str(text))[:16]
