"""Question answering. The right answers come from the tokenizer's own windows."""

import json
from pathlib import Path
from statistics import harmonic_mean

import numpy as np
import pytest
import transformers as hf

from pipeline.core.errors import UserError
from pipeline.worker.steps.chain import final_workload
from tests.support.jobs import exported, scored, settings_in
from tests.support.tiny_hf import LIMIT, sentences, tokenizer, write_lines, write_table

pytestmark = pytest.mark.filterwarnings("ignore")
QUESTION = "is the"
CONTEXTS = [*sentences(9), " , ".join(sentences(7, seed=1)), " ".join(sentences(4, seed=2))]
ANSWERS = [[" ".join(text.split()[-2:]), f"The {text.split()[-1]}."] for text in CONTEXTS]


def answers_by(model, may_be_empty=False):
    answers = []
    for context in CONTEXTS:
        options = {"max_length": LIMIT, "stride": (LIMIT - 5) // 2, "return_overflowing_tokens": True, "padding": True}
        windows = tokenizer()(
            QUESTION, context, truncation="only_second", return_offsets_mapping=True, return_tensors="pt", **options
        )
        outputs = model(**{name: windows[name] for name in ("input_ids", "token_type_ids", "attention_mask")})
        spans = [((outputs.start_logits + outputs.end_logits)[:, 0].min().item(), "")] if may_be_empty else []
        for window, offsets in enumerate(windows["offset_mapping"]):
            places = [place for place, side in enumerate(windows.sequence_ids(window)) if side == 1]
            for first, last in ((first, last) for first in places for last in places if first <= last):
                score = outputs.start_logits[window, first] + outputs.end_logits[window, last]
                spans.append((score.item(), context[offsets[first][0] : offsets[last][1]]))
        answers.append(max(spans)[1])
    return answers


def words_of(text):
    return [word for word in text.lower().replace(",", "").replace(".", "").split() if word not in ("a", "the")]


def compute_exact(right, got):
    return words_of(right) == words_of(got)


def compute_f1(right, got):
    right, got = words_of(right), words_of(got)
    shared = sum(min(right.count(word), got.count(word)) for word in set(got))
    return harmonic_mean([shared / len(got), shared / len(right)]) if shared else right == got


def percent(metric, answers, right=ANSWERS):
    return 100 * np.mean(
        [max(metric(one, got) for one in some or [""]) for got, some in zip(answers, right, strict=True)]
    )


@pytest.fixture
def model(tiny):
    return hf.AutoModelForQuestionAnswering.from_pretrained(tiny("answerer"))


def as_squad(answers):
    paragraphs = [
        {"context": context, "qas": [{"question": QUESTION, "answers": [{"text": text} for text in texts]}]}
        for context, texts in zip(CONTEXTS, answers, strict=True)
    ]
    Path("eval.json").write_text(json.dumps({"version": "2", "data": [{"title": "a", "paragraphs": paragraphs}]}))
    return "eval.json"


def rows(answers):
    return [(QUESTION, context, {"text": texts}) for context, texts in zip(CONTEXTS, answers, strict=True)]


COLUMNS = ["question", "context", "answers"]
FORMS = {
    "squad": as_squad,
    "datasets": lambda answers: write_lines(
        "eval.jsonl", [dict(zip(COLUMNS, row, strict=True)) for row in rows(answers)]
    ),
    "pandas": lambda answers: write_table("eval.tsv", COLUMNS, rows(answers)),
}


@pytest.mark.parametrize("form", FORMS)
def test_scores_are_squads_over_all_windows(tiny, folder, model, form):
    job = scored(settings_in(folder, tiny("answerer"), {"eval": FORMS[form](ANSWERS)}, batch_size=3))
    said = answers_by(model)
    assert job.figures["f1"] == pytest.approx(percent(compute_f1, said)) and job.figures["eval_cut"] == 0
    assert job.figures["exact_match"] == pytest.approx(percent(compute_exact, said))
    assert "2 of the samples in data.eval took several windows" in str(job.notes)


def test_a_question_may_have_no_answer_where_the_data_have_such(tiny, folder, model):
    right = [[], [], *ANSWERS[2:]]
    job = scored(settings_in(folder, tiny("answerer"), {"eval": as_squad(right)}))
    assert job.figures["f1"] == pytest.approx(percent(compute_f1, answers_by(model, may_be_empty=True), right))
    assert json.loads(job.facts["decoding"]) == {"may_be_empty": True}


def test_without_labels_the_originals_answers_are_the_right_ones(tiny, folder, model):
    settings = settings_in(folder, tiny("answerer"), {"eval": as_squad([[]] * len(CONTEXTS))}, prune=0.5)
    figures, pruned = scored(settings).figures, answers_by(final_workload(settings).model)
    assert figures["f1"] == pytest.approx(percent(compute_f1, pruned, [[one] for one in answers_by(model)]))
    assert figures["f1_drop_low"] < 100 - figures["f1"] < figures["f1_drop_high"]
    assert figures["exact_match_drop"] == pytest.approx(100 - figures["exact_match"])


def test_lone_texts_get_a_row_of_the_right_form(tiny, folder):
    with pytest.raises(UserError, match=r'takes rows such as \{"question"'):
        scored(settings_in(folder, tiny("answerer"), {"eval": write_table("eval.tsv", ["text"], [["a film"]])}))


def test_the_export_answers_pairs(tiny, folder, model):
    settings = settings_in(folder, tiny("answerer"), {"eval": as_squad(ANSWERS)}, runtime="openvino")
    predict = exported(settings, folder / "out")[2]["load"](raw=True)
    found = predict([(QUESTION, context) for context in CONTEXTS])
    assert [one["answer"] for one in found] == answers_by(model) and all(0 < one["score"] <= 1 for one in found)
    assert all(text[one["start"] : one["end"]] == one["answer"] for one, text in zip(found, CONTEXTS, strict=True))
    assert predict([("good " * 99, "a film"), (QUESTION, "")])[1]["answer"] == ""
    with pytest.raises(ValueError, match="a pair of texts"):
        predict(["a film"])
