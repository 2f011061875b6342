"""Install PyTorch's CPU build where there is no NVIDIA driver, which saves several GB. Otherwise do nothing.

The Makefile runs this in a new environment, before the package is installed, so it needs nothing but Python.
"""

import shutil
import subprocess
import sys
import tomllib
import urllib.request
from importlib.util import find_spec
from pathlib import Path

PROJECT = Path(__file__).parents[1] / "pyproject.toml"


def has_nvidia_driver() -> bool:
    return bool(shutil.which("nvidia-smi") or Path("/proc/driver/nvidia").exists())


def main(index: str) -> None:
    # Only on Linux does the usual build bring CUDA's libraries. A cluster's login node has no driver, but its jobs do.
    if sys.platform != "linux" or find_spec("torch") or has_nvidia_driver() or shutil.which("sbatch"):
        return
    dependencies = tomllib.loads(PROJECT.read_text(encoding="utf-8"))["project"]["dependencies"]
    wanted = [line for line in dependencies if line.startswith(("torch>", "torchvision>"))]
    try:
        urllib.request.urlopen(f"{index}/torch/", timeout=5).close()
    except OSError:
        return
    print("There is no NVIDIA driver here, so PyTorch's CPU build is installed.", flush=True)
    # The package's own installation adds what these two depend on.
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--index-url", index, *wanted])


if __name__ == "__main__":
    main(sys.argv[1])
