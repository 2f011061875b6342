"""Gathering the scores of each query's passages, and the metrics of their order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Where only relevant passages are listed, a query is ranked against those of this many queries, to bound memory.
POOLED_QUERIES = 1000
# Each sample comes as what the table form says of it, with the model's row of scores or its vector.
Answers = Iterable[tuple[Mapping[str, Any], NDArray[Any]]]


@dataclass(frozen=True)
class Ranked:
    """The model's score and the true relevance of each of one query's passages."""

    scores: NDArray[np.float64]
    relevances: NDArray[np.float64]

    def in_order(self) -> NDArray[np.float64]:
        """Return the relevances from the best score down. Ties count against the model, whatever the file's order."""
        return self.relevances[np.lexsort((self.relevances, -np.nan_to_num(self.scores, nan=-np.inf)))]


def ndcg_at_10(ranked: Ranked) -> float:
    """Return the discounted gain of the first ten passages over the best possible. As in TREC, gains are linear."""
    gains = ranked.in_order().clip(min=0)
    discounts = 1 / np.log2(np.arange(min(len(gains), 10)) + 2)
    return float(gains[:10] @ discounts / max(np.sort(gains)[::-1][:10] @ discounts, 1e-12))


def reciprocal_rank(ranked: Ranked) -> float:
    """Return one over the rank of the first relevant passage."""
    return 1 / (1 + int((ranked.in_order() > 0).argmax()))


def relevance_in(rows: NDArray[Any]) -> NDArray[np.float64]:
    """Return a reranker's score from its row, or from each of several. With two classes, the second means relevant."""
    return rows[..., 1] - rows[..., 0] if rows.shape[-1] == 2 else rows[..., 0]


def by_own_passages(answers: Answers, similarity: str | None) -> Iterator[Ranked]:
    """Yield each query's ranking of the passages that the data list for it. `similarity` is None for a reranker."""
    by_query: defaultdict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    vector_of_query = {}
    for about, answer in answers:
        query = about["query"]
        if "passage" not in about:
            vector_of_query = {query: answer}
        elif similarity is None or query in vector_of_query:
            score = _similarities(vector_of_query[query], answer, similarity) if similarity else relevance_in(answer)
            # A passage that is listed twice for a query counts once, with its higher relevance.
            _, earlier = by_query[query].get(about["passage"], (0, 0))
            by_query[query][about["passage"]] = float(score), max(about["relevance"] or 0, earlier)
    return (Ranked(*np.array(list(passages.values())).T) for passages in by_query.values())


def by_pooled_passages(answers: Answers, similarity: str) -> Iterator[Ranked]:
    """Yield each query's ranking of its own relevant passages among all those of its neighbours."""
    queries: dict[str, NDArray[Any]] = {}
    passages: dict[str, NDArray[Any]] = {}
    relevant: defaultdict[str, set[str]] = defaultdict(set)

    def rankings() -> Iterator[Ranked]:
        vectors = np.array(list(passages.values()))
        for query, vector in queries.items():
            if relevant[query] and len(passages) > 1:
                relevances = np.array([passage in relevant[query] for passage in passages], dtype=float)
                yield Ranked(_similarities(vector, vectors, similarity), relevances)

    for about, answer in answers:
        if "passage" in about:
            passages[about["passage"]] = answer
            if about["relevance"]:
                relevant[about["query"]].add(about["passage"])
            continue
        if len(queries) == POOLED_QUERIES:
            yield from rankings()
            for gathered in (queries, passages, relevant):
                gathered.clear()
        queries[about["query"]] = answer
    yield from rankings()


def _similarities(query: NDArray[Any], passages: NDArray[Any], similarity: str) -> Any:
    """Return how near one or more vectors are to the query's, by a function as sentence-transformers names it."""
    if similarity in ("euclidean", "manhattan"):
        return -np.linalg.norm(passages - query, ord=2 if similarity == "euclidean" else 1, axis=-1)
    if similarity == "dot":
        return passages @ query
    return passages @ query / np.maximum(np.linalg.norm(passages, axis=-1) * np.linalg.norm(query), 1e-30)
