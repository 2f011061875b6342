"""Ranking, by rerankers and by embedders. The right figures come from sentence-transformers and pytrec_eval."""

import random

import numpy as np
import pytest
import pytrec_eval
import transformers as hf
from scipy.stats import spearmanr
from sentence_transformers import SentenceTransformer

from pipeline.core.errors import UserError
from pipeline.tasks.common.rankings import Ranked, ndcg_at_10, reciprocal_rank
from pipeline.worker.steps.chain import final_workload
from tests.support.jobs import scored, settings_in
from tests.support.tiny_hf import WORDS, sentences, tokenizer, write_lines, write_table

pytestmark = pytest.mark.filterwarnings("ignore")
PASSAGES = {f"the {word} film": list(dict.fromkeys(sentences(12, seed=n))) for n, word in enumerate(WORDS[:6])}
FIRST_TWO = {query: {passage: int(n < 2) for n, passage in enumerate(texts)} for query, texts in PASSAGES.items()}
GRADED = {query: {passage: n % 3 for n, passage in enumerate(texts)} for query, texts in PASSAGES.items()}


def by_trec(relevances, scores):
    by_query = pytrec_eval.RelevanceEvaluator(relevances, {"ndcg_cut_10", "recip_rank"}).evaluate(scores).values()
    return pytest.approx([100 * np.mean([one[name] for one in by_query]) for name in ("ndcg_cut_10", "recip_rank")])


def reranked(model):
    def score(*pair):
        return model(**tokenizer()(*pair, return_tensors="pt")).logits.item()

    return {query: {passage: score(query, passage) for passage in texts} for query, texts in PASSAGES.items()}


def embedded(folder, passages):
    model = SentenceTransformer(str(folder), device="cpu")
    return {
        query: dict(zip(texts, model.similarity(model.encode(query), model.encode(texts))[0].tolist(), strict=True))
        for query, texts in passages.items()
    }


def as_pairs(relevances):
    rows = [(query, *pair) for query, by_passage in relevances.items() for pair in by_passage.items()]
    return write_table("eval.tsv", ["query", "passage", "label"], random.Random(0).sample(rows, len(rows)))


def as_lists(_):
    return write_lines("eval.jsonl", [{"query": q, "positive": p[:2], "negative": p[2:]} for q, p in PASSAGES.items()])


def as_candidates(_):
    return write_lines("eval.jsonl", [{"query": q, "positive": p[:2], "documents": p} for q, p in PASSAGES.items()])


def as_mined(_):
    rows = [
        {"query": q, "answer": p[:2]} | {f"negative_{n}": text for n, text in enumerate(p[2:])}
        for q, p in PASSAGES.items()
    ]
    return write_lines("eval.jsonl", rows)


def as_triplets(_):
    rows = [(query, texts[n % 2], other) for query, texts in PASSAGES.items() for n, other in enumerate(texts[2:])]
    return write_table("eval.tsv", ["anchor", "positive", "negative"], rows)


@pytest.fixture
def reranker(tiny):
    return hf.AutoModelForSequenceClassification.from_pretrained(tiny("scorer"))


@pytest.mark.parametrize("name", ["scorer", "embedder"])
@pytest.mark.parametrize(
    ("form", "relevances"),
    [*((form, FIRST_TWO) for form in (as_lists, as_triplets, as_candidates, as_mined)), (as_pairs, GRADED)],
)
def test_scores_are_trecs(tiny, folder, reranker, name, form, relevances):
    figures = scored(settings_in(folder, tiny(name), {"eval": form(relevances)}, batch_size=8)).figures
    scores = reranked(reranker) if name == "scorer" else embedded(tiny(name), PASSAGES)
    assert [figures["ndcg10"], figures["mrr"]] == by_trec(relevances, scores)
    assert figures["eval_images"] == len(PASSAGES)


def test_an_embedder_with_only_relevant_passages_ranks_them_all(tiny, folder):
    right = {query: texts[0] for query, texts in PASSAGES.items()}
    data = {"eval": write_table("eval.tsv", ["query", "positive"], right.items())}
    figures = scored(settings_in(folder, tiny("embedder"), data)).figures
    scores = embedded(tiny("embedder"), {query: list(right.values()) for query in right})
    assert [figures["ndcg10"], figures["mrr"]] == by_trec({query: {right[query]: 1} for query in right}, scores)


def test_without_labels_the_originals_first_passage_is_the_right_one(tiny, folder, reranker):
    pairs = [(query, passage) for query, texts in PASSAGES.items() for passage in texts]
    data = {"eval": write_table("eval.tsv", ["query", "passage"], pairs)}
    settings = settings_in(folder, tiny("scorer"), data, prune=0.5)
    figures = scored(settings).figures
    firsts = {query: {max(scores, key=scores.get): 1} for query, scores in reranked(reranker).items()}
    assert [figures["ndcg10"], figures["mrr"]] == by_trec(firsts, reranked(final_workload(settings).model))
    assert figures["ndcg10_drop_low"] < figures["ndcg10_drop"] < figures["ndcg10_drop_high"]


def test_pairs_that_share_no_query_are_compared_by_the_order_of_all(tiny, folder, reranker):
    pairs = [(query, texts[0]) for query, texts in PASSAGES.items()]
    settings = settings_in(
        folder, tiny("scorer"), {"eval": write_table("a.tsv", ["query", "passage"], pairs)}, prune=0.7
    )
    scores = [
        [by[query][text] for query, text in pairs] for by in map(reranked, (reranker, final_workload(settings).model))
    ]
    assert scored(settings).figures["spearman"] == pytest.approx(100 * spearmanr(*scores).statistic)


def test_a_limit_keeps_whole_queries(tiny, folder):
    figures = scored(settings_in(folder, tiny("scorer"), {"eval": as_pairs(GRADED), "limit": 3})).figures
    assert (figures["eval_images"], figures["eval_skipped"]) == (3, 0)


def test_a_reranker_is_never_measured_on_queries_alone(tiny, folder):
    with pytest.raises(UserError, match=r'takes rows such as \{"query"'):
        scored(settings_in(folder, tiny("scorer"), {"eval": write_table("eval.tsv", ["query"], [["a film"]])}))


def test_a_model_that_gives_every_passage_one_score_gains_nothing_from_the_files_order():
    tied = Ranked(np.zeros(4), np.array([1.0, 0, 0, 0]))
    assert (reciprocal_rank(tied), ndcg_at_10(tied)) == (0.25, pytest.approx(1 / np.log2(5)))


def test_the_task_does_not_depend_on_the_order_of_the_rows(tiny, folder):
    rows = [(f"film {n}", passage, int(passage == "good")) for passage in ("good", "bad") for n in range(120)]
    data = {"eval": write_table("eval.tsv", ["query", "passage", "label"], rows)}
    assert final_workload(settings_in(folder, tiny("scorer"), data)).facts["task"] == "ranking"
