"""Write one archive for a Linux machine that has PyTorch and torchvision, but no network.

It holds the source, the wheels that such a machine lacks, and `run.py`, which needs no installation.
"""

import argparse
import io
import lzma
import re
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
NAME = "gpu-bundle"
MOST_MB = 40
SOURCE = ("pipeline", "conf", "benchmarks", "tests/support", "tests/gpu", "pyproject.toml", "README.md", "LICENSE")
WITH_PYTORCH = {"torch", "torchvision", "numpy", "pillow", "jinja2", "markupsafe", "fsspec", "networkx", "sympy"}
# MLflow's small package logs runs and has no UI. pyarrow only reads Parquet, and is larger than all the rest.
IN_PLACE_OF = {"mlflow": ["mlflow-skinny", "sqlalchemy", "alembic"], "pyarrow": []}
# These would bring PyTorch or pandas along, and work without the latter.
WITHOUT_DEPENDENCIES = ("torch-pruning", "faster-coco-eval")
# Hydra's parser has no wheel of its own.
TO_BUILD = "antlr4-python3-runtime==4.9.3"
# Nothing imports these parts of the wheels.
UNUSED = re.compile(
    r"/tests/|\.(pyi|pyx|pxd)$|labextension|widgetbundle|^plotly/(graph_objs|package_data/datasets)/"
    r"|^scipy/(io|signal|cluster|odr|datasets)/"
)
# Much of the archive is machine code, which packs better after xz's filter for it.
XZ = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 9}]


def name_of(requirement: str) -> str:
    return re.split(r"[^\w-]", requirement)[0].lower()


def download(python: str, machine: str, folder: Path) -> list[Path]:
    """Fill the folder with the wheels for that version of Python, and return those that PyTorch does not bring."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted: list[str] = []
    for requirement in (*project["dependencies"], *project["optional-dependencies"]["server"]):
        if name_of(requirement) not in WITH_PYTORCH:
            wanted += IN_PLACE_OF.get(name_of(requirement), [requirement])
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, TO_BUILD], check=True)
    platforms = [f"--platform=manylinux{glibc}_{machine}" for glibc in ("2014", *(f"_2_{n}" for n in range(17, 29)))]
    fetch = [*pip, "download", f"--dest={folder}", f"--find-links={folder}", "--only-binary=:all:", *platforms]
    fetch.append(f"--python-version={python}")
    alone = [requirement for requirement in wanted if name_of(requirement) in WITHOUT_DEPENDENCIES]
    subprocess.run([*fetch, "--no-deps", *alone], check=True)
    subprocess.run([*fetch, *(requirement for requirement in wanted if requirement not in alone)], check=True)
    return [wheel for wheel in sorted(folder.glob("*.whl")) if wheel.name.partition("-")[0].lower() not in WITH_PYTORCH]


def uncompressed(wheel: Path) -> bytes:
    """Return the wheel without compression or unused parts. The archive's own compression is then far better."""
    written = io.BytesIO()
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(written, "w") as target:
        for name in source.namelist():
            if not UNUSED.search(name):
                target.writestr(name, source.read(name))
    return written.getvalue()


def add_bytes(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(f"{NAME}/{name}")
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the version on that machine; default: %(default)s")
    parser.add_argument("--machine", default="x86_64", choices=("x86_64", "aarch64"))
    parser.add_argument("--output", type=Path, default=Path(f"{NAME}.tar.xz"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            wheels = download(args.python, args.machine, Path(scratch))
        except subprocess.CalledProcessError:
            sys.exit(f"pip could not fetch the wheels for Python {args.python}. Name a version from 3.11 to 3.14.")
        with lzma.open(args.output, "wb", filters=XZ) as packed, tarfile.open(fileobj=packed, mode="w") as archive:
            for part in map(ROOT.joinpath, SOURCE):
                for file in sorted([part, *part.rglob("*")]):
                    if file.is_file() and "__pycache__" not in file.parts:
                        add_bytes(archive, str(file.relative_to(ROOT)), file.read_bytes())
            add_bytes(archive, "run.py", (ROOT / "scripts/gpu_bundle_run.py").read_bytes())
            for wheel in wheels:
                add_bytes(archive, f"wheels/{args.python}/{wheel.name}", uncompressed(wheel))
    size_mb = args.output.stat().st_size / 1e6
    print(f"{args.output} has {size_mb:.1f} MB, and should have under {MOST_MB}. On the other machine, run:")
    print(f"  tar xf {args.output.name} && python {NAME}/run.py")
    return int(size_mb >= MOST_MB)


if __name__ == "__main__":
    sys.exit(main())
