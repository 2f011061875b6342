"""A dataset of two tensors serves evaluation, calibration, recovery and verification alike."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

from pipeline.core.cache import Cache
from pipeline.core.project import Project
from pipeline.core.results.metrics import Metric
from pipeline.core.settings.sections import DataSettings
from pipeline.data import kinds
from pipeline.data.dataset import Dataset, Labels
from pipeline.data.image_preprocessing import preprocessor_for
from pipeline.models.from_timm import info_of
from pipeline.stages.pruning import pruning
from pipeline.stages.runtime import runtime
from pipeline.tasks.common.evaluation import evaluate
from pipeline.tasks.common.task import Task
from pipeline.worker.steps.quality import quality
from pipeline.workload import Workload
from tests.support.jobs import settings_with

COUNT, UNREADABLE = 50, 7


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(30, 16)
        self.head = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 4))

    def forward(self, ids, mask):
        return {"logits": self.head((self.embed(ids) * mask[..., None]).sum(dim=1))}


def sentences(size):
    generator = torch.Generator().manual_seed(0)
    return {"ids": torch.randint(30, (size, 6), generator=generator), "mask": torch.rand(size, 6, generator=generator)}


class Sentences(Dataset):
    key = ("sentences",)

    def __init__(self, name, *_):
        self.name = name

    def __len__(self):
        return COUNT

    def sample(self, index):
        return None if index == UNREADABLE else {k: v[index : index + 1] for k, v in sentences(COUNT).items()}

    def labels(self, outputs, known_classes):
        return Labels(np.arange(COUNT) % outputs, "number")


@pytest.fixture
def tagger():
    torch.manual_seed(0)
    model = Tagger().eval().requires_grad_(False)
    return Workload(model=model, inputs=sentences(4), make_inputs=sentences, batch_size=4)


def top1_of(model):
    right = model(**sentences(COUNT))["logits"].argmax(dim=1).numpy() == np.arange(COUNT) % 4
    return 100 * np.delete(right, UNREADABLE).mean()


@pytest.mark.parametrize("size", [1, 7, 49, 64])
@pytest.mark.parametrize("seed", [None, 3])
def test_batches_hold_each_readable_sample_once(size, seed):
    batches = list(Sentences("x").batches(size, seed))
    order = [index for batch in batches for index in batch.indices]
    assert sorted(order) == [index for index in range(COUNT) if index != UNREADABLE]
    assert (order == sorted(order)) == (seed is None) and {len(b.indices) for b in batches[:-1]} <= {size}
    assert all(torch.equal(batch.inputs["ids"], sentences(COUNT)["ids"][batch.indices]) for batch in batches)


@pytest.mark.parametrize("recovery", ["batchnorm", "finetune"])
def test_one_dataset_serves_every_use(tagger, tmp_path, monkeypatch, recovery):
    monkeypatch.setattr(kinds, "OwnDataset", Sentences)
    data = DataSettings(eval="data.py:a", calibration="data.py:b")
    settings = settings_with(
        data=data, prune=0.5, recovery=recovery, runtime="onnxruntime", precision="fp32", cache_folder=str(tmp_path)
    )
    with torch.no_grad():
        pruned = pruning(tagger, settings, finetune={"max_steps": 5})
        final = runtime(pruned, settings)
        figures = quality(tagger, final, tagger, settings, "").figures
    assert (figures["eval_images"], figures["eval_skipped"]) == (COUNT - 1, 1)
    assert figures["reference.top1"] == pytest.approx(top1_of(tagger.model))
    assert figures["top1"] == pytest.approx(top1_of(pruned.model), abs=7)
    assert "fit_to_ship" not in final.facts and 0 < final.figures["runtime.relative_error"] < 0.1


TOP3 = Metric("top3", "top-3", "%", "higher")


class NeverLast(Task):
    metrics = (TOP3,)

    def answers_in(self, outputs, samples):
        return outputs["logits"].argmin(dim=1).numpy()

    def score(self, workload, reference):
        return {TOP3: np.array([float(last != index % 4) for index, last in self.answers_of(workload)])}


def test_a_task_needs_only_its_metrics_its_answers_and_their_scores(tagger, tmp_path):
    pruned = pruning(tagger, settings_with(prune=0.9))
    figures = evaluate(NeverLast(Sentences("x"), tagger, Cache(tmp_path)), pruned, tagger).figures
    before, after = (
        100 * np.delete(w.model(**sentences(COUNT))["logits"].argmin(dim=1).numpy() != np.arange(COUNT) % 4, 7).mean()
        for w in (tagger, pruned)
    )
    assert (figures["top3"], figures["top3_drop"]) == pytest.approx((after, before - after))
    assert figures["top3_drop_low"] < before - after < figures["top3_drop_high"]


def test_timms_crop_modes_are_told_apart():
    model, wide, keys = timm.create_model("test_vit"), Image.new("RGB", (400, 100), "white"), set()
    wide.paste("black", (0, 0, 50, 100))
    for mode, keeps_the_edge, is_padded in (("center", False, False), ("squash", True, False), ("border", True, True)):
        model.pretrained_cfg = model.pretrained_cfg | {"crop_mode": mode, "crop_pct": 1.0}
        preprocessor = preprocessor_for(info_of(model, {}), (3, 160, 160), None, Project())
        pixels = preprocessor.apply(wide)[0]
        assert (pixels[80, 2] < pixels[80, 80], pixels[2, 80] < pixels[80, 80]) == (keeps_the_edge, is_padded)
        keys.add(repr(preprocessor.key))
    assert len(keys) == 3
