import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import f1_score, roc_auc_score

from pipeline import Aggregate
from pipeline.core.stats.bootstrap import paired_bootstrap
from pipeline.core.stats.proportions import paired_drop
from tests.support.jobs import measured, settings_in

EVALUATE = """
import torch
from pipeline import Aggregate

class Net(torch.nn.Linear):
    input_shape = (8,)
    def __init__(self):
        super().__init__(8, 1)

def f1(labels, answers):
    return float(2 * (labels & answers).sum() / (labels.sum() + answers.sum()))

def evaluate(predict):
    inputs = torch.randn(300, 8)
    labels = inputs[:, 0] > -0.5
    answers = predict(inputs)[:, 0] > 0
    return {"f1": Aggregate(f1, labels, answers), "plain": f1(labels, answers)}
"""


def f1(labels, answers):
    return 2 * (labels & answers).sum() / (labels.sum() + answers.sum())


def answers_of(generator, count):
    """Labels, and the answers of a model and of a damaged copy of it."""
    labels = generator.random(count) < 0.3
    before = labels ^ (generator.random(count) < 0.1)
    return labels, before, before ^ (generator.random(count) < 0.03)


def test_the_interval_is_scipys_paired_bootstrap_where_samples_are_many():
    labels, before, after = answers_of(np.random.default_rng(0), 3000)
    change = paired_bootstrap(Aggregate(f1, labels, before), Aggregate(f1, labels, after), 1)
    theirs = stats.bootstrap(
        (labels, before, after),
        lambda truth, one, two: f1(truth, two) - f1(truth, one),
        paired=True,
        vectorized=False,
        n_resamples=2000,
        method="percentile",
        random_state=1,
    ).confidence_interval
    assert change.estimate == pytest.approx(f1_score(labels, after) - f1_score(labels, before))
    assert (change.low, change.high) == pytest.approx(tuple(theirs), abs=0.002)


def test_the_interval_holds_the_true_change_in_small_samples():
    generator = np.random.default_rng(0)
    labels, before, after = answers_of(generator, 2_000_000)
    truth, held = f1(labels, after) - f1(labels, before), 0
    for _ in range(40):
        labels, before, after = answers_of(generator, 100)
        change = paired_bootstrap(Aggregate(f1, labels, before), Aggregate(f1, labels, after), 1)
        held += change.low <= truth <= change.high
    assert held >= 36


def test_with_no_difference_the_interval_is_as_wide_as_top1s():
    labels, answers, _ = answers_of(np.random.default_rng(0), 150)
    change = paired_bootstrap(Aggregate(f1, labels, answers), Aggregate(f1, labels, answers), 1)
    assert (change.estimate, 100 * change.high) == pytest.approx((0, paired_drop(answers, answers).high))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("column", [list, np.array, torch.tensor])
def test_draws_that_the_metric_refuses_are_left_out(column, monkeypatch):
    monkeypatch.setattr("pipeline.core.stats.bootstrap.RESAMPLES", 40)
    labels, scores = column([1, 1, 0, 0, 0, 0, 0, 0]), [0.9, 0.4, 0.5, 0.1, 0.2, 0.3, 0.1, 0.0]
    change = paired_bootstrap(*(Aggregate(roc_auc_score, labels, column(s)) for s in (scores, scores[::-1])), 1)
    assert -2 < change.low < change.estimate < change.high < 1


def test_columns_of_unlike_lengths_are_refused_and_other_samples_are_not_paired():
    with pytest.raises(ValueError, match="one item for every sample"):
        Aggregate(f1, [1, 0], [1])
    assert paired_bootstrap(Aggregate(sum, [1, 0]), Aggregate(sum, [1, 0, 1]), 1) is None


def test_data_evaluate_earns_an_interval_with_an_aggregate(folder):
    (folder / "mine.py").write_text(EVALUATE)
    data = {"evaluate": "mine.py:evaluate", "higher_is_better": ("f1",)}
    job = measured(settings_in(folder, "mine.py:Net", data, prune=0.5))
    figures = job.figures
    assert figures["eval.f1"] == figures["eval.plain"] != figures["reference.eval.f1"]
    assert figures["eval_change.f1"] == pytest.approx(figures["eval.plain"] - figures["reference.eval.plain"])
    assert figures["eval_change_low.f1"] < figures["eval_change.f1"] < figures["eval_change_high.f1"]
    assert [(score.better, score.samples, score.change is None) for score in job.scores] == [
        ("higher", 300, False),
        (None, 300, True),
    ]
