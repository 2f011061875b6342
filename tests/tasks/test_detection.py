"""Detection. The right figures come from pycocotools, and the right boxes from transformers and torchvision."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
import transformers as hf
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.transforms.functional import to_tensor

from pipeline.core.errors import UserError
from pipeline.core.raw.boxes import placement
from pipeline.tasks.common.average_precision import matched
from pipeline.worker.steps.chain import final_workload
from tests.support.jobs import exported, measured, scored, settings_in
from tests.support.tiny_hf import OBJECTS, write_images, write_lines

pytestmark = pytest.mark.filterwarnings("ignore")


def as_coco(by_image, key, names=OBJECTS, first_id=0):
    """From rows of corners, a value and a label for each image."""
    annotations = []
    for image, rows in enumerate(by_image):
        for x, y, right, bottom, value, label in np.reshape(rows, (-1, 6)).tolist():
            one = {"id": len(annotations) + 1, "image_id": image, "category_id": int(label) + first_id, "iscrowd": 0}
            annotations.append(one | {"bbox": [x, y, right - x, bottom - y], "area": 1, key: value})
    categories = [{"id": number + first_id, "name": name} for number, name in enumerate(names)]
    images = [{"id": image, "file_name": f"{image}.png"} for image in range(len(by_image))]
    return {"images": images, "annotations": annotations, "categories": categories}


def by_pycocotools(found, true):
    datasets = COCO(), COCO()
    for coco, content in zip(datasets, (as_coco(true, "iscrowd"), as_coco(found, "score")), strict=True):
        coco.dataset = content
        coco.createIndex()
    evaluation = COCOeval(*datasets, "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return pytest.approx(100 * evaluation.stats[:2], abs=1e-3)


def some_true_boxes(found):
    """Some of the detections, a little off, and one of them a crowd."""
    rng = np.random.default_rng(0)
    true = [rows[rng.permutation(len(rows))[:3]] for rows in found]
    true = [
        np.column_stack([rows[:, :4] + 0.3 * rng.random((len(rows), 4)), 0 * rows[:, 4], rows[:, 5]]) for rows in true
    ]
    true[0][:1, 4] = 1
    return true


def rows_of(found):
    return torch.column_stack([found["boxes"], found["scores"], found["labels"]]).double().detach().numpy()


def by_transformers(model, folder, files):
    processor = hf.AutoImageProcessor.from_pretrained(folder)
    images = list(map(Image.open, files))
    outputs = [model(**processor(image, return_tensors="pt")) for image in images]
    return [
        rows_of(processor.post_process_object_detection(output, 0, [image.size[::-1]])[0])
        for output, image in zip(outputs, images, strict=True)
    ]


def as_rows(answers, names):
    return [
        np.reshape([[*one["box"].values(), one["score"], names.index(one["label"])] for one in found], (-1, 6))
        for found in answers
    ]


def surest_first(rows):
    return rows[np.argsort(-rows[:, 4], kind="stable")]


@pytest.fixture
def photos(folder):
    return write_images("photos", 6)


def detected(tiny, name, files):
    return by_transformers(hf.AutoModelForObjectDetection.from_pretrained(tiny(name)), tiny(name), files)


@pytest.mark.parametrize("seed", range(8))
def test_map_is_pycocotools_also_on_a_draw_of_the_images(seed):
    rng = np.random.default_rng(seed)

    def boxes(count, values):
        corners = rng.integers(0, 4, (count, 2)) * 10 + 3 * rng.random((count, 2))
        return np.column_stack(
            [corners, corners + 20 + 3 * rng.random((count, 2)), values(count), rng.integers(3, size=count)]
        )

    found = [boxes(rng.integers(25), rng.random) for _ in range(40)]
    true = [boxes(rng.integers(5), lambda count: rng.random(count) < 0.15) for _ in range(40)]
    scores = matched(zip(found, true, strict=True)).scores()
    assert [100 * score.value for score in scores] == by_pycocotools(found, true)
    drawn = np.random.default_rng(0).integers(40, size=40)
    assert [100 * score.resampled[0] for score in scores] == by_pycocotools(
        *([by[n] for n in drawn] for by in (found, true))
    )


@pytest.mark.parametrize("layout", ["folder", "file", "beside", "objects", "list of objects"])
def test_categories_are_mapped_by_name_wherever_the_annotations_lie(tiny, photos, folder, layout):
    found = detected(tiny, "detr", photos)
    true = some_true_boxes(found)
    coco = as_coco(true, "iscrowd", [name.title() for name in OBJECTS], first_id=7)
    place = Path("annotations/val.json" if layout == "beside" else "photos/_annotations.coco.json")
    place.parent.mkdir(exist_ok=True)
    if "objects" in layout:
        by_image = [[one for one in coco["annotations"] if one["image_id"] == image] for image in range(6)]
        objects = [
            {key: [one[key] for one in some] for key in ("bbox", "iscrowd")}
            | {"category": [OBJECTS[one["category_id"] - 7] for one in some]}
            for some in by_image
        ]
        if layout == "list of objects":
            objects = [[dict(zip(one, row, strict=True)) for row in zip(*one.values(), strict=True)] for one in objects]
        write_lines("photos/metadata.jsonl", [{"file_name": f"{n}.png", "objects": o} for n, o in enumerate(objects)])
    else:
        place.write_text(json.dumps(coco), encoding="utf-8-sig")
    data = {"eval": str(place) if layout in ("file", "beside") else "photos"}
    figures = scored(settings_in(folder, tiny("detr"), data)).figures
    assert [figures["map"], figures["map50"]] == by_pycocotools(found, true) and figures["map"] > 5


def test_without_labels_the_originals_confident_boxes_are_the_true_ones(tiny, photos, folder):
    settings = settings_in(folder, tiny("yolos"), {"eval": "photos"}, prune=0.4)
    before, after = (
        detected(tiny, "yolos", photos),
        by_transformers(final_workload(settings).model, tiny("yolos"), photos),
    )
    least = max(rows[:, 4].max() for rows in before) / 2
    figures = scored(settings).figures
    true = [rows[rows[:, 4] >= least] * [1, 1, 1, 1, 0, 1] for rows in before]
    assert [figures["map"], figures["map50"]] == by_pycocotools(after, true)
    assert 0 <= figures["map_drop_low"] < figures["map_drop"] < figures["map_drop_high"]


def test_images_keep_their_aspect_through_an_engine_and_its_export(tiny, photos, folder):
    settings = settings_in(folder, tiny("detr"), {"eval": "photos"}, runtime="onnxruntime", batch_size=1)
    job, manifest, loader = exported(settings, folder / "out")
    assert job.figures["map"] == pytest.approx(100) and len(set(job.timings["runtime"].lengths)) > 1
    predict = loader["load"](raw=True)
    for ours, theirs in zip(as_rows(predict(photos), OBJECTS), detected(tiny, "detr", photos), strict=True):
        np.testing.assert_allclose(np.sort(ours, axis=0), np.sort(theirs, axis=0), atol=0.05)
    assert predict(photos[:1], threshold=1.1) == [[]]
    assert (manifest["classes"], manifest["limits"], "pred_boxes" in manifest["outputs"]) == (OBJECTS, [], True)


def test_a_length_puts_images_on_a_square_and_counts_as_a_change(tiny, photos, folder):
    job = measured(settings_in(folder, tiny("detr"), {"eval": "photos"}, length=48))
    assert set(job.timings["batching"].lengths) == {48 * 48} and job.facts["length_changes_answers"] == "true"


def test_a_detector_of_torchvision_is_scored_and_exported(photos, folder):
    name = "fasterrcnn_mobilenet_v3_large_320_fpn"
    arguments = {"num_classes": 4, "min_size": 64, "max_size": 96, "rpn_post_nms_top_n_test": 8, "rpn_score_thresh": 0}
    torch.manual_seed(0)
    model = torchvision.models.get_model(name, weights_backbone=None, **arguments).eval()
    found = [rows_of(model([to_tensor(Image.open(file))])[0]) for file in photos]
    true = some_true_boxes(found)
    Path("photos/coco.json").write_text(json.dumps(as_coco(true, "iscrowd")))
    job, manifest, loader = exported(
        settings_in(folder, name, {"eval": "photos"}, model_args=arguments), folder / "out"
    )
    assert [job.figures["map"], job.figures["map50"]] == by_pycocotools(found, true)
    assert manifest["classes"][1:] == OBJECTS[1:]
    for ours, theirs in zip(as_rows(loader["load"](raw=True)(photos), OBJECTS), found, strict=True):
        np.testing.assert_allclose(ours, surest_first(theirs), atol=1e-3)


def test_a_detector_that_finds_nothing_in_noise_is_a_detector_and_is_not_distilled(photos, folder):
    arguments = {"num_classes": 4, "min_size": 64, "max_size": 96, "box_score_thresh": 0.999}
    settings = settings_in(
        folder, "fasterrcnn_mobilenet_v3_large_320_fpn", {"calibration": "photos"}, model_args=arguments
    )
    assert final_workload(settings).facts["task"] == "detection"
    with pytest.raises(UserError, match="recovery=refit"):
        final_workload(replace(settings, prune=0.5, recovery="finetune"))


def test_outputs_of_one_name_are_one_class(tiny, photos, folder):
    found = detected(tiny, "detr", photos)
    true = some_true_boxes(found)
    Path("photos/coco.json").write_text(json.dumps(as_coco(true, "iscrowd", ["cat"] * 4)))
    Path("classes.txt").write_text("cat\n" * 4)
    figures = scored(settings_in(folder, tiny("detr"), {"eval": "photos", "classes": "classes.txt"})).figures
    assert [figures["map"], figures["map50"]] == by_pycocotools(
        *([rows * [1, 1, 1, 1, 1, 0] for rows in by] for by in (found, true))
    )


OWN = """
import torch
from PIL import Image, ImageOps
from torchvision.transforms.functional import to_tensor

class Net(torch.nn.Module):
    # It finds the one red rectangle.
    input_shape = (3, 96, 96)

    def __init__(self, listed):
        super().__init__()
        self.listed = listed

    def forward(self, images):
        columns, rows = (images[:, 0].amax(dim=axis) for axis in (1, 2))
        sides = torch.stack([columns.sum(1), rows.sum(1)], 1)
        centres = torch.stack([part @ (torch.arange(96) + 0.5) for part in (columns, rows)], 1) / sides
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], 1)[:, None]
        found = {"boxes": boxes, "scores": sides[:, :1] / 96, "labels": (sides[:, :1] > 0).long()}
        return [{name: found[name][n] for name in found} for n in range(len(images))] if self.listed else found

def letterbox(image):
    return to_tensor(ImageOps.pad(image, (96, 96), Image.Resampling.BOX))
"""


@pytest.mark.parametrize("listed", [True, False])
def test_your_own_detectors_boxes_come_back_in_the_images_pixels(folder, listed):
    (folder / "own.py").write_text(OWN)
    Path("photos").mkdir()
    true = [np.array([[40 + 8 * n, 48, 160, 120 + 8 * n, 0, 1]]) for n in range(4)]
    for n, size in enumerate([(384, 192), (192, 384), (192, 192), (384, 288)]):
        image = Image.new("RGB", size)
        image.paste((255, 0, 0), true[n][0, :4].tolist())
        image.save(f"photos/{n}.png")
    Path("photos/coco.json").write_text(json.dumps(as_coco(true, "iscrowd")))
    data = {"eval": "photos", "transform": "own.py:letterbox"}
    settings = settings_in(folder, "own.py:Net", data, model_args={"listed": listed}, runtime="onnxruntime")
    job, _, loader = exported(settings, folder / "out")
    (found,) = as_rows(loader["load"](raw=True)(["photos/0.png"]), OBJECTS)
    assert (job.facts["task"], job.figures["map"]) == ("detection", pytest.approx(100))
    np.testing.assert_allclose(found[:, :4], true[0][:, :4], atol=1)


@pytest.mark.parametrize(
    ("change", "scales", "offsets"),
    [
        (lambda image: image.resize((50, 70)), (0.25, 0.7), (0, 0)),
        (lambda image: ImageOps.pad(image, (100, 100), color="grey"), (0.5, 0.5), (0, 25)),
        (lambda image: ImageOps.fit(image, (80, 80)), (0.8, 0.8), (-40, 0)),
    ],
)
def test_where_a_transform_puts_an_image_is_measured(change, scales, offsets):
    found = placement(lambda image: to_tensor(change(image)) * -2 + 1, (200, 100))
    assert (found[0], found[1]) == (pytest.approx(scales, abs=0.005), pytest.approx(offsets, abs=0.5))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("metadata.jsonl", '{"file_name": "0.png", "objects": {"bbox": [[50, 50, 58, 58]], "label": [1]}}', "runs out"),
        ("metadata.jsonl", '{"file_name": "0.png", "objects": {"bbox": [[0, 0, 0.5, 1]], "label": [1]}}', "shares"),
        ("0.xml", "<annotation/>", "not in COCO's format"),
        ("a.json", '{"images": [{"id": 1}], "annotations": []}', "lacks 'file_name'.* takes rows such as"),
        ("a.json", json.dumps(as_coco([[0, 0, 2, 2, 0, 0]], "iscrowd", ["cats"])), "cats, and the model has cat"),
    ],
)
def test_annotations_that_do_not_fit_get_a_message(tiny, photos, folder, name, content, cause):
    Path("photos", name).write_text(content)
    with pytest.raises(UserError, match=cause):
        scored(settings_in(folder, tiny("detr"), {"eval": "photos"}))
