import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from pipeline.core.errors import UserError
from pipeline.core.raw.decoding import image_sample
from pipeline.core.stats.proportions import paired_drop
from pipeline.tasks.common.top_classes import likeliest
from tests.support.commands import UNTRACKED, results_in
from tests.support.jobs import measured


def findings(measurement):
    return {finding.name for finding in measurement.findings}


def test_accuracy_stands_beside_latency_and_each_model_is_evaluated_once(cli, folder, digits):
    done = cli("-m", *digits.arguments, UNTRACKED, "batch_size=1,7", "prune=0,0.9")
    assert done.returncode == 0, done.stderr
    dense, pruned, dense_7, pruned_7 = (result.figures for result in results_in(folder))
    assert dense["top1"] == dense_7["top1"] == pytest.approx(digits.top1, abs=0.01)
    assert (dense["top1_drop"], dense["agreement"], dense["eval_images"]) == (0, 100, 300)
    assert pruned["top1_drop"] == pruned_7["top1_drop"] == pytest.approx(dense["top1"] - pruned["top1"])
    assert 20 < pruned["top1_drop_low"] < pruned["top1_drop"] < pruned["top1_drop_high"]
    assert len(list(folder.glob(".pipeline_cache/predictions/*/answers"))) == 2
    assert any("prune=0.9" in line and f"{pruned['top1']:.1f}" in line for line in done.stdout.splitlines())
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_a_real_folder_with_its_clutter(digits, tmp_path):
    images = shutil.copytree(digits.folder / "eval", tmp_path / "eval")
    settings = digits.settings(tmp_path, data={"eval": str(images)}, batch_size=7)
    assert not findings(measured(settings)) & {"chance_accuracy", "data_overlap"}

    first, second, third = sorted((images / "3").iterdir())[:3]
    shutil.copytree(images / "3", images / ".ipynb_checkpoints")
    (images / "3/.DS_Store").write_bytes(b"\0")
    (images / "empty").mkdir()
    first.rename(first.with_suffix(".PNG"))
    Image.open(second).convert("RGBA").save(second)
    (images / "3/cut.png").write_bytes(third.read_bytes()[:60])
    figures = measured(settings).figures
    assert (figures["eval_images"], figures["eval_skipped"]) == (300, 1)
    assert figures["top1"] == pytest.approx(digits.top1, abs=0.01)

    # The same names with other content must not be answered from the cache.
    for file in (images / "4").iterdir():
        shutil.copy(third, file)
    assert measured(settings).figures["top1"] < digits.top1 - 5


def test_exif_rotation_cmyk_and_sixteen_bits(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("CMYK", (4, 2)).save(tmp_path / "a.jpg", exif=exif)
    assert (image_sample(tmp_path / "a.jpg").size, image_sample(tmp_path / "a.jpg").mode) == ((2, 4), "RGB")
    Image.fromarray(np.full((2, 2), 257 * 100, dtype=np.uint16)).save(tmp_path / "b.png")
    assert image_sample(tmp_path / "b.png").getpixel((0, 0)) == (100, 100, 100)


def test_without_labels_there_is_agreement_and_overlap_is_found(digits, tmp_path):
    measurement = measured(digits.settings(tmp_path, data={"eval": "calibration", "limit": 50}, prune=0.9))
    assert "top1" not in measurement.figures
    assert measurement.figures["agreement"] < 90 and measurement.figures["eval_images"] == 50
    assert "data_overlap" in findings(measurement)


def test_chance_level_is_called_out(digits, tmp_path):
    assert "chance_accuracy" in findings(measured(digits.settings(tmp_path, weights=None)))


def test_an_own_model_needs_its_preprocessing_named(digits, tmp_path):
    with pytest.raises(UserError, match=r"data\.transform"):
        measured(digits.settings(tmp_path, data={"transform": None}))


def test_an_own_evaluation_gets_the_timed_workload_for_any_number_of_samples(digits, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "def score(predict, path):\n"
        "    outputs = predict(torch.ones(70, 1, 8, 8))\n"
        "    return {'rows': len(outputs), 'classes': len(list(path.iterdir())), 'size': outputs.norm()}\n"
    )
    figures = measured(digits.settings(tmp_path, data={"evaluate": f"{tmp_path}/mine.py:score"}, prune=0.8)).figures
    assert (figures["eval.rows"], figures["eval.classes"]) == (70, 10)
    assert figures["eval.size"] != figures["reference.eval.size"]


@pytest.mark.parametrize(("lose", "gain"), [(0.01, 0.004), (0.1, 0.02), (0.6, 0.0)])
def test_the_drops_interval_covers_the_truth(lose, gain):
    rng = np.random.default_rng(0)
    kinds = rng.choice(3, size=(400, 500), p=[lose, gain, 1 - lose - gain])
    drops = [paired_drop(kind != 1, kind != 0) for kind in kinds]
    assert np.mean([drop.low <= 100 * (lose - gain) <= drop.high for drop in drops]) >= 0.93


def test_tied_scores_are_settled_as_argmax_settles_them():
    scores = np.random.default_rng(0).integers(0, 8, size=(50, 1000)).astype(np.float32)
    assert likeliest(torch.from_numpy(scores))[:, 0].tolist() == scores.argmax(axis=1).tolist()
