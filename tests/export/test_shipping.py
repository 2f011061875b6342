"""An export is light, private, and can be served."""

import base64
import json
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import transformers as hf
from PIL import Image
from torchvision import transforms

from pipeline.core.project import Project
from pipeline.core.raw.processor import AudioProcessor, ImageProcessor
from pipeline.export.light import NotLight, light_processor, light_transform
from pipeline.export.own_code import copy_needed_code
from pipeline.export.privacy import without_folders
from tests.support.commands import SMALL, post, results_in, unwrapped, wait_for
from tests.support.jobs import exported, settings_in
from tests.support.tiny_hf import sentences, write_images, write_lines

NET = """
import os

import numpy as np
import torch
from helpers import SIDE, upload
from torchvision import transforms

API_KEY = "sk-never-leaves"  # A comment with sk-never-leaves
SETTINGS = {"scale": 255, "hub_token": "sk-never-leaves"}
os.environ["SERVICE_KEY"] = API_KEY
USUAL = transforms.Compose([transforms.Resize(10), transforms.CenterCrop(SIDE), transforms.ToTensor()])


class Net(torch.nn.Sequential):
    input_shape = (3, SIDE, SIDE)

    def __init__(self):
        super().__init__(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(144, 3))


def usual(image):
    return USUAL(image)


def flipped(image):
    return torch.from_numpy(np.array(image.resize((SIDE, SIDE)))[::-1] / SETTINGS["scale"]).permute(2, 0, 1).float()
"""
HELPERS = 'SIDE = 8\n\ndef upload():\n    return "sk-never-leaves"\n'


def imports_of_a_call(folder, items):
    code = f"import sys; from load import load; load(raw=True)({items!r}); print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True).stdout.split())


@pytest.mark.parametrize(
    ("transform", "runtime"), [("usual", "openvino"), ("flipped", "onnxruntime"), ("usual", "eager")]
)
def test_neither_a_key_nor_a_path_gets_into_an_export(tmp_path, transform, runtime):
    (tmp_path / "net.py").write_text(NET)
    (tmp_path / "helpers.py").write_text(HELPERS)
    files = write_images(tmp_path / "photos", 4)
    data = {"eval": str(tmp_path / "photos"), "transform": f"net.py:{transform}"}
    _, manifest, names = exported(settings_in(tmp_path, "net.py:Net", data, runtime=runtime), tmp_path / "out")
    assert names["load"](raw=True, threads=2)(files).shape == (4, 3)
    for file in filter(Path.is_file, (tmp_path / "out").rglob("*")):
        if file.suffix != ".pyc":
            assert not re.search(f"sk-never|{tmp_path}|{sys.prefix}".encode(), file.read_bytes()), file
    if transform == "flipped":
        assert manifest["raw"]["own_code"] == ["SETTINGS, flipped of net.py", "SIDE of helpers.py"]
        assert "load(raw=True) needs torch, since the transform does more" in manifest["limits"][0]
    elif runtime != "eager":
        imported = imports_of_a_call(tmp_path / "out", files)
        assert "PIL" in imported and "torch" not in imported


def test_code_is_followed_through_packages_and_changes(tmp_path):
    (tmp_path / "prep").mkdir()
    (tmp_path / "prep/__init__.py").write_text("")
    (tmp_path / "prep/steps.py").write_text("from math import *\nSECRET = 'x'\ndef half(n):\n    return floor(n / 2)\n")
    source = "from . import steps\nALL = []\nALL.append(steps.half)\nprint('training')\nf = lambda n: ALL[0](n)\n"
    (tmp_path / "prep/main.py").write_text(source)
    copy_needed_code("prep/main.py:f", Project(str(tmp_path), None, "cache"), tmp_path / "code")
    code = "from prep.main import f; print(f(9))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "code", text=True) == "4\n"
    assert "SECRET" not in (tmp_path / "code/prep/steps.py").read_text()


SETTINGS_BESIDE_SECRETS = '''
import os

class Config:
    """The weights are in /home/someone/never-leaves/run3."""
    size = 3
    image_key = "image"
    token = os.getenv("HF_TOKEN", "hf_never-leaves")
    database = "postgres://someone:never-leaves@db/x"
    aws_access_key_id = "AKIAnever-leaves"
    command = "train --data /mnt/never-leaves/photos"

def f(image, password="never-leaves"):
    return {"image": [x * Config.size for x in image]}[Config.image_key]

image = dict(headers="Bearer never-leaves")
for x in ["never-leaves"]:
    pass
'''


def test_neither_a_local_name_nor_a_class_of_settings_brings_a_secret_along(tmp_path):
    (tmp_path / "prepare.py").write_text(SETTINGS_BESIDE_SECRETS)
    copy_needed_code("prepare.py:f", Project(str(tmp_path), None, "cache"), tmp_path / "code")
    (copy,) = (tmp_path / "code").glob("*.py")
    assert "never-leaves" not in copy.read_text()
    assert runpy.run_path(str(copy))["f"]([1, 2]) == [3, 6]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("raw/code/t.py", "raw/code/t.py"),
        ("runs/data/best.pt", "runs/data/best.pt"),
        ("weights=/code/runs/best.pt model=hf//data/bert", "weights=runs/best.pt model=hf/bert"),
        ("/mnt/team/a.pt", "a.pt"),
    ],
)
def test_only_whole_folders_of_this_machine_are_taken_out(text, wanted):
    settings = {"start_folder": "/code", "data": {"eval": "/data/val"}, "model_args": {"files": ["/mnt/team/a.pt"]}}
    assert without_folders(json.dumps(text), settings) == json.dumps(wanted)


def test_a_transform_that_repeats_a_grey_channel_is_not_light():
    repeat = transforms.Lambda(lambda grey: grey.repeat(3, 1, 1))
    steps = [transforms.Resize((8, 8)), transforms.Grayscale(), transforms.ToTensor(), repeat]
    with pytest.raises(NotLight):
        light_transform(transforms.Compose([*steps, transforms.Normalize([0.4, 0.5, 0.6], [0.2] * 3)]), "RGB", [])


@pytest.mark.parametrize(
    "library",
    [
        hf.ViTImageProcessor(),
        hf.CLIPImageProcessor(),
        hf.ConvNextImageProcessor(size={"shortest_edge": 224}),
        hf.BitImageProcessor(size={"shortest_edge": 256}),
        hf.DeiTImageProcessor(),
        hf.DetrImageProcessor(size={"shortest_edge": 200, "longest_edge": 333}),
    ],
    ids=lambda library: type(library).__name__,
)
def test_the_common_image_processors_are_written_out_as_data(library):
    is_detr = "Detr" in type(library).__name__
    processor = ImageProcessor(library=library, names=("pixel_values",), sizes_vary=is_detr)
    light = light_processor(processor, [], finds_boxes=is_detr)
    generator = np.random.default_rng(1)
    for height, width in generator.integers(30, 700, size=(12, 2)):
        image = Image.fromarray(generator.integers(40, 216, (7, 7, 3), np.uint8)).resize((width, height), 0)
        np.testing.assert_allclose(light([image])["pixel_values"], library([image])["pixel_values"], atol=0.04)


def test_preprocessing_that_does_more_is_not_made_light():
    with pytest.raises(NotLight, match="MobileViT"):
        light_processor(ImageProcessor(library=hf.MobileViTImageProcessor(), names=("pixel_values",)), [], False)
    with pytest.raises(NotLight, match="AST"):
        light_processor(AudioProcessor(library=hf.ASTFeatureExtractor(), names=("input_values",)), [], False)
    with pytest.raises(NotLight):
        light_transform(lambda image: 1 - torch.tensor(np.array(image)).permute(2, 0, 1) / 255, "RGB", [])


def test_a_registered_embedder_takes_texts_over_http(cli, folder, store, tiny):
    texts = sentences(40)
    write_lines("texts.jsonl", [{"text": text} for text in texts])
    job = (f"model=hf/{tiny('embedder')}", "data.eval=texts.jsonl", "batch_size=4", "price_per_hour=3.6", *SMALL)
    assert cli(*job, "runtime=onnxruntime", "precision=int8", "quantization=dynamic").returncode == 0
    (result,) = results_in(folder)
    done = cli("export", result.name, "--max-drop", "none", "--output", "out", "--register", "embedder")
    assert "depends on the others in its batch" in unwrapped(done.stdout + done.stderr)
    manifest = json.loads((folder / "out/manifest.json").read_text())
    figures = manifest["figures"]
    if not result.was_too_busy:  # Other tests run beside this one.
        assert figures["cost_per_million"] == pytest.approx(1000 / figures["adjusted.throughput"], rel=1e-5)
    assert str(folder.parent.parent) not in json.dumps(manifest) + (folder / "out/README.md").read_text()
    assert re.findall(r"(.+)==", (folder / "out/requirements.txt").read_text()) == [
        "onnxruntime",
        "numpy",
        "tokenizers",
    ]
    version = store.client.get_model_version("embedder", "1")
    assert version.tags["decision"] == ("unmeasured" if result.was_too_busy else "ship")
    assert version.description.startswith(version.tags["decision.reason"])

    predict = runpy.run_path("out/load.py")["load"](raw=True)
    wanted = predict(texts[:3])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve = ["-m", "mlflow", "models", "serve", "-m", version.source, "--env-manager", "local", "-p", str(port)]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    server = psutil.Popen([sys.executable, *serve, "-h", "127.0.0.1"], env=os.environ | {"PATH": path})
    try:
        wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
        for body in (
            {"inputs": texts[:3]},
            {"instances": texts[:3]},
            {"inputs": {"text": texts[:3]}},
            {"dataframe_records": [{"text": text} for text in texts[:3]]},
            {"dataframe_split": {"columns": ["text"], "data": [[text] for text in texts[:3]]}},
        ):
            np.testing.assert_allclose(post(port, "invocations", body)["predictions"], wanted, atol=1e-6)
        tokens = dict(hf.AutoTokenizer.from_pretrained(tiny("embedder"))(texts[:1]))
        got = post(port, "invocations", {"inputs": tokens})["predictions"]
        np.testing.assert_allclose(got, predict(texts[:1]), atol=1e-6)
        assert post(port, "invocations", {"inputs": {"words": ["a"]}})["status"] == 400
    finally:
        for process in (*server.children(recursive=True), server):
            process.kill()


def test_a_registered_image_model_takes_contents_and_tensors_but_opens_no_file(cli, folder, store):
    import mlflow

    Path("net.py").write_text(NET)
    Path("helpers.py").write_text(HELPERS)
    files = write_images("photos", 2)
    assert (
        cli("model=net.py:Net", "data.eval=photos", "data.transform=net.py:usual", "batch_size=2", *SMALL).returncode
        == 0
    )
    done = cli("export", results_in(folder)[0].name, "--output", "out", "--register", "net", "--target", "triton")
    assert done.returncode == 0, done.stderr
    assert "max_batch_size: 2" in Path("out/model/config.pbtxt").read_text()
    model = mlflow.pyfunc.load_model(store.client.get_model_version("net", "1").source)
    encoded = np.array([base64.b64encode(Path(file).read_bytes()).decode() for file in files])
    assert model.predict(encoded).shape == model.predict(np.ones((2, 3, 8, 8), "float32")).shape == (2, 3)
    with pytest.raises(mlflow.MlflowException, match="Names of files are not opened"):
        model.predict(np.array(files))
