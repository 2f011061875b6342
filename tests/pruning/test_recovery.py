import pytest
import torch
from torch import nn

from pipeline.core.cache import Cache
from pipeline.pruning.recovery.reconstruction import LayerFit
from pipeline.worker.steps.chain import final_workload
from tests.support.commands import results_in
from tests.support.jobs import measured

BRIEF = {"pruning": {"finetune": {"max_steps": 200}}}


@pytest.mark.parametrize(("method", "share"), [("magnitude", 0.7), ("global", 0.9), ("channels", 0.7)])
def test_each_recovery_wins_accuracy_back_and_holds_the_zeros(digits, tmp_path, method, share):
    bare, batchnorm, finetune = (
        measured(digits.settings(tmp_path, prune=share, prune_method=method, recovery=recovery, options=BRIEF))
        for recovery in ("none", "batchnorm", "finetune")
    )
    assert bare.figures["top1"] + 10 < min(batchnorm.figures["top1"], finetune.figures["top1"])
    assert finetune.figures["top1"] > digits.top1 - 10
    assert finetune.figures["pruned_fraction"] == bare.figures["pruned_fraction"] == pytest.approx(share, abs=0.06)
    assert finetune.figures["recovery.steps"] == len(finetune.curve) == 200


def test_the_two_of_four_pattern_survives_fine_tuning(digits, tmp_path):
    model = final_workload(
        digits.settings(tmp_path, prune=0.5, prune_method="2of4", recovery="finetune", options=BRIEF)
    ).model
    assert ((model.head.weight.view(-1, 4) != 0).sum(dim=1) == 2).all()


def test_a_time_budget_ends_fine_tuning(digits, tmp_path):
    options = {"pruning": {"finetune": {"max_seconds": 1, "max_steps": 10**9}}}
    workload = final_workload(digits.settings(tmp_path, prune=0.5, recovery="finetune", options=options))
    assert workload.figures["recovery.seconds"] >= 1 and workload.figures["recovery.steps"] < 10**9


def test_refitting_reaches_the_least_squares_solution():
    torch.manual_seed(0)
    inputs, layer = torch.randn(200, 8) @ torch.randn(8, 8), nn.Linear(8, 1, bias=False)
    fit = LayerFit(layer, layer.weight.data.clone(), inputs.T @ inputs)
    expected = torch.linalg.lstsq(inputs[:, 3:], inputs @ fit.original.T).solution.flatten()
    layer.weight.data[:, :3] = 0
    fit.refit(iterations=10)
    assert layer.weight[0].tolist() == pytest.approx([0, 0, 0, *expected.tolist()], abs=1e-3)


def test_an_own_training_callable_cannot_revive_pruned_weights(digits, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "def train(student, teacher, batches):\n"
        "    optimiser = torch.optim.SGD(student.parameters(), lr=1e-4, momentum=0.9)\n"
        "    for batch in batches:\n"
        "        (student(batch) - teacher(batch)).square().mean().backward()\n"
        "        optimiser.step()\n"
        "        yield (student.head.weight == 0).float().mean()\n"
    )
    options = {"pruning": {"finetune": {"max_steps": 3, "train": f"{tmp_path}/mine.py:train"}}}
    workload = final_workload(digits.settings(tmp_path, prune=0.5, recovery="finetune", options=options))
    assert workload.curve == ((1, 0.5), (2, 0.5), (3, 0.5))


def test_a_sweep_recovers_a_model_once_and_logs_its_curve(cli, folder, store, digits):
    recover = ("prune=0.5", "prune_method=channels", "recovery=finetune", "stage.pruning.finetune.max_steps=5")
    assert cli("-m", *digits.arguments, *recover, "batch_size=1,4").returncode == 0
    first, second = results_in(folder)
    assert (first.facts["recovery.reused"], second.facts["recovery.reused"]) == ("false", "true")
    assert first.facts["model_sha256"] == second.facts["model_sha256"]
    history = store.client.get_metric_history(store.search({"result_id": second.id})[0].info.run_id, "recovery.loss")
    assert sorted(point.step for point in history) == [1, 2, 3, 4, 5]


def test_an_interrupted_run_leaves_no_cache_entry(tmp_path):
    cache = Cache(tmp_path)

    def interrupted(entry):
        (entry / "weights").write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.entry("kind", "key", interrupted)
    entry = cache.entry("kind", "key", lambda entry: (entry / "whole").touch())
    assert [file.name for file in entry.iterdir()] == ["whole"]
