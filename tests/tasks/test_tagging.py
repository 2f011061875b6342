"""Tagging. The right figures come from transformers and seqeval."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import transformers as hf
from seqeval.metrics import f1_score
from seqeval.metrics.sequence_labeling import get_entities

from pipeline.core.errors import UserError
from pipeline.core.raw.entities import decode, entities_in, parsed_tags
from pipeline.core.raw.windows import Window
from pipeline.data.forms.conll import conll_rows
from pipeline.worker.steps.chain import final_workload
from tests.support.jobs import exported, scored, settings_in
from tests.support.tiny_hf import LIMIT, TAGS, sentences, tokenizer, write_lines, write_table

pytestmark = pytest.mark.filterwarnings("ignore")
# Some words take two tokens.
SENTENCES = [text.replace("film", "films").replace("cast", "casts").split()[:10] for text in sentences(30)]


def tags_by(model, sentences=SENTENCES):
    tags = []
    for words in sentences:
        inputs = tokenizer()(words, is_split_into_words=True, return_tensors="pt")
        classes = model(**inputs).logits[0].argmax(dim=1)
        tags.append([TAGS[classes[inputs.word_ids().index(word)]] for word in range(len(words))])
    return tags


@pytest.fixture
def said(tiny):
    return tags_by(hf.AutoModelForTokenClassification.from_pretrained(tiny("tagger")))


@pytest.fixture
def truth(said):
    rng = random.Random(0)
    return [[tag if rng.random() < 0.8 else rng.choice(TAGS) for tag in tags] for tags in said]


def as_lines(tags):
    return write_lines("eval.jsonl", [{"tokens": w, "ner_tags": t} for w, t in zip(SENTENCES, tags, strict=True)])


def as_conll(name, line, tags, head=""):
    blocks = [
        "".join(line.format(n + 1, *pair) for n, pair in enumerate(zip(*row, strict=True)))
        for row in zip(SENTENCES, tags, strict=True)
    ]
    Path(name).write_text(head + "\n\n".join(blocks), encoding="utf-8-sig", newline="\r\n")
    return name


def as_word_table(tags):
    rows = ["Sentence #,Word,POS,Tag"]
    for number, sentence in enumerate(zip(SENTENCES, tags, strict=True)):
        for place, (word, tag) in enumerate(zip(*sentence, strict=True)):
            rows.append(f"{'' if place else f'Sentence: {number}'},{word},NN,{tag}")
    Path("eval.csv").write_text("\n".join(rows))
    return "eval.csv"


def as_own_dataset(tags):
    Path("own.py").write_text(f"def data():\n    return {list(zip(SENTENCES, tags, strict=True))}")
    return "own.py:data"


FORMS = {
    "json lines": as_lines,
    "numbers": lambda tags: as_lines([list(map(TAGS.index, row)) for row in tags]),
    "lower case": lambda tags: as_lines([list(map(str.lower, row)) for row in tags]),
    "conll 2003": lambda tags: as_conll("eval.txt", "{1} NN B-NP {2}\n", tags, "-DOCSTART- -X- -X- O\n\n"),
    "numbered": lambda tags: as_conll("eval.iob2", "{0}\t{1}\t{2}\t-\n", tags, "# sent_id = 1\n"),
    "printed by NumPy": lambda tags: write_table(
        "eval.tsv",
        ["Words", "Tags"],
        ([str(np.array(x)).replace("\n", "") for x in row] for row in zip(SENTENCES, tags, strict=True)),
    ),
    "own dataset": as_own_dataset,
    "with a header": lambda tags: as_conll("eval.tsv", "{1}\t{2}\n", tags, "word\ttag\n"),
    "with inner entities": lambda tags: as_conll("eval.tsv", "{0}\t{1}\t{2}\tO\n", tags),
    "word by word": as_word_table,
}


@pytest.mark.parametrize("form", FORMS)
def test_f1_is_seqevals(tiny, folder, said, truth, form):
    job = scored(settings_in(folder, tiny("tagger"), {"eval": FORMS[form](truth)}, batch_size=4))
    assert job.figures["f1"] == job.figures["quality"] == pytest.approx(100 * f1_score(truth, said))


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_drop_has_an_interval(tiny, folder, said, truth, has_labels):
    (folder / "eval.txt").write_text("\n".join(map(" ".join, SENTENCES)))
    settings = settings_in(folder, tiny("tagger"), {"eval": as_lines(truth) if has_labels else "eval.txt"}, prune=0.4)
    figures, pruned = scored(settings).figures, tags_by(final_workload(settings).model)
    right = truth if has_labels else said
    assert figures["f1_drop"] == pytest.approx(100 * (f1_score(right, said) - f1_score(right, pruned)))
    assert figures["f1_drop_low"] < figures["f1_drop"] < figures["f1_drop_high"]
    assert figures["agreement" if has_labels else "f1"] == pytest.approx(100 * f1_score(said, pruned))


def test_a_type_that_the_data_never_have_is_named(tiny, folder, said):
    truth = [["O" if "LOC" in tag else tag for tag in tags] for tags in said]
    (note,) = scored(settings_in(folder, tiny("tagger"), {"eval": as_lines(truth)})).notes
    assert "also predicts LOC" in note and "100.00" in note


def test_numbers_in_another_order_are_a_question_that_a_class_list_answers(tiny, folder, said):
    order = ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]
    data = {"eval": as_lines([list(map(order.index, tags)) for tags in said])}
    with pytest.raises(UserError, match="another order"):
        scored(settings_in(folder, tiny("tagger"), data))
    (folder / "tags.txt").write_text("\n".join(order))
    assert scored(settings_in(folder, tiny("tagger"), data | {"classes": "tags.txt"})).figures["f1"] == 100


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (
            {"tokens": ["a", "film"], "ner_tags": ["O"]},
            'Row 1 .* 2 words and 1 tags. task=tagging takes rows such as {"',
        ),
        ({"text": "a film", "label": 1}, "no list of words"),
        ({"premise": 1, "x": 2, "y": 3}, "takes rows such as"),
        ({"tokens": ["a", "film"], "ner_tags": ["B-PERSON", "B-LOC"]}, "PERSON, and the model has PER"),
    ],
)
def test_data_that_do_not_fit_get_a_message(tiny, folder, row, cause):
    with pytest.raises(UserError, match=cause):
        scored(settings_in(folder, tiny("tagger"), {"eval": write_lines("eval.jsonl", [row])}))


def test_the_export_gives_the_pipelines_entities_and_reads_a_long_text_to_its_end(tiny, folder, truth):
    model = shutil.copytree(tiny("tagger"), folder / "model")
    _, manifest, loader = exported(
        settings_in(folder, model, {"eval": as_lines(truth)}, runtime="onnxruntime"), folder / "out"
    )
    texts = [" ".join(words) for words in SENTENCES[:9]]
    theirs = hf.pipeline("token-classification", str(model), aggregation_strategy="first")(texts)
    *ours, empty, long = loader["load"](raw=True)([*texts, "", " ".join(texts) * 3])
    assert ours == [[one | {"score": pytest.approx(one["score"], abs=1e-4)} for one in found] for found in theirs]
    assert empty == [] and long[-1]["end"] > 3 * len(" ".join(texts)) - 2 * LIMIT
    assert (manifest["classes"], manifest["limits"]) == (TAGS, [])
    assert b"IsNaN" not in (folder / "out/model.onnx").read_bytes()


@pytest.mark.parametrize("seed", range(30))
def test_entities_are_seqevals_in_any_sequence_of_tags(seed):
    names = ["O", *(f"{position}-{kind}" for position in "BIES" for kind in ("A", "B-C"))]
    places = random.Random(seed).choices(range(len(names)), k=25)
    assert entities_in([parsed_tags(names)[n] for n in places]) == get_entities([names[n] for n in places])


@pytest.mark.parametrize(
    ("text", "words", "tags"),
    [
        ("in\tO\n\xa0\tO\nOslo\tB-LOC\n", ["in", "\xa0", "Oslo"], ["O", "O", "B-LOC"]),
        ("in O\n O\nOslo B-LOC\n", ["in", " ", "Oslo"], ["O", "O", "B-LOC"]),
        ("# O\nin O\nOslo LOC\n", ["#", "in", "Oslo"], ["O", "O", "LOC"]),
        ("a DT\nb NN\nc NN\n\n" * 3, ["a", "b", "c"], ["DT", "NN", "NN"]),
    ],
)
def test_a_text_file_of_words_keeps_its_tags(text, words, tags):
    row = next(conll_rows(text.splitlines(), Path("a.txt"), is_conll=False))
    assert (row["tokens"], row["ner_tags"]) == (words, tags)


def test_words_that_are_to_be_ignored_do_not_count(tiny, folder, said):
    numbers = [[-100, *map(TAGS.index, tags[1:])] for tags in said]
    assert scored(settings_in(folder, tiny("tagger"), {"eval": as_lines(numbers)})).figures["f1"] == 100


def test_tokens_of_white_space_are_no_words():
    text = "Ada \n  Oslo"
    spans = np.array([[0, 3], [3, 5], [5, 6], [6, 11]])
    window = Window({}, slice(0, 4), 0, spans, np.arange(4), {"logits": np.eye(5)[[1, 2, 3, 3]]})
    found = decode([window], text, None, TAGS)
    assert [(one["word"], one["start"], one["end"]) for one in found] == [("Ada", 0, 3), ("Oslo", 7, 11)]
