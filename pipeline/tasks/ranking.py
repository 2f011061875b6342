"""The task of ordering passages by how well they answer a query, for rerankers and for embedders."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core.cache import Cache
from pipeline.core.errors import UserError
from pipeline.core.results.metrics import Metric
from pipeline.core.results.result import Measurement
from pipeline.core.stats.bootstrap import Aggregate
from pipeline.data.dataset import Dataset
from pipeline.data.forms.queries import NEGATIVES, PASSAGES, POSITIVES, QUERIES, Queries
from pipeline.tasks.common.closeness import closeness_metric
from pipeline.tasks.common.evaluation import Scores
from pipeline.tasks.common.rankings import (
    Ranked,
    by_own_passages,
    by_pooled_passages,
    ndcg_at_10,
    reciprocal_rank,
    relevance_in,
)
from pipeline.tasks.common.score_rows import ScoreRows, ScoresAmongOthers
from pipeline.tasks.common.targets import TargetTask
from pipeline.tasks.common.task import Fit, Task
from pipeline.tasks.embedding import Embedding
from pipeline.tasks.regression import BY_LUCK, Regression
from pipeline.workload import Workload
from pipeline.workload.model_info import CROSS_ENCODER, Architecture, TaskTraits

NDCG = Metric("ndcg10", "nDCG@10", "%", "higher", is_headline=True)
MRR = Metric("mrr", "MRR", "%", "higher")
_EXAMPLE = '{"query": "Where is Ada?", "positive": ["Ada is in Oslo."], "negative": ["Oslo is cold."]}'


class Ranking(ScoreRows, TargetTask):
    """Scores each query by the order of its passages. Without labels, the original's first passage is the right one."""

    traits = TaskTraits(
        label_columns=("label", "labels", "relevance", "relevant", "is_selected", "score", "scores"),
        needs_pairs=True,
        table_form=Queries(_EXAMPLE),
    )
    metrics = (NDCG, MRR)
    precedence = 2

    def __init__(self, dataset: Dataset, model: Workload, cache: Cache, fit: Fit | None = None) -> None:
        self._similarity = model.source.similarity if model.source.task.pools_to_a_vector else None
        relevances = {about.get("relevance") for about in _abouts(dataset)}
        self._has_relevance = any(relevance and relevance > 0 for relevance in relevances)
        # An embedder can rank the passages of other queries too, where the data list only the right ones.
        self._is_pooled = bool(self._similarity) and (relevances - {None} == {1} or not _has_rivals(dataset))
        super().__init__(dataset, model, cache, fit)

    @classmethod
    def recognises(cls, architecture: Architecture) -> bool:
        is_embedder = Embedding.recognises(architecture)
        if not is_embedder and not (architecture.scores_whole_samples and architecture.outputs <= 2):
            return False
        data = architecture.data()
        query = next((name for name in QUERIES if name in data.columns), None)
        if query and (data.columns & set(POSITIVES) or any(map(NEGATIVES.fullmatch, data.columns))):
            return True
        queries = [str(row.get(query or "")) for row in data.rows]
        has_lists = any(isinstance(row.get(name), list) for row in data.rows for name in PASSAGES)
        has_groups = bool(query and data.columns & set(PASSAGES)) and (has_lists or len(set(queries)) < len(queries))
        # The first rows of a shuffled file repeat no query, so the column's name counts too.
        has_groups = has_groups or (query == "query" and bool(data.columns & set(PASSAGES)))
        if is_embedder:
            return has_groups and bool(data.columns & {*cls.traits.label_columns})
        is_cross_encoder = architecture.name == CROSS_ENCODER or any(
            hasattr(architecture.config, key)
            for key in ("sbert_ce_default_activation_function", "sentence_transformers")
        )
        # Pairs under other names, such as sentence1 and sentence2, are a cross-encoder's of another kind.
        has_other_pairs = len(data.columns) > 1 and (not query or bool(data.labels))
        is_a_reranker = (is_cross_encoder or query == "query") and not has_other_pairs
        return architecture.outputs == 1 and (has_groups or is_a_reranker)

    @classmethod
    def traits_for(cls, architecture: Architecture | None) -> TaskTraits:
        if architecture is None or architecture.scores_whole_samples:
            return cls.traits
        form = Queries(_EXAMPLE, in_pairs=False)
        return replace(Embedding.traits, label_columns=cls.traits.label_columns, table_form=form)

    @classmethod
    def check_architecture(cls, architecture: Architecture) -> None:
        is_reranker = architecture.scores_whole_samples and architecture.outputs <= 2
        if not (is_reranker or Embedding.recognises(architecture)):
            raise UserError(
                f"task=ranking does not suit a {architecture.name}. "
                "Drop task, or give an embedder or a model that gives a pair of texts one score."
            )

    @classmethod
    def for_dataset(cls, dataset: Dataset, model: Workload) -> type[Task]:
        if _has_rivals(dataset):
            return cls
        if not model.source.task.pools_to_a_vector:
            return LonePairs
        return cls if any(about.get("relevance") for about in _abouts(dataset)) else Embedding

    @classmethod
    def screening_task(cls) -> type[Task]:
        return OrderMatch

    def _target(self, index: int) -> Any:
        about = self.dataset.target(index) if self._has_relevance else None
        is_unjudged = about and "passage" in about and about["relevance"] is None
        return None if is_unjudged else about

    def _rankings(self, workload: Workload, reference: Workload) -> Iterator[Ranked]:
        """Yield the scores and relevances of each query's passages, for the queries that can be scored."""
        answers = ((self.dataset.target(index), got) for index, got, _ in self._answer_pairs(workload, reference))
        if self._is_pooled:
            assert self._similarity
            return by_pooled_passages(answers, self._similarity)
        rankings = by_own_passages(answers, self._similarity)
        # With one passage, or none that is relevant, every order scores the same.
        return (one for one in rankings if len(one.scores) > 1 and (one.relevances.max() > 0 or not self.has_labels))

    def _score_by(self, workload: Workload, reference: Workload, by_labels: bool) -> Sequence[Scores]:
        scores = []
        for got, before in zip(self._rankings(workload, reference), self._rankings(reference, reference), strict=True):
            if not by_labels:
                got = replace(got, relevances=(before.scores == before.scores.max()).astype(float))
            scores.append((ndcg_at_10(got), reciprocal_rank(got)))
        if not scores:
            raise UserError(f"No query of {self.dataset.name} has a relevant passage and another one. Add some.")
        return [Aggregate(np.mean, column) for column in np.array(scores).T]

    def _is_at_chance(self, workload: Workload, reference: Workload) -> bool:
        generator = np.random.default_rng(0)
        rankings = self._rankings(workload, reference)
        by_luck = np.array([ndcg_at_10(replace(one, scores=generator.random(len(one.scores)))) for one in rankings])
        margin = min(BY_LUCK * by_luck.std() * np.sqrt(2 / len(by_luck)), (1 - by_luck.mean()) / 2)
        return bool(self._headline(workload, reference) < by_luck.mean() + margin)

    def remarks(self, final: Workload, reference: Workload) -> Measurement:
        """Return the remarks with the queries counted as the samples, since each has one score."""
        about = super().remarks(final, reference)
        scored = sum(1 for _ in self._rankings(reference, reference))
        skipped = max(len({one["query"] for one in _abouts(self.dataset)}) - scored, 0)
        notes = []
        if skipped:
            notes.append(
                f"Skipped {skipped} of the queries in data.eval, for want of a relevant passage or another one."
            )
        if self._is_pooled:
            notes.append("data.eval lists no rival passages, so each query was ranked against the others' too.")
        return about.plus(Measurement(figures={"eval_images": scored, "eval_skipped": skipped}, notes=notes))


class LonePairs(Regression):
    """Takes the place of ranking where no query has two passages, and compares the order of all pairs instead."""

    def _target(self, index: int) -> Any:
        about = self.dataset.target(index)
        return about["relevance"] if self._has_degrees and isinstance(about, dict) else None

    @cached_property
    def _has_degrees(self) -> bool:
        """Whether some pairs are more relevant than others."""
        return len({about["relevance"] for about in _abouts(self.dataset)} - {None}) > 1

    def _more_remarks(self, final: Workload, reference: Workload) -> Measurement:
        note = "No query has several passages to rank, so the order of all pairs was scored instead."
        return self._output.remarks().plus(Measurement(notes=[note]))


class OrderMatch(ScoresAmongOthers):
    """Scores the share of the other pairs that two rerankers put on the same side of a pair."""

    metrics = (closeness_metric("order_match", "order match"),)

    @classmethod
    def for_dataset(cls, dataset: Dataset, model: Workload) -> type[Task]:
        return Embedding if model.source.task.pools_to_a_vector else cls

    def _closeness_among(self, got: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.float64]:
        ours, theirs = relevance_in(got), relevance_in(wanted)
        alike = (np.sign(ours - own) == np.sign(theirs - before) for own, before in zip(ours, theirs, strict=True))
        return np.array([sides.mean() for sides in alike])


def _has_rivals(dataset: Dataset) -> bool:
    """Return whether any query has two different passages."""
    first_passages: dict[str, str] = {}
    of_passages = (about for about in _abouts(dataset) if "passage" in about)
    return any(first_passages.setdefault(one["query"], one["passage"]) != one["passage"] for one in of_passages)


def _abouts(dataset: Dataset) -> Iterator[dict[str, Any]]:
    """Yield what the table form says of each sample: its query, and any passage and relevance."""
    targets = map(dataset.target, range(len(dataset)))
    return (target for target in targets if isinstance(target, dict))
