"""Multi-label classification and regression. The right figures come from scikit-learn and SciPy."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers as hf
from scipy.stats import spearmanr
from sklearn.metrics import f1_score, mean_absolute_error

from pipeline.core.errors import UserError
from pipeline.worker.steps.chain import final_workload
from tests.support.jobs import scored, settings_in
from tests.support.tiny_hf import TOPICS, sentences, tokenizer, write_lines, write_table

pytestmark = pytest.mark.filterwarnings("ignore")
TEXTS = sentences(40)
FLAGS = (np.random.default_rng(0).random((40, 4)) < 0.4).astype(int)
NUMBERS = np.random.default_rng(0).normal(size=40).round(1)


def logits_of(model):
    model = (
        model if isinstance(model, torch.nn.Module) else hf.AutoModelForSequenceClassification.from_pretrained(model)
    )
    return model(**tokenizer()(TEXTS, padding=True, return_tensors="pt")).logits.detach().numpy()


def in_lines(cell):
    return write_lines("eval.jsonl", [{"text": t, "labels": cell(row)} for t, row in zip(TEXTS, FLAGS, strict=True)])


def in_a_column(cell):
    return write_table("eval.tsv", ["text", "genres"], zip(TEXTS, map(cell, FLAGS), strict=True))


def names(row):
    return [TOPICS[index] for index in np.flatnonzero(row)]


LABEL_SETS = {
    "names": lambda: in_lines(names),
    "numbers": lambda: in_lines(lambda row: np.flatnonzero(row).tolist()),
    "flags": lambda: in_lines(lambda row: row.astype(float).tolist()),
    "joined": lambda: in_a_column(lambda row: "|".join(names(row)).upper()),
    "joined flags": lambda: in_a_column(lambda row: ",".join(map(str, row))),
    "joined numbers": lambda: in_a_column(lambda row: ",".join(map(str, np.flatnonzero(row)[::-1]))),
    "printed": lambda: in_a_column(names),
    "columns": lambda: write_table(
        "eval.tsv", ["id", *TOPICS[::-1], "comment_text"], ((n, *FLAGS[n, ::-1], text) for n, text in enumerate(TEXTS))
    ),
}


@pytest.mark.parametrize("form", LABEL_SETS)
def test_f1_is_scikit_learns(tiny, folder, form):
    figures = scored(settings_in(folder, tiny("topics"), {"eval": LABEL_SETS[form]()}, batch_size=8)).figures
    assert figures["f1"] == pytest.approx(100 * f1_score(FLAGS, logits_of(tiny("topics")) > 0, average="micro"))


@pytest.mark.parametrize("form", ["names", "flags", "columns"])
def test_the_data_show_the_task_where_the_config_does_not(tiny, folder, form):
    config = shutil.copytree(tiny("topics"), folder / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"problem_type": None}))
    assert final_workload(settings_in(folder, "hf/model", {"eval": LABEL_SETS[form]()})).facts["task"] == "multi_label"


@pytest.mark.parametrize("mark", [".", ","])
def test_spearman_and_mae_are_scipys_and_scikit_learns(tiny, folder, mark):
    write_table("eval.tsv", ["text", "score"], zip(TEXTS, (str(n).replace(".", mark) for n in NUMBERS), strict=True))
    settings = settings_in(folder, tiny("scorer"), {"eval": "eval.tsv"}, prune=0.5, batch_size=8)
    job, before, after = scored(settings), logits_of(tiny("scorer")), logits_of(final_workload(settings).model)
    for prefix, said in (("reference.", before), ("", after)):
        assert job.figures[f"{prefix}spearman"] == pytest.approx(100 * spearmanr(NUMBERS, said).statistic)
        assert job.figures[f"{prefix}mae"] == pytest.approx(mean_absolute_error(NUMBERS, said), 1e-5)
    assert job.figures["mae_drop_low"] < job.figures["mae_drop"] < job.figures["mae_drop_high"]
    assert [finding.name for finding in job.findings] == ["chance_accuracy"]


@pytest.mark.parametrize("name", ["topics", "scorer"])
def test_without_labels_the_originals_answers_are_the_right_ones(tiny, folder, name):
    (folder / "eval.txt").write_text("\n".join(TEXTS))
    settings = settings_in(folder, tiny(name), {"eval": "eval.txt"}, prune=0.6, batch_size=8)
    figures, before, after = scored(settings).figures, logits_of(tiny(name)), logits_of(final_workload(settings).model)
    if name == "topics":
        assert figures["f1"] == pytest.approx(100 * f1_score(before > 0, after > 0, average="micro"))
    else:
        assert figures["spearman"] == pytest.approx(100 * spearmanr(before, after).statistic)
        assert figures["mae"] == figures["mae_drop"] == pytest.approx(mean_absolute_error(before, after), 1e-4)
    assert 0 <= figures["quality_drop_low"] < 100 - figures["quality"] < figures["quality_drop_high"]


@pytest.mark.parametrize(
    ("name", "label", "cause"),
    [
        ("scorer", "[1, 2]", "has 2 numbers"),
        ("scorer", "1,250", "task=regression takes rows"),
        ("topics", "opera", "opera"),
    ],
)
def test_labels_that_do_not_fit_get_a_message(tiny, folder, name, label, cause):
    data = {"eval": write_table("eval.tsv", ["text", "label"], [("a film", label), ("a cast", 3)])}
    with pytest.raises(UserError, match=cause):
        scored(settings_in(folder, tiny(name), data, task="regression" if name == "scorer" else "auto"))


def test_a_regressors_hidden_labels_are_none_and_other_columns_are_not_its_labels(tiny, folder):
    hidden = write_table("test.tsv", ["text", "label"], [(text, -1.0) for text in TEXTS])
    assert scored(settings_in(folder, tiny("scorer"), {"eval": hidden})).figures["mae"] == 0
    rated = write_table("a.tsv", ["text", "category", "rating"], zip(TEXTS, TOPICS * 10, NUMBERS, strict=True))
    mae = mean_absolute_error(NUMBERS, logits_of(tiny("scorer")))
    assert scored(settings_in(folder, tiny("scorer"), {"eval": rated})).figures["mae"] == pytest.approx(mae, 1e-5)


OWN = """
import torch

X = torch.randn(50, 3, generator=torch.Generator().manual_seed(0))

def logits():
    return torch.nn.Identity()

def probabilities():
    return torch.nn.Sigmoid()

def flags():
    return [(x, (x > 0.5).float()) for x in X]

def numbers():
    return [(x, x + 0.25) for x in X]

def soft_classes():
    return [(x, x.softmax(0)) for x in X]
"""


@pytest.mark.parametrize("model", ["logits", "probabilities"])
def test_your_own_module_is_known_by_its_labels(folder, model):
    (folder / "own.py").write_text(OWN)
    samples = torch.randn(50, 3, generator=torch.Generator().manual_seed(0))
    figures = scored(settings_in(folder, f"own.py:{model}", {"eval": "own.py:flags"})).figures
    assert figures["f1"] == pytest.approx(100 * f1_score(samples > 0.5, samples > 0, average="micro"))
    figures = scored(settings_in(folder, "own.py:logits", {"eval": "own.py:numbers"})).figures
    assert (figures["spearman"], figures["mae"]) == pytest.approx((100, 0.25))
    assert "task" not in final_workload(settings_in(folder, "own.py:logits", {"eval": "own.py:soft_classes"})).facts
