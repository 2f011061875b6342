import os
import subprocess
import sys
import zipfile
from pathlib import Path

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
