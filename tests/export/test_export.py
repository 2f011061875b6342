"""Exports at other sizes and on raw inputs, held against the libraries that the models come from."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
import soundfile
import torch
import transformers as hf
from PIL import Image

from pipeline.core.raw.images import ImageTransform
from pipeline.data.image_preprocessing import preprocessor_for
from pipeline.workload.model_info import ImagePreprocessing, ModelInfo
from tests.support import awkward
from tests.support.jobs import exported, settings_in
from tests.support.tiny_hf import LIMIT, sentences, write_clips, write_images

pytestmark = pytest.mark.filterwarnings("ignore")
WITHOUT_US = """
import json, sys
sys.modules["pipeline"] = None
from load import load
print(json.dumps(load(raw=True)(json.loads(sys.argv[1])).tolist()))
"""


@pytest.mark.parametrize("runtime", ["eager", "openvino"])
def test_a_text_model_takes_any_size_and_says_what_is_wrong_with_an_input(tiny, folder, runtime):
    _, manifest, loader = exported(settings_in(folder, tiny("sentiment"), runtime=runtime), folder / "out")
    assert manifest["limits"] == [] and manifest["classes"] == ["NEGATIVE", "POSITIVE"]
    model = hf.AutoModelForSequenceClassification.from_pretrained(tiny("sentiment"))
    tokenizer, predict, raw = hf.AutoTokenizer.from_pretrained(tiny("sentiment")), *map(loader["load"], (False, True))
    for texts in (["good"], sentences(2), [*sentences(6), "bad " * 99]):
        inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        wanted = model(**inputs).logits.detach().numpy()
        np.testing.assert_allclose(predict(**{k: v.numpy() for k, v in inputs.items()})[0], wanted, atol=1e-4)
        np.testing.assert_allclose(raw(texts), wanted, atol=1e-4)
    ids = np.ones((2, 5), np.int64)
    for call, words in [
        (lambda: predict(ids), "takes 2 input"),
        (lambda: predict(ids, ids[:, :3]), r"attention_mask must have shape \[batch, length\]"),
        (lambda: predict(ids[0], ids[0]), "input_ids must have shape"),
        (lambda: predict(ids * 0.5, ids), "must hold int64"),
        (lambda: predict(["a text"], ids), "raw=True"),
        (lambda: predict(*[np.ones((1, LIMIT + 1), int)] * 2), f"at most {LIMIT}"),
        (lambda: raw("one text"), "in a list"),
        (lambda: raw([3]), "takes texts"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_an_embedder_needs_neither_this_package_nor_its_files(tiny, folder):
    from sentence_transformers import SentenceTransformer

    shutil.copytree(tiny("embedder"), "model")
    (folder / "texts.txt").write_text("\n".join(sentences(20)))
    exported(settings_in(folder, "hf/model", {"eval": "texts.txt"}, runtime="onnxruntime"), folder / "out")
    shutil.rmtree("model")
    texts, offline = sentences(5, seed=3), os.environ | {"HF_HUB_OFFLINE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_US, json.dumps(texts)], cwd="out", env=offline)
    np.testing.assert_allclose(json.loads(printed), SentenceTransformer(str(tiny("embedder"))).encode(texts), atol=1e-5)


def test_clips_of_mixed_lengths_give_the_librarys_texts(tiny, folder):
    files = write_clips("eval", 4)
    loader = exported(settings_in(folder, tiny("speech"), {"eval": "eval"}, runtime="openvino"), folder / "out")[2]
    transcribe = hf.pipeline("automatic-speech-recognition", str(tiny("speech")))
    predict = loader["load"](raw=True)
    assert predict(files) == [transcribe(soundfile.read(file, dtype="float32")[0])["text"] for file in files]
    with pytest.raises(ValueError, match=r"no file gone\.wav"):
        predict(["gone.wav"])


def test_images_of_mixed_sizes_give_the_librarys_scores(tiny, folder):
    files = write_images("photos", 5)
    loader = exported(settings_in(folder, tiny("vit"), runtime="onnxruntime"), folder / "out")[2]
    answers = hf.pipeline("image-classification", str(tiny("vit")))(files, function_to_apply="none")
    wanted = [[score["score"] for score in sorted(row, key=lambda score: score["label"])] for row in answers]
    # The export resizes with Pillow and the library with torchvision, which round some pixels to different levels.
    np.testing.assert_allclose(loader["load"](raw=True)(files), wanted, atol=0.05)


def test_your_own_transform_goes_along(digits, folder):
    settings = digits.settings(folder / "cache", runtime="onnxruntime")
    job, _, loader = exported(settings, folder / "out")
    files = sorted(digits.folder.glob("eval/*/*"))
    answers = loader["load"](raw=True)(files).argmax(axis=1)
    assert 100 * np.mean(answers == [int(file.parent.name) for file in files]) == pytest.approx(job.figures["top1"])


FIXED = """
import json, torch
from torchvision.transforms.functional import to_tensor

class Net(torch.nn.Conv2d):
    input_shape = (3, 4, 4)

    def __init__(self):
        super().__init__(3, 2, 4)

    def forward(self, images):
        return torch.stack([super(Net, self).forward(image).flatten() for image in images], dim=1)

def transform(image):
    return to_tensor(image.resize((4, 4))) * json.load(open("scale.json"))
"""


def test_what_cannot_go_along_is_said_and_a_fixed_batch_is_filled_up(folder):
    (folder / "net.py").write_text(FIXED)
    (folder / "scale.json").write_text("2")
    settings = settings_in(folder, "net.py:Net", {"transform": "net.py:transform"}, runtime="onnxruntime")
    _, manifest, loader = exported(settings, folder / "out")
    assert manifest["raw"] is None and "scale.json" in manifest["limits"][0]
    with pytest.raises(ValueError, match=r"scale\.json"):
        loader["load"](raw=True)
    torch.manual_seed(0)
    layer, images = torch.nn.Conv2d(3, 2, 4), torch.rand(5, 3, 4, 4)
    np.testing.assert_allclose(loader["load"]()(images.numpy())[0], layer(images).flatten(1).T.detach(), atol=1e-5)


def test_a_model_that_squeezes_a_batch_of_one_takes_more(folder):
    settings = settings_in(folder, f"{awkward.__file__}:Squeezing", batch_size=1)
    loader = exported(settings, folder / "out")[2]
    torch.manual_seed(0)
    model = awkward.Squeezing().eval()
    images = torch.rand(3, *model.input_shape)
    torch.testing.assert_close(loader["load"]()(images)[0], model(images))


@pytest.mark.parametrize("shape", [(3, 32, 32), (3, 20, 36)])
@pytest.mark.parametrize("how", ["torchvision center", "timm center", "timm squash", "timm border"])
def test_an_exports_image_transform_is_the_librarys(how, shape):
    library, mode = how.split()
    wanted = ImagePreprocessing((0.4, 0.5, 0.6), (0.2, 0.3, 0.25), 0.875, "bicubic", mode, library)
    theirs = preprocessor_for(ModelInfo(preprocessing=wanted), shape, None, None).apply
    rng = np.random.default_rng(0)
    for _ in range(25):
        image = Image.fromarray(rng.integers(256, size=(*rng.integers(15, 90, size=2), 3), dtype=np.uint8))
        np.testing.assert_allclose(ImageTransform(shape=shape, **asdict(wanted))(image), theirs(image), atol=1e-5)


SEVERAL = """
import torch
from torchvision.transforms.functional import to_tensor

class Net(torch.nn.Module):
    input_shape = (3, 4, 4)

    def forward(self, images):
        return {"colour": images.mean(dim=(2, 3)), "logits": images[:, :2, 0, 0], "loss": images.mean()}

def transform(image):
    return to_tensor(image.resize((4, 4)))
"""


def test_raw_inputs_get_all_of_a_models_outputs(folder):
    (folder / "net.py").write_text(SEVERAL)
    _, manifest, loader = exported(settings_in(folder, "net.py:Net", {"transform": "net.py:transform"}), folder / "out")
    answers = loader["load"](raw=True)([Image.new("RGB", (9, 5), (255, 0, 51))] * 3)
    assert list(answers) == ["colour", "logits"] and "does not return loss" in manifest["limits"][0]
    np.testing.assert_allclose(answers["colour"], [[1, 0, 0.2]] * 3, atol=1e-6)
