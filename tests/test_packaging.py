import os
import re
import subprocess
import sys
import threading
import venv
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.commands import TINY_RESNET, UNTRACKED, results_in, run

ROOT = Path(__file__).parent.parent


def test_a_built_wheel_runs_from_an_empty_folder(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    (empty := tmp_path / "empty").mkdir()
    done = run(*TINY_RESNET, UNTRACKED, cwd=empty, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert done.returncode == 0, done.stderr
    assert results_in(empty)[0].outcome == "done"
    assert str(tmp_path / "site/pipeline/conf") in next(empty.rglob("hydra.yaml")).read_text()


def test_the_version_is_the_one_that_heads_the_changelog():
    version = re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert run("--version").stdout == f"inference-pipeline {version}\n"


@pytest.mark.parametrize("case", ["no_driver", "a_driver", "no_index"])
def test_the_cpu_build_is_taken_only_where_there_is_no_driver_and_its_index_answers(case, tmp_path):
    for name in ("torch", "torchvision"):
        (tmp_path / "index" / name).mkdir(parents=True)
        with zipfile.ZipFile(tmp_path / "index" / name / f"{name}-99+cpu-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}-99+cpu.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 99+cpu")
            wheel.writestr(f"{name}-99+cpu.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{name}-99+cpu.dist-info/RECORD", "")
    venv.create(tmp_path / "venv")
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "pip").symlink_to(Path(find_spec("pip").origin).parent)
    (tmp_path / "bin").mkdir()
    if case == "a_driver":
        (tmp_path / "bin/nvidia-smi").touch(0o755)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "index")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        index = f"http://127.0.0.1:{server.server_port}{'/missing' if case == 'no_index' else ''}"
        environment = {
            "PATH": str(tmp_path / "bin"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }
        subprocess.run(
            [tmp_path / "venv/bin/python", ROOT / "scripts/cpu_torch.py", index], env=environment, check=True
        )
        server.shutdown()
    is_expected = case == "no_driver" and not Path("/proc/driver/nvidia").exists()
    assert len(list(packages.glob("torch*+cpu.dist-info"))) == (2 if is_expected else 0)
