"""Run a sweep with tracking, and then the check of the GPU. Nothing is installed, and no network is used.

Any key=value is added to the sweep. The results are written to the working folder.
"""

import argparse
import os
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
PACKAGES = HERE / "packages"


def unpack() -> None:
    """Unpack the wheels beside this file, once."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    wheels = HERE / "wheels" / version
    if not wheels.is_dir():
        sys.exit(f"This bundle is not for Python {version}. Make it again with: make gpu-bundle FOR_PYTHON={version}")
    if missing := [name for name in ("torch", "torchvision") if find_spec(name) is None]:
        sys.exit(f"This Python has no {' or '.join(missing)}. Run the bundle with the one that has PyTorch.")
    if not PACKAGES.exists():
        partial = PACKAGES.with_suffix(".partial")
        for wheel in wheels.iterdir():
            # The machine's own SciPy is sure to suit its NumPy.
            if not (wheel.name.startswith("scipy-") and find_spec("scipy")):
                with zipfile.ZipFile(wheel) as files:
                    files.extractall(partial)
        partial.rename(PACKAGES)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", metavar="key=value", nargs="*")
    parser.add_argument("--device", default="cuda", help="default: %(default)s")
    parser.add_argument("--only", choices=("sweep", "check"))
    parser.add_argument("--core", action="store_true", help="leave the slowest engines out of the check")
    args = parser.parse_intermixed_args()
    unpack()
    paths = [str(HERE), str(PACKAGES), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    commands = {
        "sweep": ["pipeline", "-m", "batch_size=1,8,32", "prune=0,0.6", f"device={args.device}", *args.keys],
        "check": ["benchmarks.gpu_check", "--device", args.device, *(["--core"] if args.core else [])],
    }
    codes = [
        subprocess.run([sys.executable, "-m", *words], env=environment).returncode
        for name, words in commands.items()
        if args.only in (None, name)
    ]
    print("To see the runs at home, copy multirun/ there and run: python -m pipeline sync multirun")
    return next((code for code in codes if code), 0)


if __name__ == "__main__":
    sys.exit(main())
